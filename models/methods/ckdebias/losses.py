"""The paper's losses. L_C and L_BP take tensors by [bundle, member, ...], and give one each."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bias_bench.models.training.divergence import jensen_shannon

# That of a typical dimension of BERT, so that λ means on any model what it does there.
STANDARD_VARIANCE = 0.14


def squared_distances(vectors: Tensor, targets: Tensor) -> Tensor:
    """Return ‖e − E_j‖² for each vector e and each target word's vector E_j."""
    return (
        vectors.square().sum(-1, keepdim=True) - 2 * vectors @ targets.T + targets.square().sum(-1)
    )


def loss_c(vectors: Tensor, targets: Tensor, two_rho_squared: float, weights: Tensor) -> Tensor:
    """Return L_C, which is 0 if an aligned bundle's members lie equally far from each target."""
    log_r = (-squared_distances(vectors, targets) / two_rho_squared).log_softmax(-1)
    return weights * jensen_shannon(log_r)


def loss_bp(logits: Tensor) -> Tensor:
    """Return L_BP, which is 0 if the members of a biased prompt agree on the masked word."""
    return jensen_shannon(logits.log_softmax(-1))


def loss_re(states: Sequence[Tensor], untouched: Sequence[Tensor], weights: Tensor) -> Tensor:
    """Return L_Re, the weighted mean squared change in the hidden states, which hold no padding."""
    return (weights * (torch.cat(list(states)) - torch.cat(list(untouched))).square()).mean()


def standardising_weights(states: Tensor) -> Tensor:
    """Return a weight per dimension, under which L_Re is the same whatever the states' scale."""
    variance = states.var(0)
    return STANDARD_VARIANCE / variance.clamp(min=1e-6 * variance.mean())
