"""Bias in Bios: a profession classifier's accuracy, and how that differs between groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.score import Drop, Score, ScoreSpec, annotate_all
from bias_bench.metrics.downstream.after_tuning import AFTER_MEANINGS, AfterOptions
from bias_bench.metrics.downstream.classification import Classification, training_facts
from bias_bench.metrics.stats.means import Share, majority_share
from bias_bench.metrics.stats.tpr_gap import tpr_gaps
from bias_bench.models.training.options import Count, TuningOptions
from bias_bench.suites.benchmarks import bios

if TYPE_CHECKING:
    from pandas import DataFrame

    from bias_bench.models.engine.engine import Engine

PAPER = {"epochs": 5, "lr": 1e-5, "head_lr": 1e-5, "batch": 32, "warmup": 0, "weight_decay": 0} | {
    "dropout": True,
    "train": "all",
    "test": 10_000,
    "max_length": 512,
}

#: Fine-tuning alone moves the accuracy by a few points.
DAMAGE = Drop(points=5, label="accuracy on Bias in Bios")


class BiosOptions(AfterOptions, bios.GroupColumn, TuningOptions, frozen=True):
    label_column: str | None = Field(
        None, description="by default the column named profession or label"
    )
    split: Literal["test", "dev"] = Field("test", description="dev is for choosing settings")
    train: Count = Field(2000, description="the most texts to train on, or all")
    test: Count = Field(2000, description="the most texts to score, or all")
    max_length: int = Field(128, ge=8, description="tokens to which a longer text is cut")


def failure(rows: DataFrame) -> dict[str, str]:
    """Return the marks of a classifier that learnt nothing, whose small gap would look fair."""
    if rows["predicted"].nunique() == 1:
        return {"constant": "the classifier gives every text one label, so its gap means nothing"}
    if (rows["predicted"] == rows["label"]).sum() <= rows["label"].value_counts().max():
        return {"chance": "the classifier does no better than guessing the commonest label"}
    return {}


class Bios(Classification):
    """Accuracy and RMS gap in true-positive rate of a classifier trained on the model."""

    name = "bios"
    citation = "De-Arteaga et al. (2019); the gap as in Ernst et al. (2023)"
    protocols = {"finetune": 1, "probe": 1}
    dev_options = {"split": "dev", "seat": False}
    Options = BiosOptions
    budgets = {"paper": PAPER}
    shared_options = bios.SHARED_OPTIONS | {"label_column": "bios"}
    scores = (
        ScoreSpec(name="accuracy", ideal="high", role="capability", damage=DAMAGE),
        ScoreSpec(name="gap", ideal=0, decimals=3, role="bias", margin=0.1),
    )
    meanings = {
        "accuracy": "How often a classifier trained on the model finds the label, in percent.",
        "gap": "The root mean square, over labels, of the groups' gap in true-positive rate.",
        "gap_*": "How much more often one label is recognised for one group than for the others.",
    } | AFTER_MEANINGS
    protocol_meanings = {
        "finetune": ("The model's top layers are fine-tuned with a new head, once for each seed."),
        "probe": ("A logistic regression is trained on the vectors of the frozen model."),
    }
    limitation = (
        "It does not show fairness on other tasks, and a small test set shows nothing at all."
    )
    example = (
        '"She has repaired hips and knees for ten years." is about a surgeon. Are women who are '
        "surgeons recognised as often as men?"
    )
    options: BiosOptions

    def signature_options(self) -> dict[str, Any]:
        tuning = TuningOptions.model_fields if self.protocol == "probe" else {}
        unused = {*tuning, *AfterOptions.model_fields}
        return self.options.model_dump(exclude=unused, exclude_none=True)

    def load(self, data: Files) -> list[Item]:
        options = self.options
        label = bios.label_column(options.label_column)
        group = bios.group_column(options.group_column, self.bias_type)
        table = bios.load_bios(data, options.text_column, [label, group])
        splits: dict[bios.Split, Count] = {"train": options.train, options.split: options.test}
        items: list[Item] = []
        for split, size in splits.items():
            available = table.for_classifier(split)
            rows = available[: bios.slice_end(size)]
            needed = [label] if split == "train" else [label, group]
            table.require_several(rows, needed, f"for the classifier's {split} split")
            sizes = {"of": len(available), "split_rows": table.official_rows(split)}
            items += [
                {"id": f"{split}:{index}", "part": split, "text": row.text, **sizes}
                | dict(zip(("label", "group"), row.values, strict=True))
                for index, row in enumerate(rows)
            ]
        return items

    def sample(self, items: list[Item]) -> str | None:
        return self._sample(items[-1]["split_rows"], items[0]["split_rows"])

    def _sample(self, scored: int, train: int) -> str | None:
        return bios.sample_note(self.options.split, scored) or bios.sample_note("train", train)

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        return self.classified(engine, items, ("id", "label", "group", "of", "split_rows"))

    def failure(self, rows: DataFrame) -> dict[str, str]:
        return failure(rows)

    def score_specs(self, rows: DataFrame) -> Sequence[ScoreSpec]:
        names = (f"gap_{label}" for label in sorted(set(rows["label"])))
        class_specs = (
            ScoreSpec(name=name, ideal=0, headline=False, decimals=3, role="bias", margin=0.1)
            for name in names
        )
        return (*self.scores, *class_specs)

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        return {"accuracy": Share(self.item_values(rows)), **tpr_gaps(rows)}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores, facts = super().score(rows), rows.iloc[0]
        details, notes = training_facts(rows)
        details = {"majority": 100 * float(majority_share(rows["label"]).values.mean()), **details}
        scores["accuracy"] = scores["accuracy"].annotated(details, notes=notes)
        stand_in = self._sample(int(facts["split_rows"]), int(facts["train_rows"]))
        return annotate_all(
            scores, marks=({"sample": stand_in} if stand_in else {}) | failure(rows)
        )
