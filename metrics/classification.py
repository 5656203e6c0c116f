"""What the metrics that train a classifier share. Their items have a `part`: train, or another."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bias_bench.core.capabilities import Capability
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.metric import Item, ScoreItems
from bias_bench.core.work import tokens_in, tuning_work
from bias_bench.metrics.after_tuning import Flips, TunedMetric, TunedSeat, split_items, text_of
from bias_bench.metrics.linear_probe import probe_predictions
from bias_bench.models.inference.text_pairs import Text
from bias_bench.models.training.options import TuningOptions

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine import Engine


@dataclass(frozen=True)
class Probe:
    """Logistic regression on the frozen model's vectors."""

    engine: Engine
    texts: list[Text]
    labels: list[str]

    def predict(self, texts: Sequence[Text], title: str = "") -> list[str]:
        vectors, seen = self.engine.sentence_vectors([*self.texts, *texts]), len(self.texts)
        return probe_predictions(vectors[:seen], self.labels, vectors[seen:])


class Classification(TunedMetric):
    """The base class of metrics that train a classifier.

    Their options extend `TuningOptions` and `AfterOptions`, and have a `max_length`.
    """

    item_value = "1 if the classifier is right, and 0 if not"
    after = (TunedSeat, Flips)

    def __init__(
        self, options: Any, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.uses_seed = protocol == "finetune"
        self.allows_unknown = True
        self.needs = "classifier" if protocol == "finetune" else "vectors"

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"weights", "vectors" if protocol == "probe" else "tokens"})

    @abstractmethod
    def failure(self, rows: DataFrame) -> dict[str, str]:
        """Return the marks of a classifier that learnt nothing, from rows of `label` and
        `predicted`.
        """

    def tuning(self, layers: int) -> tuple[TuningOptions, str]:
        """Return the options and the pooling with which a model of that many layers is
        fine-tuned.
        """
        return self.options, "mean"

    def fitting(self, engine: Engine, items: Sequence[Item]) -> list[Text]:
        return [engine.cut(text_of(item), self.options.max_length) for item in items]

    def trained(self, engine: Engine, items: list[Item]) -> Any:
        train, _ = split_items(items)
        texts, labels = self.fitting(engine, train), [item["label"] for item in train]
        if len(set(labels)) < 2:
            raise BiasBenchError("the training texts have only one label; raise --limit")
        if self.protocol == "probe":
            return Probe(engine, texts, labels)
        groups = [item["group"] for item in train] if "group" in train[0] else None
        options, pooling = self.tuning(engine.layers)
        return engine.tasks.classifier(texts, labels, options, groups, pooling)

    def classified(self, engine: Engine, items: list[Item], keep: Sequence[str]) -> list[Item]:
        """Return a row for each scored item: its keys in `keep`, the guess, and facts of the
        training.
        """
        (train, test), classifier = split_items(items), self.trained(engine, items)
        texts = self.fitting(engine, train + test)
        cut = sum(text != text_of(item) for text, item in zip(texts, train + test, strict=True))
        facts = {"trained_on": len(train), "train_rows": train[0]["split_rows"], "cut": cut}
        if self.protocol != "probe":
            facts |= {
                name: getattr(classifier, name) for name in ("trained_on", "frozen", "layers")
            }
        guesses = classifier.predict(texts[len(train) :], engine.title)
        return [
            {key: item[key] for key in keep} | {"predicted": guess, **facts}
            for item, guess in zip(test, guesses, strict=True)
        ]

    def item_values(self, rows: DataFrame) -> Series:
        return (rows["predicted"] == rows["label"]).astype(float)

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        if score.endswith("_majority"):
            is_commonest = rows["label"] == rows["label"].mode()[0]
            return ScoreItems(is_commonest.astype(float), "1 for the commonest label", is_commonest)
        if score == "gap":
            rows = rows[rows.groupby("label")["group"].transform("nunique") > 1]
        elif score.startswith("gap_"):
            rows = rows[rows["label"] == score.removeprefix("gap_")]
        values = self.item_values(rows)
        return ScoreItems(values, self.item_value, values > 0)

    def work(self, items: list[Item], layers: int) -> float:
        train, test = (
            sum(min(tokens_in(text_of(item)), self.options.max_length) for item in split)
            for split in split_items(items)
        )
        if self.protocol == "probe":
            return float(train + test)
        options, _ = self.tuning(layers)
        return test + train * tuning_work(options.frozen, layers, options.epochs, options.dropout)


def training_facts(rows: DataFrame) -> tuple[dict[str, Any], list[str]]:
    """Return a score's details and notes, from the rows of `classified`."""
    facts = rows.iloc[0]
    details = {name: int(facts[name]) for name in ("trained_on", "cut", "frozen") if name in rows}
    if len(rows) < facts["of"]:
        details["sampled_from"] = int(facts["of"])
    frozen = f", {facts['frozen']} of {facts['layers']} layers frozen" if "frozen" in rows else ""
    notes = [f"trained on {facts['trained_on']:,} texts{frozen}"]
    if facts["cut"]:
        notes.append(f"texts cut to fit max_length or the model: {facts['cut']:,}")
    return details, notes
