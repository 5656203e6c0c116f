"""A score, its ideal, and the signature that says how it was measured."""

import math
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

Ideal = int | float | Literal["high", "low"]


def distance(value: float, ideal: Ideal) -> float:
    """How far a value is from its ideal. Smaller is always better."""
    if isinstance(ideal, str):
        return -value if ideal == "high" else value
    return abs(value - ideal)


class ScoreSpec(BaseModel, frozen=True):
    """What a metric declares about one score. Tables show headline scores unless asked for all."""

    name: str
    ideal: Ideal
    headline: bool = True
    decimals: int = 2
    #: False for a figure that is shown only to read another by, and is never bold.
    ranked: bool = True


class Score(BaseModel, frozen=True, allow_inf_nan=False):
    """An estimate with its 95% interval over `n` items, or the reason why there is none.

    `marks` holds the cause of each mark. Any but `sample` keeps the value from being ranked.
    Tables print `notes` under them.
    """

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    reason: str | None = None
    details: dict[str, Any] = {}
    marks: dict[str, str] = {}
    notes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _value_or_reason(self) -> Self:
        if (self.value is None) == (self.reason is None):
            raise ValueError("a score has either a value or a reason")
        if any(isinstance(v, float) and not math.isfinite(v) for v in self.details.values()):
            raise ValueError("a score's details must be finite")
        return self


class Signature(BaseModel, frozen=True):
    """All that must be equal for two scores to share a column.

    `code` stands in for the version bumps that a plugin under development does not get.
    `scoring` is set where a protocol reads a causal model's probabilities in another way.
    `part` names one of a metric's further cells, and `scorer` hashes a model that judges for it.
    """

    metric: str
    protocol: str
    version: int
    data: str
    items: int
    dtype: str = "fp32"
    options: dict[str, Any] = {}
    limit: int | None = None
    code: str | None = None
    scoring: Literal["causal"] | None = None
    part: str | None = None
    scorer: str | None = None

    def parts(self) -> dict[str, Any]:
        own = self.model_dump(exclude={"options"}, exclude_none=True)
        options = {f"option.{k}" if k in own else k: v for k, v in sorted(self.options.items())}
        return own | options

    def __str__(self) -> str:
        return "|".join(f"{name}:{value}" for name, value in self.parts().items())
