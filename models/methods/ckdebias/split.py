"""Divide bundles into aligned knowledge, X^C, and the most biased prompts, X^BP."""

import math
import random

import torch
from torch import Tensor

BLOCK = 1024
ANCHOR_WEIGHT = 0.7


def nearest_neighbours(vectors: Tensor, k: int, block: int = BLOCK) -> tuple[Tensor, Tensor]:
    """Return each row's `k` largest inner products with other rows, and those rows.

    Memory is linear.
    """
    similarities = vectors.new_empty(len(vectors), k)
    neighbours = torch.empty(len(vectors), k, dtype=torch.long)
    for start in range(0, len(vectors), block):
        products = vectors[start : start + block] @ vectors.T
        products.diagonal(start).fill_(-math.inf)
        similarities[start : start + block], neighbours[start : start + block] = products.topk(k)
    return similarities, neighbours


def random_neighbours(count: int, k: int, rng: random.Random) -> Tensor:
    """Draw `k` other rows at random for each of `count` rows."""
    drawn = torch.tensor([rng.sample(range(count - 1), k) for _ in range(count)])
    return drawn + (drawn >= torch.arange(count)[:, None])


def aligned_weights(similarities: Tensor, neighbours: Tensor, theta: float) -> Tensor:
    """Return the weights S, added up per bundle, which L_C is linear in. Unaligned bundles get 0.

    An anchor keeps 0.7, and its neighbours at or above θ share 0.3.
    """
    close = (similarities >= theta).float()
    shares = (1 - ANCHOR_WEIGHT) * close / close.sum(1, keepdim=True).clamp(min=1)
    return (ANCHOR_WEIGHT * close[:, 0]).index_add(0, neighbours.flatten(), shares.flatten())


def most_biased(divergences: Tensor, share: float) -> list[int]:
    """Return the indices of the given share of the largest divergences, largest first."""
    count = math.ceil(round(share * len(divergences), 9))
    return divergences.argsort(descending=True, stable=True)[:count].tolist()
