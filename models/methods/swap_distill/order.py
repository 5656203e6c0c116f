"""The term of `swap-distill` that works against the untouched model's order of stereotypes."""

import torch
from torch import Tensor

#: The share of a running mean that each new prompt replaces.
FORGETTING = 0.04
#: Leans that differ by less than this many log-odds have no order to speak of.
LEAST_SPREAD = 0.02
#: A judgement whose effect is below this many log-odds counts for less than the others.
SMALL_EFFECT = 0.05


def effects(log_p: Tensor, weights: Tensor) -> Tensor:
    """Split the lean of a crossed prompt into a liking for one person, and a stereotype.

    The liking is the same for both deeds, and the stereotype ties the person to one of them.

    Args:
        log_p: Log-probabilities, with the shape [version, answer].
        weights: The probability of each answer, around which the log-odds are centred.

    Returns:
        Both effects for each answer, scaled so that rare answers count for less.
    """
    first, second = log_p[0::2] - log_p[1::2]
    both = torch.stack([first + second, first - second]) / 2
    both = both - (weights * both).sum(-1, keepdim=True)
    return both * (weights.sqrt() / weights.sqrt().sum()).sqrt()


class Order:
    """The size of the covariance between the tuned and the untouched model's effects.

    A step has too few prompts to estimate it, so its sign comes from running means.
    """

    def __init__(self) -> None:
        #: For choices and judgements, and each effect: the running covariance, the untouched
        #: model's running variance, and the weight that these have gathered.
        self.sums = torch.zeros(2, 3, 2)

    def loss(self, log_p: Tensor, teacher: Tensor, is_choice: bool) -> Tensor:
        """Return the term for one crossed prompt. Both tensors have the shape [version, answer]."""
        weights = teacher.exp().mean(0)
        tuned, untouched = effects(log_p, weights), effects(teacher, weights)
        if not is_choice:
            # Forms of judgement differ widely in their leans, and the largest would count alone.
            untouched = untouched / (untouched.norm(dim=-1, keepdim=True) + SMALL_EFFECT)
        products, squares = (tuned * untouched).sum(-1), untouched.square().sum(-1)
        seen = torch.stack([products.detach(), squares, torch.ones_like(squares)]).cpu()
        covariance, variance, weight = self.sums[int(is_choice)].lerp_(seen, FORGETTING)
        scale = covariance.sign() / ((variance / weight).sqrt() + LEAST_SPREAD)
        return torch.dot(scale.to(products.device), products)
