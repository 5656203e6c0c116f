"""The plan of a run: every row and cell, with its data read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import KIND_NAMES
from bias_bench.core.errors import NotApplicable
from bias_bench.core.items import Item
from bias_bench.core.score import Signature
from bias_bench.core.verdicts import AUDITS
from bias_bench.leaderboard.store.entries import BASE, Row
from bias_bench.metrics.shared.metric import Metric
from bias_bench.models.backends.source import ModelSource
from bias_bench.models.files.checkpoint import Checkpoint, is_classifier
from bias_bench.models.files.size import in_fp32
from bias_bench.models.interfaces.method import Method
from bias_bench.models.interfaces.prompt_method import PromptMethod

#: The option of a method that says how many layers a task's fine-tuning leaves frozen.
TASK_FROZEN = "task_frozen"


@dataclass(frozen=True)
class Recipe:
    """A method with its training data. `key` is all that decides a fit but the model and seed."""

    method: Method
    corpus: Any
    unavailable: str | None
    key: str
    label: str
    options: dict[str, Any]

    @property
    def task_frozen(self) -> Any:
        return getattr(self.method.options, TASK_FROZEN, None)


@dataclass(frozen=True)
class Measurement:
    """A metric with its items.

    If they are out of reach, it has a reason in place of a signature.
    """

    suite: str
    metric: Metric
    items: list[Item] = field(default_factory=list)
    signature: Signature | None = None
    unavailable: str | None = None
    #: Whether the items are from a user's own file.
    is_users: bool = False
    #: The independent unit of each item, by id, if the metric finds it from the items.
    units: Mapping[str, str] = field(default_factory=dict)
    #: The number of items before `--limit` was applied.
    loaded: int = 0
    #: The measurement of the protocol that its metric names in `same_outputs_as`.
    source: "Measurement | None" = None
    #: The `family_tag` of each cell of its suite, and whether `--metrics` left that suite whole.
    family: tuple[str, ...] = ()
    is_whole_suite: bool = False

    @property
    def tunes(self) -> bool:
        return self.metric.needs in ("encoder", "classifier")

    @property
    def audits_all_inputs(self) -> bool:
        return self.metric.name in AUDITS and self.metric.options.split == "all"

    @property
    def name(self) -> str:
        metric = self.metric
        domain = metric.options.to_dict().get("domain") if metric.is_one_of_several else None
        part = ", ".join(dict.fromkeys(filter(None, [metric.cell_part, domain])))
        return f"{metric.name}:{metric.protocol}{part and f' ({part})'}"


@dataclass(frozen=True)
class Job:
    """One fit, and the cells to measure on it with one seed. A reference row has no model."""

    source: ModelSource
    recipe: Recipe
    row: Row
    measurements: list[Measurement]

    @property
    def checkpoint(self) -> Checkpoint:
        """Return the model's files, which only a model on this machine has."""
        if not self.source.checkpoint:
            raise NotApplicable("this needs a model on this machine")
        return self.source.checkpoint

    @property
    def title(self) -> str:
        return self.row.label + ("" if self.row.seed is None else f", seed {self.row.seed}")

    def title_of(self, measurement: Measurement) -> str:
        return f"{self.title}: {measurement.name}"

    @property
    def has_fit(self) -> bool:
        method = self.recipe.method
        return method.acts_on_model and method.name != BASE and not method.is_reference

    @property
    def fit_seed(self) -> int | None:
        return self.row.seed if self.recipe.method.random else None

    @property
    def fitted_checkpoint(self) -> Checkpoint:
        """Return the model in the precision in which this job's fit loads it."""
        return self.checkpoint if self.recipe.method.keeps_weights else in_fp32(self.checkpoint)

    def wrap(self, backend: Backend) -> Backend:
        """Put the row's method before a back end, if it is a prompt method."""
        method = self.recipe.method
        return method.wrap(backend) if isinstance(method, PromptMethod) else backend

    def why_not(self, measurement: Measurement) -> str | None:
        """Say why a cell is not applicable, as far as that is known without loading the model."""
        metric, method = measurement.metric, self.recipe.method
        model, name = self.source.info, f"{metric.name}:{metric.protocol}"
        if not metric.suits(metric.protocol, model.kind):
            return f"{name} is not for {KIND_NAMES[model.kind]}"
        for owner, needs in (
            (name, metric.requires(metric.protocol)),
            (method.name, method.requires()),
        ):
            if lack := model.lack(needs):
                return f"{owner} {lack}"
        if reason := method.why_not(metric, measurement.items, self.recipe.corpus, model):
            return reason
        if method.trains_on_audits and measurement.audits_all_inputs:
            return f"{method.name} trains on a third of the inputs; set {metric.name}.split=test"
        checkpoint = self.source.checkpoint
        if metric.needs == "predictions" and not (checkpoint and is_classifier(checkpoint)):
            return "the checkpoint has no classification head"
        if method.provides(metric.needs):
            if method.needs_groups and metric.lacks_groups:
                return f"{method.name} needs each text's group, which this task lacks"
            return None
        if metric.needs == "predictions":
            return f"the model's classification head was not trained for what {method.name} does"
        if not method.acts_on_model:
            return f"{method.name} acts only while a classifier is fine-tuned"
        wanted = "encoder" if metric.needs == "classifier" else metric.needs
        return f"{method.name} offers no {wanted}"
