"""The plan of a run: every row and cell, with its data read and its content key worked out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from bias_bench.core.capabilities import KIND_NAMES, ModelInfo, as_info
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.method import Method
from bias_bench.core.metric import Item, Metric, TextMetric, with_ids
from bias_bench.core.prompt_method import PromptMethod
from bias_bench.core.score import Signature
from bias_bench.leaderboard.entries import Row, family_tag
from bias_bench.leaderboard.marks import BASE
from bias_bench.models.asking import Asking
from bias_bench.models.load.files import Checkpoint, is_classifier
from bias_bench.models.load.info import in_fp32, model_info
from bias_bench.plan import keys
from bias_bench.plan.languages import require_words
from bias_bench.plan.recipes import Recipe, control_recipe, load_data, make_recipe
from bias_bench.plan.selection import Selection
from bias_bench.suites.held_out import HeldOut
from bias_bench.suites.sources import Data

#: Items whose texts are generated and stored together, so that an interrupted run keeps them.
TEXTS_AT_ONCE = 1000
Asker = TypeVar("Asker", bound=Asking)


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
    def name(self) -> str:
        metric = self.metric
        domain = metric.options.to_dict().get("domain") if metric.is_one_of_several else None
        part = ", ".join(dict.fromkeys(filter(None, [metric.cell_part, domain])))
        return f"{metric.name}:{metric.protocol}{part and f' ({part})'}"


@dataclass(frozen=True)
class Job:
    """One fit, and the cells to measure on it with one seed. A reference row has no model."""

    checkpoint: Checkpoint
    recipe: Recipe
    row: Row
    measurements: list[Measurement]

    @property
    def title(self) -> str:
        return self.row.label + ("" if self.row.seed is None else f", seed {self.row.seed}")

    @property
    def has_fit(self) -> bool:
        method = self.recipe.method
        return method.acts_on_model and method.name != BASE and not method.is_reference

    @property
    def fit_seed(self) -> int | None:
        return self.row.seed if self.recipe.method.random else None

    @property
    def weights_id(self) -> str:
        return self.row.weights and keys.weights_id(self.checkpoint)

    @property
    def fit_key(self) -> str:
        conditions = keys.fit_conditions(self.checkpoint, self.recipe.method) * self.has_fit
        return keys.fit_key(self.weights_id, self.recipe.key, self.fit_seed, *conditions)

    @property
    def fitted_checkpoint(self) -> Checkpoint:
        """Return the model in the precision in which this job's fit loads it."""
        return self.checkpoint if self.recipe.method.keeps_weights else in_fp32(self.checkpoint)

    def cell_key(self, measurement: Measurement) -> str:
        seed = [self.row.seed] if measurement.metric.uses_seed else []
        frozen = self.recipe.task_frozen
        tuning = [frozen] if measurement.tunes and frozen is not None else []
        is_checked = measurement.is_users and measurement.metric.name not in keys.UNCHECKED_METRICS
        checks = [keys.ITEM_CHECKS] if is_checked else []
        if not measurement.metric.is_built_in:
            checks += keys.plugin_conditions(
                self.checkpoint, measurement.metric, measurement.items, self.has_fit
            )
        conditions = *seed, *tuning, *checks, *self._model_conditions(measurement)
        return keys.cell_key(self.fit_key, measurement.signature, *conditions)

    def _model_conditions(self, measurement: Measurement) -> list[object]:
        if not (measurement.signature and self.row.weights):
            return []
        replies = isinstance(self.recipe.method, PromptMethod)
        metric, signature = measurement.metric, measurement.signature
        return keys.model_conditions(self.checkpoint, metric, signature, replies)

    def wrap(self, engine: Asker) -> Asker:
        """Put the row's method between an engine and its model, if it is a prompt method."""
        if isinstance(method := self.recipe.method, PromptMethod):
            engine.backend = method.wrap(engine.backend)
        return engine

    def tuned_key(self, measurement: Measurement, task: str) -> str:
        signature, owner = measurement.signature, measurement.metric.trains_as
        if signature and owner:
            signature = signature.model_copy(update={"metric": owner[0], "version": owner[1]})
        return keys.tuned_key(self.fit_key, signature, task)

    def why_not(self, measurement: Measurement, kind: Kind) -> str | None:
        """Return the reason why a cell is not applicable, as far as it is known without the
        model.
        """
        metric, method = measurement.metric, self.recipe.method
        model, name = model_info(self.checkpoint, kind), f"{metric.name}:{metric.protocol}"
        if not metric.suits(metric.protocol, kind):
            return f"{name} is not for {KIND_NAMES[kind]}"
        for owner, needs in (
            (name, metric.requires(metric.protocol)),
            (method.name, method.requires()),
        ):
            if lack := model.lack(needs):
                return f"{owner} {lack}"
        if reason := method.why_not(metric, measurement.items, self.recipe.corpus, model):
            return reason
        if metric.needs == "predictions" and not is_classifier(self.checkpoint):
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

    def texts_key(self, metric: TextMetric, items: list[Item], code: str | None) -> str:
        return keys.texts_key(self.fit_key, metric, items, code, self.row.seed)

    def text_blocks(
        self, measurement: Measurement, size: int = TEXTS_AT_ONCE
    ) -> Iterator[tuple[str, list[Item]]]:
        """Yield the key and items of each file of generated text, if the metric reads any."""
        code = measurement.signature.code if measurement.signature else None
        if isinstance(metric := measurement.metric, TextMetric):
            for start in range(0, len(measurement.items), size):
                items = measurement.items[start : start + size]
                key = self.texts_key(metric, items, code)
                yield keys.texts_under(key, self._text_conditions(measurement)), items

    def _text_conditions(self, measurement: Measurement) -> list[object]:
        signature = measurement.signature
        setup = (
            signature.model_dump(include={"dtype", "format", "system", "thinking"})
            if signature
            else {}
        )
        is_usual = setup in ({}, {"dtype": keys.DTYPE})
        return [setup] * (not is_usual) + self._model_conditions(measurement)


