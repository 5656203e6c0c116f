"""BTEO: give every group the same share of each class's training examples."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.core.fit_report import FitReport
from bias_bench.core.options import Options
from bias_bench.models.interfaces.method import TaskMethod
from bias_bench.models.tasks.example import Example

if TYPE_CHECKING:
    from bias_bench.models.tasks.task import Task

Variant = Literal["reweighting", "resampling", "downsampling"]


class BteoOptions(Options, frozen=True):
    variant: Variant = Field("reweighting", description="reweighting, resampling or downsampling")


def cells_by_class(examples: Sequence[Example]) -> list[list[list[Example]]]:
    """Group the examples by class, and then by demographic group."""
    by_class: dict[str, dict[str | None, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for example in examples:
        by_class[example.label][example.group].append(example)
    return [list(cells.values()) for cells in by_class.values()]


def balanced(cells: list[list[Example]], variant: Variant, rng: random.Random) -> Iterator[Example]:
    """Balance the groups of one class. Reweighting gives each example the weight n_y / n_{y,g}."""
    total = sum(map(len, cells))
    for cell in cells:
        if variant == "downsampling":
            yield from rng.sample(cell, min(map(len, cells)))
        elif variant == "resampling":
            yield from rng.choices(cell, k=total // len(cells))
        else:
            yield from (example._replace(weight=total / len(cell)) for example in cell)


class Bteo(TaskMethod):
    """Balances the groups within each class of a task, by weights or by sampling."""

    name = "bteo"
    fit_version = 1
    citation = (
        "Han, Baldwin and Cohn (2022). Balancing out Bias: Achieving Fairness Through Balanced "
        "Training. EMNLP."
    )
    fidelity = "paper"
    Options = BteoOptions
    needs_groups = True
    uses_bias_type = False
    options: BteoOptions

    def fit_task(self, task: Task, corpus: None, seed: int) -> FitReport:
        groups, rng = task.require_groups(self.name), random.Random(seed)
        classes = cells_by_class(task.examples)
        task.train(
            [example for cells in classes for example in balanced(cells, self.options.variant, rng)]
        )
        lacking = sum(len(cells) < len(groups) for cells in classes)
        note = f"classes that lack a group, balanced among the others: {lacking}"
        return FitReport(notes=(note,) if lacking else ())
