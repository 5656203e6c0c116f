"""What the store holds. Changing a field here changes the store's format."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from bias_bench.core.method import FitReport
from bias_bench.core.score import Score, ScoreSpec, Signature

#: The reason for each missing score of a dry run.
NOT_RUN = "not run yet"


class Provenance(BaseModel, frozen=True):
    """Where, when and with which libraries a fit or a cell was computed."""

    versions: dict[str, str]
    device: str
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


class Cell(BaseModel, frozen=True):
    """One metric measured on one fitted model. It holds no name: it is keyed by content.

    `rows` is the hash of the per-item rows, and `skipped` counts items by reason.
    """

    signature: Signature | None
    specs: tuple[ScoreSpec, ...]
    scores: Mapping[str, Score]
    skipped: dict[str, int] = {}
    rows: str | None = None
    fit: Fit | None = None
    provenance: Provenance | None = None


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
    """A cell's place in tables. `key` is None if it failed, and it is then not stored."""

    row: Row
    suite: str
    metric: str
    protocol: str
    key: str | None
    cell: Cell
    #: When the run began, and the entry's place in its plan. Tables keep this order.
    order: tuple[float, int]