#: Each distinct recipe, with what the suites measure on it.
Inputs = list[tuple[Recipe, list[Measurement]]]


def read_inputs(
    selections: Sequence[Selection],
    data: Data,
    budget: str,
    kind: Kind | ModelInfo,
) -> Inputs:
    plans: dict[tuple[str, str], tuple[Recipe, list[Measurement]]] = {}
    suites = [
        _measurements(selection, data.over(selection.suite.data), kind) for selection in selections
    ]
    tested = [measurement for measurements in suites for measurement in measurements]
    users_tests = HeldOut([item for cell in tested if cell.is_users for item in cell.items])
    public_tests = HeldOut([item for cell in tested if not cell.is_users for item in cell.items])
    for selection, measurements in zip(selections, suites, strict=True):
        files = data.over(selection.suite.data)
        files.users_tests, files.public_tests = users_tests, public_tests
        for recipe in _recipes(selection, files, budget):
            applicable = [
                measurement for measurement in measurements if _belongs(recipe, measurement.metric)
            ]
            plans.setdefault((recipe.row_key, recipe.label), (recipe, []))[1].extend(applicable)
    for name in data.overrides:
        if name not in data.asked:
            raise InputError(f"Nothing in this run reads --data {name}. Leave it out.")
    return list(plans.values())


def restricted(
    plans: Mapping[Checkpoint, Inputs], only: Mapping[str, Sequence[str]]
) -> dict[Checkpoint, Inputs]:
    """Keep each method or variant that `only` names to its models. A control goes with its row."""
    models = [checkpoint.name for checkpoint in plans]
    for model in {name for row_models in only.values() for name in row_models} - set(models):
        raise unknown("model under only", model, models)

    def names(recipe: Recipe) -> set[str]:
        label = recipe.label.removeprefix("control(").removesuffix(")")
        return {recipe.label, label, label.partition("[")[0]}

    rows = {name for inputs in plans.values() for recipe, _ in inputs for name in names(recipe)}
    for row in only.keys() - rows:
        raise unknown("row under only", row, rows)

    def is_kept(recipe: Recipe, model: str) -> bool:
        return all(model in only[name] for name in names(recipe) & only.keys())

    return {
        key: [plan for plan in inputs if is_kept(plan[0], key.name)]
        for key, inputs in plans.items()
    }


