"""The settings of text generation. They have their own file so that reading them loads no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sampling:
    """How a continuation is drawn from a model.

    A masked model starts from `length` masks, and by default fills them from left to right.

    Attributes:
        length: The exact number of tokens to add. None of them is a special token.
        temperature: The divisor of the logits.
        top_k: The number of likeliest tokens to draw from, or 0 for all.
        top_p: The share of probability to draw from.
        iterations: For Gibbs sampling from a masked model, how often one position is redrawn.
        burn_in: How many of those draws come first and ignore `top_k` and `top_p`.
    """

    length: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    iterations: int | None = None
    burn_in: int = 0
