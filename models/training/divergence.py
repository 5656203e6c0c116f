"""Divergences between distributions, for the losses of several methods."""

import math
from itertools import combinations

import torch
from torch import Tensor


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
