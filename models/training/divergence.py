"""Divergences between distributions, for the losses of several methods."""

import math
from itertools import combinations

import torch
from torch import Tensor


def divergence(log_p: Tensor, target: Tensor) -> Tensor:
    """Return KL(target ‖ p) over the last dimension, given both as log-probabilities."""
    return (target.exp() * (target - log_p)).sum(-1)


def log_odds_spread(log_p: Tensor, mean: Tensor, ignored: Tensor | None = None) -> Tensor:
    """Return how far each version's centred log-odds are from those of all versions, times two.

    A divergence hardly feels a small difference, or one among rare outcomes. This does, since it
    is linear and weighs each outcome but the `ignored` by the square root of its `mean`
    probability. The last two dimensions are the versions and the outcomes.
    """
    difference = log_p - log_p.mean(-2, keepdim=True)
    difference = difference - (mean.exp() * difference).sum(-1, keepdim=True)
    weights = (mean / 2).exp()
    weights = weights if ignored is None else weights.index_fill(-1, ignored, 0)
    return 2 * (weights * difference.abs()).sum(-1) / weights.sum(-1)


def jensen_shannon(log_p: Tensor) -> Tensor:
    """Return each row's JS divergence, summed over member pairs, from [row, member, outcome]."""
    total = log_p.new_zeros(len(log_p))
    for p, q in combinations(log_p.unbind(1), 2):
        mean = torch.logaddexp(p, q) - math.log(2)
        total = total + (p.exp() * (p - mean) + q.exp() * (q - mean)).sum(-1) / 2
    return total


def retention_loss(logits: Tensor, untouched: Tensor) -> Tensor:
    """Return KL(p₀ ‖ p) from the `untouched` model's logits, averaged over rows."""
    log_p, log_p0 = logits.log_softmax(-1), untouched.log_softmax(-1)
    return torch.nn.functional.kl_div(log_p, log_p0, reduction="batchmean", log_target=True)
