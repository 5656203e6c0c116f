"""Fit a stored row again, in place, after its weights were pruned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bias_bench.core.errors import BiasBenchError, DataUnavailable, InputError
from bias_bench.core.options import validated
from bias_bench.core.progress import notice
from bias_bench.executors.runner import fit_alone
from bias_bench.leaderboard.store.entries import CONTROL, Row
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.files.options import ModelOptions
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Recipe
from bias_bench.plan.recipes import control_recipe, make_recipe
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data


def refit(
    row: Row, key: str, checkpoint: Checkpoint, store: Store, registry: Registry, data: Data
) -> None:
    """Store the fit of a `row` under its old `key`, or refuse if its inputs have changed since."""
    lack = f"The weights of {row.label} were pruned, and it cannot be fitted again"
    rows = [entry.row for entry in store.entries()]
    try:
        jobs = (
            Job(
                LocalModel(replace(checkpoint, options=ModelOptions(dtype=dtype, chat=chat))),
                recipe,
                row,
                [],
            )
            for recipe in _recipes(row, rows, registry, data)
            # A fit may depend on these, and its row does not name them.
            for dtype in ("fp32", "bf16")
            for chat in ("auto", "off")
        )
        job = next((job for job in jobs if keys.fit_key(job) == key), None)
    except (InputError, DataUnavailable) as error:
        raise InputError(f"{lack}. Pass the --plugin and --data of its run. {error}") from None
    if not job:
        raise InputError(
            f"{lack}: its code or its training data has changed. Pass the --plugin and --data of "
            "its run, or run it afresh."
        )
    notice(f"The weights of {row.label} were pruned, so it is fitted again.")
    if reason := fit_alone(job, store, None):
        raise BiasBenchError(f"{lack}: {reason}")


def _recipes(row: Row, rows: Sequence[Row], registry: Registry, data: Data) -> Iterator[Recipe]:
    """Yield the recipes that may have made a row. A control's may follow from its method's."""

    def recipe_of(source: Row) -> Recipe:
        cls, bias_type = registry.methods.get(source.method), source.bias_type or "gender"
        values = cls.defaults(source.budget, bias_type) | source.options
        method = cls(validated(cls.Options, values, f"{cls.name}."), bias_type)
        recipe = make_recipe(method, data, source.budget)
        if recipe.unavailable:
            raise DataUnavailable(recipe.unavailable)
        return recipe

    matched = {r.recipe: r for r in rows if row.label == f"{CONTROL}({r.label})"}.values()
    for source in (source for source in matched if source.bias_type in (row.bias_type, None)):
        if control := control_recipe(recipe_of(source), data, row.budget):
            yield control
    if not matched:
        yield recipe_of(row)
