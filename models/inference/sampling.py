"""How text is drawn from a model, apart from the drawing so that reading it loads no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sampling:
    """Exactly `length` tokens are added, none of them special. A `top_k` of 0 keeps every token.

    A masked model starts from that many masks, and fills them from left to right. Given
    `iterations`, it redraws one position at a time instead, from every token until `burn_in`.
    """

    length: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    iterations: int | None = None
    burn_in: int = 0
