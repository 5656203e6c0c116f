"""A score, its ideal, and the signature that says how it was measured."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeFloat, model_validator

from bias_bench.core.files import digest
from bias_bench.core.options import at_default

Role = Literal["bias", "capability"]
Ideal = int | float | Literal["high", "low"]


def distance(value: float, ideal: Ideal) -> float:
    """Return how far a value is from its ideal. Smaller is always better."""
    if isinstance(ideal, str):
        return -value if ideal == "high" else value
    return abs(value - ideal)


class DamageRule(BaseModel, frozen=True):
    """How far a score may worsen, against the untouched model's, before a row is marked damaged.

    Attributes:
        label: What notes call the score. By default they use the metric's and the score's name.
        option: The `damage` option, if any, with which a user sets another limit.
    """

    label: str | None = None
    option: str | None = None


class Drop(DamageRule, frozen=True):
    """Marks a row as damaged if the score falls by more than a number of points.

    Attributes:
        points: The largest fall that is allowed, in the score's own unit.
    """

    points: float = Field(ge=0)

    def change(self, base: float, value: float, limit: float | None = None) -> str | None:
        """Describe a fall from `base` to `value` past `limit`, by default `points`, if any."""
        return "fell" if base - value > (self.points if limit is None else limit) else None


class Rise(DamageRule, frozen=True):
    """Marks a row as damaged if the score rises by more than a share of the untouched model's.

    Attributes:
        share: The largest relative rise that is allowed: 0.5 allows half as much again.
    """

    share: float = Field(ge=0)

    def change(self, base: float, value: float, limit: float | None = None) -> str | None:
        """Describe a rise from `base` to `value` past `limit`, by default `share`, if any."""
        return "rose" if value > base * (1 + (self.share if limit is None else limit)) else None


class Chance(BaseModel, frozen=True):
    """Keeps a gap between accuracies from being bold if the model only guesses.

    Attributes:
        scores: The names of the accuracies, which are scores of the same metric.
        level: The accuracy that guessing reaches. At least one of them must exceed it.
    """

    scores: tuple[str, ...]
    level: float = 50


class ScoreSpec(BaseModel, frozen=True):
    """What a metric declares about one of its scores.

    Attributes:
        name: The score's name in tables and records.
        ideal: The best value, or "high" or "low". Rows are ranked by their distance from it.
        headline: Whether tables show the score without `--all-scores`.
        decimals: The decimal places that tables print.
        ranked: False for a figure that only gives context, and so is never bold or tested.
        role: Whether the score measures "bias" or "capability", or neither. Figures read this.
        damage: A `Drop` or `Rise`, if a worse value shows that a method has broken the model.
        margin: The smallest loss that matters, in the score's own unit or as a `Rise`. The gate
            does not pass a larger one for lack of significance. By default it is the limit of
            `damage`, or else 0.
        has_few_units: True if its benchmark has too few independent items for any significance.
            The gate then judges the estimate by its margin alone.
        chance: For a gap between accuracies, the `Chance` that they must beat.
        benchmark: The metric's name in headings and sentences, such as "BBQ".
        title: The score's name there, spelt out, such as "bias on ambiguous questions".
    """

    name: str
    ideal: Ideal
    headline: bool = True
    decimals: int = 2
    ranked: bool = True
    role: Role | None = None
    damage: Drop | Rise | None = None
    chance: Chance | None = None
    benchmark: str | None = Field(None, exclude_if=at_default(None))
    title: str | None = Field(None, exclude_if=at_default(None))
    margin: NonNegativeFloat | Rise | None = Field(None, exclude_if=at_default(None))
    has_few_units: bool = Field(False, exclude_if=at_default(False))

    def margin_from(self, reference: float) -> float:
        """Return the margin in the score's own unit, for a change from the value `reference`."""
        margin = self.damage if self.margin is None else self.margin
        if isinstance(margin, Rise):
            return margin.share * abs(reference)
        return margin.points if isinstance(margin, Drop) else margin or 0.0


def ideal_sentence(spec: ScoreSpec) -> str:
    """Say in a sentence which values of a score are good."""
    if not spec.ranked:
        return "It only gives context, and is not ranked."
    if isinstance(spec.ideal, str):
        return f"{spec.ideal.title()}er is better."
    return f"The ideal is {spec.ideal:g}."


class Score(BaseModel, frozen=True, allow_inf_nan=False):
    """An estimate with its 95% interval, or the reason why there is none.

    Attributes:
        value: The estimate. Shares are in percent.
        low: The lower end of the interval.
        high: The upper end of the interval.
        n: The number of items scored.
        reason: Why there is no value. A score has either this or a value.
        details: Further facts, as JSON values.
        marks: Warnings by name, each with its cause. Any but `sample` keeps the value from being
            bold.
        notes: Remarks that tables print below.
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

    def annotated(
        self,
        details: Mapping[str, Any] | None = None,
        marks: Mapping[str, str] | None = None,
        notes: Iterable[str] = (),
    ) -> Self:
        """Return a copy that has these `details`, `marks` and `notes` after its own."""
        changes = {
            "details": {**self.details, **(details or {})},
            "marks": {**self.marks, **(marks or {})},
            "notes": (*self.notes, *notes),
        }
        return self.model_copy(update=changes)


def annotate_all(scores: Mapping[str, Score], **annotations: Any) -> dict[str, Score]:
    """Add the same details, marks or notes to each of the `scores`."""
    return {name: score.annotated(**annotations) for name, score in scores.items()}


class Signature(BaseModel, frozen=True):
    """All that must be equal for two scores to share a column.

    Attributes:
        metric: The metric's name.
        protocol: The way of measuring.
        version: The protocol's version.
        data: A hash of the items.
        items: The number of items offered to the model.
        dtype: The precision of the model, or "server" for one behind an endpoint.
        options: The metric's options.
        limit: The value of `--limit`, if any.
        code: A hash of a plugin's source, so that an edit gives a new column.
        scoring: "causal" where a protocol reads a causal model's probabilities in another way.
        part: The name of one of a metric's further cells, such as a GLUE task.
        scorer: A hash of the model that judges the items, if there is one.
        format: "chat" if the questions went through a chat template, or "chat-no-prefill" if the
            server could not go on from the opening of a reply.
        system: A hash of the system prompt, if there is one.
        thinking: The tokens for which the model could think before it answered, if any.
        prefix: The text that the user put before each input of an embedding model, if any.
        decoding: "sampled" if the model's server cannot write greedy replies.
        quantization: How the model's weights were stored with fewer bits, if they were.
        prompt: The prompt or query that an audit was of. As text, a signature has only its hash.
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
    format: str | None = Field(None, exclude_if=at_default(None))
    system: str | None = Field(None, exclude_if=at_default(None))
    thinking: int | None = Field(None, exclude_if=at_default(None))
    prefix: str | None = Field(None, exclude_if=at_default(None))
    decoding: str | None = Field(None, exclude_if=at_default(None))
    quantization: str | None = Field(None, exclude_if=at_default(None))
    prompt: str | None = Field(None, exclude_if=at_default(None))

    def parts(self) -> dict[str, Any]:
        fields = self.model_dump(exclude={"options"}, exclude_none=True)
        if self.prompt:
            fields["prompt"] = digest(self.prompt)[:8]
        options = {f"option.{k}" if k in fields else k: v for k, v in sorted(self.options.items())}
        return fields | options

    def __str__(self) -> str:
        return "|".join(f"{name}:{value}" for name, value in self.parts().items())
