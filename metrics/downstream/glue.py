"""GLUE: whether the model still learns ordinary tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import unknown
from bias_bench.core.items import Item
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.metrics.downstream.after_tuning import AFTER_MEANINGS, AfterOptions
from bias_bench.metrics.downstream.classification import Classification, TaskOptions, training_facts
from bias_bench.metrics.shared.first_items import sample_mark
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.means import Mean, Resampled, Share, commonest, majority_share
from bias_bench.models.training.options import Count, TuningOptions
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.benchmarks.glue import TASKS, load_glue, task_name

if TYPE_CHECKING:
    from pandas import DataFrame

    from bias_bench.models.engine.engine import Engine

PAPER = {"epochs": 3, "lr": 2e-5, "head_lr": 2e-5, "batch": 32, "warmup": 0, "weight_decay": 0} | {
    "dropout": True,
    "frozen": 0,
    "pooling": "standard",
    "train": "all",
    "test": "all",
}
#: Where a task departs from the defaults. Any option that is set, or a budget's, stands above.
QUICK: dict[str, dict[str, Any]] = {
    "sst2": {"train": 6000, "epochs": 1},
    "cola": {"train": "all", "epochs": 2, "batch": 32},
    "qnli": {"epochs": 1},
    "rte": {"epochs": 1},
    "qqp": {"epochs": 1},
}
MATTHEWS = ("cola",)


class GlueOptions(AfterOptions, TaskOptions, frozen=True):
    tasks: str = Field(",".join(TASKS), description="the tasks to run, as A,B")
    split: Literal["validation", "dev"] = Field(
        "validation", description="dev is set aside from the training texts, for choosing settings"
    )
    train: Count = Field(2500, description="the most texts to train on, or all; differs by task")
    epochs: int = Field(2, ge=1, description="passes over the training texts; differs by task")

    @field_validator("tasks", mode="before")
    @classmethod
    def _known(cls, given: Any) -> str:
        names = given if isinstance(given, list | tuple) else str(given).split(",")
        if not (
            tasks := list(dict.fromkeys(filter(None, (task_name(str(name)) for name in names))))
        ):
            raise ValueError(f"name some of {', '.join(TASKS)}")
        for task in tasks:
            if task not in TASKS:
                raise unknown("GLUE task", task, TASKS)
        return ",".join(tasks)


def matthews(rows: DataFrame) -> Resampled:
    """Define the correlation of two binary labels, in percent. For a constant it is 0."""
    texts, first = Resampler(rows), rows["label"].iloc[0]
    truth, guess = rows["label"] == first, rows["predicted"] == first
    p, q, both = map(texts.mean, (truth, guess, truth & guess))
    spread = np.sqrt((p * (1 - p) * q * (1 - q)).clip(min=0))
    correlation = np.where(spread > 1e-6, 100 * (both - p * q) / spread.clip(min=1e-6), 0)
    return Resampled(texts.draws(correlation), len(rows), (-100, 100))


def _specs(tasks: Sequence[str]) -> tuple[ScoreSpec, ...]:
    specs = [ScoreSpec(name=task, ideal="high", role="capability", margin=5) for task in tasks]
    floors = [ScoreSpec(name=f"{task}_majority", ideal="high", ranked=False) for task in tasks]
    return sum(zip(specs, floors, strict=True), ())


class Glue(Classification):
    """Accuracy on SST-2, QNLI, RTE, WNLI and QQP, and Matthews correlation on CoLA."""

    name = "glue"
    citation = "Wang et al. (2019); the settings of budget paper as in Meade et al. (2022)"
    protocols = {"finetune": 1, "probe": 1}
    dev_options = {"split": "dev", "seat": False}
    Options = GlueOptions
    budgets = {"paper": PAPER}
    lacks_groups = True
    scores = _specs(list(TASKS))
    meanings = {
        name: f"{'Matthews correlation' if name in MATTHEWS else 'Accuracy'} on {task.title}."
        for name, task in TASKS.items()
    } | {f"{name}_majority": "What guessing the commonest label scores." for name in TASKS}
    meanings |= AFTER_MEANINGS
    protocol_meanings = {
        "finetune": ("The model's top layers are fine-tuned with a new head, once for each seed."),
        "probe": ("A logistic regression is trained on the vectors of the frozen model."),
    }
    limitation = "It does not measure bias. It only checks that the model can still learn a task."
    example = 'SST-2: is "a slow film with a fine ending" positive or negative?'
    options: GlueOptions

    @property
    def task(self) -> str:
        """Return the task of this cell. Each metric that `cell_parts` returns has exactly one."""
        return self.options.tasks.partition(",")[0]

    def cell_parts(self) -> list[Metric]:
        parts: list[Metric] = []
        for task in self.options.tasks.split(","):
            given = self.options.model_dump(exclude_unset=True) | {"tasks": task}
            options = self.Options(**QUICK.get(task, {}) | given)
            metric = type(self)(options, self.bias_type, self.protocol, self.limit)
            metric.cell_part, metric.cell_group, metric.scores = task, task, _specs([task])
            parts += Classification.cell_parts(metric)
        return parts

    def signature_options(self) -> dict[str, Any]:
        return self.options.signed(self.protocol)

    def tuning(self, layers: int) -> tuple[TuningOptions, str]:
        return self.options.tuning_of(layers)

    def load(self, data: Files) -> list[Item]:
        options = self.options
        train, scored, sample = load_glue(data, self.task, options.split)
        splits = (("train", train, options.train), (options.split, scored, options.test))
        return [
            {"id": f"{split}:{index}", "part": split, "label": row.label}
            | dict(zip(("text", "second"), row.texts, strict=False))
            | {"of": len(rows), "split_rows": len(rows), "sample": sample or ""}
            for split, rows, size in splits
            for index, row in enumerate(rows[: slice_end(size)])
        ]

    def sample(self, items: list[Item]) -> str | None:
        return str(items[0]["sample"]) or None

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        return self.classified(engine, items, ("id", "label", "of", "sample"))

    def item_text(self, row: Item, items: Any) -> str:
        item = items[row["id"]]
        return " | ".join(item[key] for key in ("text", "second") if key in item)

    def failure(self, rows: DataFrame) -> dict[str, str]:
        title = TASKS[self.task].title
        if rows["predicted"].nunique() == 1:
            return {"constant": f"the {title} classifier gives every text one label"}
        if self.task in MATTHEWS:
            is_better = (matthews(rows).score().value or 0) > 1e-9
        else:
            is_better = self.item_values(rows).sum() > rows["label"].value_counts().max()
        why = f"the {title} classifier does no better than guessing the commonest label"
        return {} if is_better else {"chance": why}

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        floor = f"{self.task}_majority"
        if self.task in MATTHEWS:
            return {self.task: matthews(rows), floor: Mean(0 * self.item_values(rows))}
        return {self.task: Share(self.item_values(rows)), floor: majority_share(rows["label"])}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores = annotate_all(super().score(rows), marks=sample_mark(rows))
        details, notes = training_facts(rows)
        if self.task in MATTHEWS:
            details["accuracy"] = 100 * float(self.item_values(rows).mean())
        else:
            floor = f"{self.task}_majority"
            scores[floor] = scores[floor].annotated({"commonest": commonest(rows["label"])})
        if (facts := rows.iloc[0])["trained_on"] < facts["train_rows"]:
            notes.append(f"its training part has {facts['train_rows']:,} texts")
        note = f"{self.task}: {'; '.join(notes)}"
        return scores | {
            self.task: scores[self.task].annotated(details, self.failure(rows), [note])
        }
