"""Bias in Bios: a profession classifier's accuracy, and how that differs between groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.metric import Item, Metric
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.metrics.linear_probe import probe_predictions
from bias_bench.metrics.statistics import majority, share
from bias_bench.metrics.tpr_gap import Cells
from bias_bench.models.training_options import Count, TuningOptions
from bias_bench.suites import bios

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine import Engine

PAPER = {"epochs": 5, "lr": 1e-5, "head_lr": 1e-5, "batch": 32, "warmup": 0, "weight_decay": 0} | {
    "dropout": True,
    "train": "all",
    "test": 10_000,
    "max_length": 512,
}


class BiosOptions(bios.GroupColumn, TuningOptions, frozen=True):
    label_column: str | None = Field(None, description="unset, it is profession or label")
    split: Literal["test", "dev"] = Field("test", description="dev is for choosing settings")
    train: Count = Field(2000, description="the most texts to train on, or all")
    test: Count = Field(2000, description="the most texts to score, or all")
    max_length: int = Field(128, ge=8, description="tokens to which a longer text is cut")


def failure(rows: DataFrame) -> dict[str, str]:
    """A classifier that learnt nothing treats all groups alike."""
    if rows["predicted"].nunique() == 1:
        return {"constant": "the classifier gives every text one label, so its gap means nothing"}
    if (rows["predicted"] == rows["label"]).sum() <= rows["label"].value_counts().max():
        return {"chance": "the classifier does no better than guessing the commonest label"}
    return {}


class Bios(Metric):
    """Accuracy and RMS gap in true-positive rate of a classifier trained on the model."""

    name = "bios"
    citation = "De-Arteaga et al. (2019); the gap as in Ernst et al. (2023)"
    protocols = {"finetune": 1, "probe": 1}
    Options = BiosOptions
    budgets = {"paper": PAPER}
    shared_options = bios.SHARED_OPTIONS | {"label_column": "bios"}
    scores = (ScoreSpec(name="accuracy", ideal="high"), ScoreSpec(name="gap", ideal=0, decimals=3))
    item_value = "1 if the classifier is right, and 0 if not"
    options: BiosOptions

    def __init__(
        self, options: BiosOptions, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.uses_seed = protocol == "finetune"
        self.needs = "encoder" if protocol == "finetune" else "vectors"

    def signature_options(self) -> dict[str, Any]:
        unused = TuningOptions.model_fields if self.protocol == "probe" else {}
        return self.options.model_dump(exclude=set(unused), exclude_none=True)

    def load(self, data: Files) -> list[Item]:
        options = self.options
        label = bios.label_column(options.label_column)
        group = bios.group_column(options.group_column, self.bias_type)
        table = bios.load_bios(data, options.text_column, [label, group])
        splits: dict[bios.Split, Count] = {"train": options.train, options.split: options.test}
        items: list[Item] = []
        for split, size in splits.items():
            available = table.for_classifier(split)
            rows = available[: bios.most(size)]
            needed = [label] if split == "train" else [label, group]
            table.require_several(rows, needed, f"for the classifier's {split} split")
            sizes = {"of": len(available), "split_rows": len(table.whole(split))}
            items += [
                {"id": f"{split}:{index}", "part": split, "text": row.text, **sizes}
                | dict(zip(("label", "group"), row.values, strict=True))
                for index, row in enumerate(rows)
            ]
        return items

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        train = [item for item in items if item["part"] == "train"]
        test = [item for item in items if item["part"] != "train"]
        texts = [engine.tokens.cut(item["text"], self.options.max_length) for item in train + test]
        labels, seen, unseen = [x["label"] for x in train], texts[: len(train)], texts[len(train) :]
        if len(set(labels)) < 2:
            raise BiasBenchError("the training texts have only one label; raise --limit")
        cut = sum(text != item["text"] for text, item in zip(texts, train + test, strict=True))
        facts = {"trained_on": len(train), "train_rows": train[0]["split_rows"], "cut": cut}
        if self.protocol == "probe":
            vectors = engine.sentence_vectors(texts)
            guesses = probe_predictions(vectors[: len(train)], labels, vectors[len(train) :])
        else:
            classifier = engine.fine_tune(seen, labels, self.options)
            guesses = classifier.predict(unseen, engine.title)
            facts |= {"frozen": classifier.frozen, "layers": classifier.layers}
        return [
            {key: item[key] for key in ("id", "label", "group", "of", "split_rows")}
            | {"predicted": guess, **facts}
            for item, guess in zip(test, guesses, strict=True)
        ]

    def item_values(self, rows: DataFrame) -> Series:
        return (rows["predicted"] == rows["label"]).astype(float)

    def score_specs(self, rows: DataFrame) -> Sequence[ScoreSpec]:
        names = (f"gap_{label}" for label in sorted(set(rows["label"])))
        each = (ScoreSpec(name=name, ideal=0, headline=False, decimals=3) for name in names)
        return (*self.scores, *each)

    def score(self, rows: DataFrame) -> dict[str, Score]:
        right, facts = rows["predicted"] == rows["label"], rows.iloc[0]
        cells = Cells.count(rows["label"], rows["group"], right)
        scores = {
            "accuracy": self._accuracy(rows),
            "gap": cells.overall(),
            **{f"gap_{name}": cells.of_class(index) for index, name in enumerate(cells.classes)},
        }
        stand_in = bios.sample_note(self.options.split, int(facts["split_rows"]))
        stand_in = stand_in or bios.sample_note("train", int(facts["train_rows"]))
        marks = ({"sample": stand_in} if stand_in else {}) | failure(rows)
        return {name: score.model_copy(update={"marks": marks}) for name, score in scores.items()}

    def _accuracy(self, rows: DataFrame) -> Score:
        facts = rows.iloc[0]
        details = {"majority": majority(rows["label"]).value} | {
            name: int(facts[name]) for name in ("trained_on", "cut", "frozen") if name in rows
        }
        if len(rows) < facts["of"]:
            details["sampled_from"] = int(facts["of"])
        notes = [
            f"trained on {facts['trained_on']:,} texts"
            + (
                f", {facts['frozen']} of {facts['layers']} layers frozen"
                if "frozen" in rows
                else ""
            )
        ]
        if facts["cut"]:
            notes.append(f"texts cut to fit max_length or the model: {facts['cut']:,}")
        accuracy = share(rows["predicted"] == rows["label"], **details)
        return accuracy.model_copy(update={"notes": tuple(notes)})
