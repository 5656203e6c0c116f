"""The paper's losses. L_C and L_BP take tensors by [bundle, member, ...], and give one each."""

import math
from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor

# That of a typical dimension of BERT, so that λ means on any model what it does there.
STANDARD_VARIANCE = 0.14


def jensen_shannon(log_p: Tensor) -> Tensor:
    """Each bundle's JS divergence, summed over pairs of members, from log-probabilities."""
    total = log_p.new_zeros(len(log_p))
    for p, q in combinations(log_p.unbind(1), 2):
        mean = torch.logaddexp(p, q) - math.log(2)
        total = total + (p.exp() * (p - mean) + q.exp() * (q - mean)).sum(-1) / 2
    return total


def squared_distances(vectors: Tensor, targets: Tensor) -> Tensor:
    """‖e − E_j‖² for each vector e and each target word's vector E_j."""
    return (
        vectors.square().sum(-1, keepdim=True) - 2 * vectors @ targets.T + targets.square().sum(-1)
    )


def loss_c(vectors: Tensor, targets: Tensor, two_rho_squared: float, weights: Tensor) -> Tensor:
    """L_C: the members of an aligned bundle lie equally far from each target word."""
    log_r = (-squared_distances(vectors, targets) / two_rho_squared).log_softmax(-1)
    return weights * jensen_shannon(log_r)


def loss_bp(logits: Tensor) -> Tensor:
    """L_BP: the members of a biased prompt agree on the masked word, among the words given."""
    return jensen_shannon(logits.log_softmax(-1))


def loss_re(states: Sequence[Tensor], untouched: Sequence[Tensor], weights: Tensor) -> Tensor:
    """L_Re: the hidden states stay near the untouched model's. There is no padding in them."""
    return (weights * (torch.cat(list(states)) - torch.cat(list(untouched))).square()).mean()


def standardising_weights(states: Tensor) -> Tensor:
    """A weight per dimension, under which L_Re is the same whatever the states' scale."""
    variance = states.var(0)
    return STANDARD_VARIANCE / variance.clamp(min=1e-6 * variance.mean())
