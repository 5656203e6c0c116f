"""Read the data of a run's methods and metrics, and pair them into jobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby

from bias_bench.core.capabilities import ModelInfo, as_info
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import digest
from bias_bench.core.items import Item, with_ids
from bias_bench.leaderboard.store.entries import BASE, Row, family_tag
from bias_bench.metrics.shared.metric import Metric, TextMetric
from bias_bench.models.backends.source import ModelSource
from bias_bench.models.interfaces.method import Method
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Measurement, Recipe
from bias_bench.plan.languages import require_words
from bias_bench.plan.recipes import control_recipe, load_data, make_recipe
from bias_bench.plan.selection import Selection
from bias_bench.suites.sources import Data
from bias_bench.suites.training.held_out import HeldOut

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
        files.audited = partial(_audited, measurements, files)
        for recipe in _recipes(selection, files, budget):
            applicable = [
                measurement for measurement in measurements if _belongs(recipe, measurement.metric)
            ]
            plans.setdefault((keys.row_key(recipe), recipe.label), (recipe, []))[1].extend(
                applicable
            )
    for name in data.overrides:
        if name not in data.asked:
            raise InputError(f"Nothing in this run reads --data {name}. Leave it out.")
    return list(plans.values())


def restricted(
    plans: Mapping[ModelSource, Inputs], only: Mapping[str, Sequence[str]]
) -> dict[ModelSource, Inputs]:
    """Keep each method or variant that `only` names to its models. A control goes with its row."""
    models = [source.label for source in plans]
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
        key: [plan for plan in inputs if is_kept(plan[0], key.label)]
        for key, inputs in plans.items()
    }


def make_jobs(plans: Mapping[ModelSource, Inputs], seeds: Sequence[int], budget: str) -> list[Job]:
    jobs: list[Job] = []
    # Models share the cells of a reference row.
    referred: set[tuple[str, str, str, str]] = set()
    for source, inputs in plans.items():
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
                    jobs.append(Job(source, recipe, _row(source, recipe, budget, seed), group))
    return jobs


def _is_seeded(method: Method, measurement: Measurement) -> bool:
    return not method.is_reference and (method.random or measurement.metric.uses_seed)


def _row(source: ModelSource, recipe: Recipe, budget: str, seed: int | None) -> Row:
    method, has_model = recipe.method, not recipe.method.is_reference
    is_typed = has_model and method.name != BASE and method.uses_bias_type
    return Row(
        model=source.label if has_model else "",
        weights=keys.model_id(source) if has_model else "",
        method=method.name,
        label=recipe.label,
        options=recipe.options,
        budget=budget,
        recipe=keys.row_key(recipe),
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


def _audited(measurements: Sequence[Measurement], data: Data) -> list[Item]:
    inputs = (cell.metric.development_inputs(data) for cell in measurements if cell.items)
    # Two protocols of one audit have the same inputs.
    return list({digest(item): item for item in chain(*inputs)}.values())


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
