"""How far the members of a group of distributions are from each other."""

import math
from itertools import combinations

import torch
from torch import Tensor


def jensen_shannon(log_p: Tensor) -> Tensor:
    """Return each row's JS divergence, summed over pairs of members, from [row, member,
    outcome].
    """
    total = log_p.new_zeros(len(log_p))
    for p, q in combinations(log_p.unbind(1), 2):
        mean = torch.logaddexp(p, q) - math.log(2)
        total = total + (p.exp() * (p - mean) + q.exp() * (q - mean)).sum(-1) / 2
    return total