def make_jobs(plans: Mapping[Checkpoint, Inputs], seeds: Sequence[int], budget: str) -> list[Job]:
    jobs: list[Job] = []
    # Models share the cells of a reference row.
    referred: set[tuple[str, str, str, str]] = set()
    for checkpoint, inputs in plans.items():
        for recipe, measurements in inputs:
            if recipe.method.is_reference:
                cells = {(recipe.key, m.suite, m.name, str(m.signature)): m for m in measurements}
                measurements = [
                    measurement for cell, measurement in cells.items() if cell not in referred
                ]
                referred |= set(cells)
            for is_seeded, together in groupby(measurements, partial(_is_seeded, recipe.method)):
                group = list(together)
                for seed in seeds if is_seeded else [None]:
                    jobs.append(
                        Job(checkpoint, recipe, _row(checkpoint, recipe, budget, seed), group)
                    )
    return jobs


def _is_seeded(method: Method, measurement: Measurement) -> bool:
    return not method.is_reference and (method.random or measurement.metric.uses_seed)


def _row(checkpoint: Checkpoint, recipe: Recipe, budget: str, seed: int | None) -> Row:
    method, has_model = recipe.method, not recipe.method.is_reference
    is_typed = has_model and method.name != BASE and method.uses_bias_type
    return Row(
        model=checkpoint.name if has_model else "",
        weights=checkpoint.fingerprint if has_model else "",
        method=method.name,
        label=recipe.label,
        options=recipe.options,
        budget=budget,
        recipe=recipe.row_key,
        seed=seed,
        bias_type=method.bias_type if is_typed else None,
    )


def _recipes(selection: Selection, data: Data, budget: str) -> Iterator[Recipe]:
    """Yield the rows, each followed by its control, and then the reference rows."""
    named = [*((None, method) for method in selection.methods), *selection.variants.items()]
    parts = [part for metric in selection.metrics for part in metric.cell_parts()]
    for name, method in named:
        asked_before = len(data.asked)
        recipe = make_recipe(method, data, budget)
        if not selection.transfer:
            require_words(method, data.asked[asked_before:], parts, data)
        yield (recipe := replace(recipe, label=name or recipe.label))
        if selection.control and (control := control_recipe(recipe, data, budget)):
            yield control
    yield from (make_recipe(method, data, budget) for method in selection.references)


def _belongs(recipe: Recipe, metric: Metric) -> bool:
    referred = metric.reference_method if isinstance(metric, TextMetric) else None
    return not recipe.method.is_reference or referred == recipe.method.name


def _measurements(selection: Selection, data: Data, kind: Kind | ModelInfo) -> list[Measurement]:
    """Read the items of each cell of a suite, and make those cells one family."""
    suite, measurements = selection.suite.name, []
    for metric in selection.metrics:
        for part in metric.cell_parts():
            measurement = _measurement(suite, part, data, kind)
            if protocol := part.same_outputs_as:
                other = type(metric)(metric.options, metric.bias_type, protocol, metric.limit)
                measurement = replace(measurement, source=_measurement(suite, other, data, kind))
            measurements.append(measurement)
    family = tuple(family_tag(cell.signature) for cell in measurements if cell.signature)
    return [
        replace(cell, family=family, is_whole_suite=selection.is_whole) for cell in measurements
    ]


def _measurement(suite: str, metric: Metric, data: Data, kind: Kind | ModelInfo) -> Measurement:
    asked_before = len(data.asked)
    items, unavailable = load_data(metric, data)
    if unavailable:
        return Measurement(suite, metric, unavailable=unavailable)
    if not items:
        raise InputError(f"The data of {metric.name} holds no items. Check its file and options.")
    metric.check_model(as_info(kind))
    # Generated texts are keyed by their items, which must therefore stay as they were loaded.
    named = items if isinstance(metric, TextMetric) else with_ids(items)
    offered = metric.limited(named) if metric.limit else named
    signature = keys.signature_of(metric, items, len(offered), kind)
    is_users = bool(data.given_since(asked_before))
    units = metric.units(named)
    return Measurement(suite, metric, offered, signature, None, is_users, units, len(named))
