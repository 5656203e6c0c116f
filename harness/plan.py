"""The plan of a run: every row and cell, with its data read and its content key worked out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from bias_bench.code_hash import code_hash
from bias_bench.core.component import Kind
from bias_bench.core.errors import BiasBenchError, DataUnavailable, InputError, describe
from bias_bench.core.files import digest
from bias_bench.core.method import Method
from bias_bench.core.metric import Item, Metric
from bias_bench.core.score import Signature
from bias_bench.leaderboard.entries import Row
from bias_bench.leaderboard.marks import BASE
from bias_bench.models.checkpoint import Checkpoint
from bias_bench.selection import Selection
from bias_bench.suites.sources import Data

DTYPE = "fp32"


@dataclass(frozen=True)
class Measurement:
    """A metric with its items. If they are out of reach, it has a reason and no signature."""

    suite: str
    metric: Metric
    items: list[Item] = field(default_factory=list)
    signature: Signature | None = None
    unavailable: str | None = None

    @property
    def name(self) -> str:
        return f"{self.metric.name}:{self.metric.protocol}"


@dataclass(frozen=True)
class Recipe:
    """A method with its training data. `key` is all that decides a fit but the model and seed."""

    method: Method
    corpus: Any
    unavailable: str | None
    key: str
    label: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One fit, and the cells to measure on it."""

    checkpoint: Checkpoint
    recipe: Recipe
    row: Row
    measurements: list[Measurement]

    @property
    def title(self) -> str:
        return self.row.label + ("" if self.row.seed is None else f", seed {self.row.seed}")

    @property
    def fit_key(self) -> str:
        return digest([self.row.weights, self.recipe.key, self.row.seed, DTYPE])[:32]

    def cell_key(self, measurement: Measurement) -> str:
        return digest([self.fit_key, str(measurement.signature)])[:32]


#: Each distinct recipe, with what the suites measure on it.
Inputs = list[tuple[Recipe, list[Measurement]]]


def read_inputs(selections: Sequence[Selection], data: Data, budget: str, kind: Kind) -> Inputs:
    plans: dict[tuple[str, str], tuple[Recipe, list[Measurement]]] = {}
    for selection in selections:
        suite = selection.suite.name
        measurements = [_measurement(suite, metric, data, kind) for metric in selection.metrics]
        recipes = [_recipe(method, data, budget) for method in selection.methods]
        recipes += [
            replace(_recipe(method, data, budget), label=name)
            for name, method in selection.variants.items()
        ]
        for recipe in recipes:
            plans.setdefault((recipe.key, recipe.label), (recipe, []))[1].extend(measurements)
    for name in data.overrides:
        if name not in data.asked:
            raise InputError(f"Nothing in this run reads --data {name}. Leave it out.")
    return list(plans.values())


def make_jobs(plans: Mapping[Checkpoint, Inputs], seeds: Sequence[int], budget: str) -> list[Job]:
    jobs = []
    for checkpoint, inputs in plans.items():
        for recipe, measurements in inputs:
            own_seeds: Sequence[int | None] = seeds if recipe.method.random else [None]
            for seed in own_seeds:
                row = Row(
                    model=checkpoint.name,
                    weights=checkpoint.fingerprint,
                    method=recipe.method.name,
                    label=recipe.label,
                    options=recipe.options,
                    budget=budget,
                    recipe=recipe.key,
                    seed=seed,
                    bias_type=None if recipe.key == BASE else recipe.method.bias_type,
                )
                jobs.append(Job(checkpoint, recipe, row, measurements))
    return jobs


def _measurement(suite: str, metric: Metric, data: Data, kind: Kind) -> Measurement:
    items, unavailable = _loaded(metric, data)
    if unavailable:
        return Measurement(suite, metric, unavailable=unavailable)
    if not items:
        raise InputError(f"The data of {metric.name} holds no items. Check its file and options.")
    offered = metric.limited(items) if metric.limit else items
    built_in = type(metric).__module__.startswith("bias_bench.")
    either_way = metric.needs == "probabilities" and metric.protocol not in metric.kinds
    signature = Signature(
        metric=metric.name,
        protocol=metric.protocol,
        version=metric.protocols[metric.protocol],
        data=data_hash(metric, items),
        items=len(offered),
        dtype=DTYPE,
        options=metric.options.to_dict(),
        limit=metric.limit,
        code=None if built_in else code_hash(type(metric))[:12],
        scoring="causal" if either_way and kind == "causal" else None,
    )
    return Measurement(suite, metric, offered, signature)


def data_hash(metric: Metric, items: list[Item]) -> str:
    return _content(items, metric.name)[:12]


def _recipe(method: Method, data: Data, budget: str) -> Recipe:
    if method.name == BASE:
        return Recipe(method, None, None, BASE, BASE, {})
    asked_before = len(data.asked)
    corpus, unavailable = _loaded(method, data)
    options = method.options.to_dict()
    content = _content(corpus, method.name)
    key = digest([method.name, code_hash(type(method)), options, method.bias_type, content])

    preset = method.defaults(budget, method.bias_type)
    fields = method.Options.model_fields.items()
    defaults = {f.alias or name: f.get_default(call_default_factory=True) for name, f in fields}
    defaults = to_jsonable_python(defaults | preset, fallback=str)
    changed = {name: value for name, value in options.items() if value != defaults[name]}
    own_data = {
        n: path.name for n, path in data.overrides.items() if n in data.asked[asked_before:]
    }
    shown = [*changed.items(), *own_data.items()]
    if preset != method.defaults("quick", method.bias_type):
        shown.append(("budget", budget))
    details = ",".join(f"{name}={value}" for name, value in shown)
    label = f"{method.name}[{details}]" if details else method.name
    return Recipe(method, corpus, unavailable, key, label, changed)


def _loaded(owner: Method | Metric, data: Data) -> tuple[Any, str | None]:
    """Its data, or else the reason why that is out of reach."""
    try:
        return owner.load(data), None
    except DataUnavailable as error:
        return None, str(error)
    except BiasBenchError:
        raise
    except Exception as error:
        raise InputError(f"{owner.name}.load failed: {describe(error)}") from error


def _content(value: Any, owner: str) -> str:
    try:
        return digest(to_jsonable_python(value))
    except PydanticSerializationError as error:
        raise InputError(
            f"{owner}.load must return lists, dicts, text, numbers or dataclasses. {error}"
        ) from None
