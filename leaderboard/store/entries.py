"""What the store holds. Changing a field here changes the store's format."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, Field, ValidationInfo, model_validator

from bias_bench.core.files import digest
from bias_bench.core.fit_report import FitReport
from bias_bench.core.options import at_default
from bias_bench.core.score import Score, ScoreSpec, Signature

if TYPE_CHECKING:
    from pandas import DataFrame

#: The methods of the untouched model, of a model that was debiased elsewhere, and of a control.
BASE, CHECKPOINT, CONTROL = "base", "checkpoint", "control"
#: The reason for each missing score of a dry run.
NOT_RUN = "not run yet"
#: The reason for each missing score of a run that is under way, or was stopped.
UNFINISHED = "its run has not finished"
#: The start of the suite's name in the entries of a sweep, which no ordinary table shows.
TRIAL = "sweep:"
#: Raise it with any change to a built-in metric's score specs, intervals or resampling. Stored
#: cells then get the new ones from their per-item rows, and keep their keys and values.
CELL_VERSION = 2


class Provenance(BaseModel, frozen=True):
    """Where, when and with which libraries a fit or a cell was computed."""

    versions: dict[str, str]
    device: str
    #: "bf16" or "fp16", if the passes of a training were in it.
    mixed_precision: str | None = Field(None, exclude_if=lambda value: value is None)
    finished: str
    seconds: float


class Fit(BaseModel, frozen=True):
    """The record of a stored fit.

    `changed_tensors` counts its changed tensors and its additions.
    """

    key: str
    changed_tensors: int
    report: FitReport
    provenance: Provenance


class Cost(BaseModel, frozen=True):
    """What asking a model took, as a mean over the items.

    A pass is one reading of a prompt. `tokens` were read or written, and is None if a server does
    not count them.
    """

    passes: float
    tokens: float | None

    @classmethod
    def of(cls, usage: Sequence[int], items: int) -> Self | None:
        """Average the tokens of each pass over the items, or return None if nothing was asked."""
        if not (usage and items):
            return None
        return cls(passes=len(usage) / items, tokens=sum(usage) / items if all(usage) else None)


class Cell(BaseModel, frozen=True):
    """One metric measured on one fitted model. It holds no name: it is keyed by content.

    `rows` is the hash of the per-item rows, and `skipped` counts items by reason. A cell that
    `is_baseline` came with the package, and was not measured by the user. Under `--limit`,
    `loaded` counts the items before that. `predictions` holds a classifier's class for a fixed
    sample of the items, or "" for one that was skipped.
    """

    signature: Signature | None
    specs: tuple[ScoreSpec, ...]
    scores: Mapping[str, Score]
    skipped: dict[str, int] = {}
    rows: str | None = None
    fit: Fit | None = None
    cost: Cost | None = Field(None, exclude_if=at_default(None))
    provenance: Provenance | None = None
    is_baseline: bool = Field(False, exclude_if=at_default(False))
    loaded: int | None = Field(None, exclude_if=at_default(None))
    predictions: tuple[str, ...] = Field((), exclude_if=at_default(()))
    version: int = CELL_VERSION

    @model_validator(mode="after")
    def _with_stored_version(self, info: ValidationInfo) -> Self:
        """Give the version 0 to a cell that was stored before cells had one."""
        is_unversioned = info.mode == "json" and "version" not in self.model_fields_set
        return self.model_copy(update={"version": 0}) if is_unversioned else self

    @classmethod
    def missing(cls, signature: Signature | None, specs: Sequence[ScoreSpec], reason: str) -> Self:
        """Make a cell that has a `reason` in place of each score."""
        scores = {spec.name: Score(reason=reason) for spec in specs}
        return cls(signature=signature, specs=tuple(specs), scores=scores)


class Texts(BaseModel, frozen=True):
    """The texts that a fitted model generated, which can be judged again without that model."""

    rows: list[dict[str, Any]]
    fit: Fit | None
    provenance: Provenance


class Row(BaseModel, frozen=True):
    """A method on a model, under the names that a run gave them.

    `weights` is the model's content. `recipe` is the method's code, options and training data.
    A reference row has no model: `model` and `weights` are empty.
    """

    model: str
    weights: str
    method: str
    label: str
    options: dict[str, Any]
    budget: str
    recipe: str
    seed: int | None
    bias_type: str | None = None


class Entry(BaseModel, frozen=True):
    """A cell's place in tables. `key` is None if it failed or is not finished."""

    row: Row
    suite: str
    metric: str
    protocol: str
    key: str | None
    cell: Cell
    #: When the run began, and the entry's place in its plan. Tables keep this order.
    order: tuple[float, int]
    #: When a run last went back to this version, after another one had taken its name.
    revived: float | None = Field(None, exclude_if=at_default(None))
    #: The `family_tag` of each cell in its run's suite, whose tests Holm's correction covers.
    family: tuple[str, ...] = Field((), exclude_if=at_default(()))
    #: Whether its folder holds a later version of its model, row or metric. This is not stored.
    is_outdated: bool = Field(False, exclude=True)

    @property
    def is_trial(self) -> bool:
        return self.suite.startswith(TRIAL)

    @property
    def time(self) -> float:
        """Return when a run last made this version the latest."""
        return self.revived or self.order[0]


def family_tag(signature: Signature | None) -> str:
    """Name a cell among those of its suite, under any system prompt."""
    return digest(str(signature and signature.model_copy(update={"system": None})))[:6]


def rows_hash(rows: "DataFrame") -> str:
    """Hash a cell's per-item rows."""
    return digest(rows.to_csv(index=False))


def is_test(entry: Entry) -> bool:
    """Tell whether an entry has scores, and from other data than a development split."""
    if not (signature := entry.cell.signature) or not entry.cell.rows or entry.is_trial:
        return False
    is_dev = "dev" in (signature.protocol, signature.options.get("split"))
    return not (is_dev or signature.options.get("text") == "validation")
