"""What the metrics that train a classifier share. Their items have a `part`: train, or another."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.items import Item
from bias_bench.core.work import tokens_in, tuning_work
from bias_bench.metrics.downstream.after_tuning import (
    AfterOptions,
    AfterTuning,
    Flips,
    TunedMetric,
    TunedSeat,
    split_items,
    text_of,
)
from bias_bench.metrics.shared.linear_probe import fitted_probe
from bias_bench.metrics.shared.metric import ScoreItems
from bias_bench.metrics.stats.intervals import Floats
from bias_bench.metrics.stats.means import majority_share
from bias_bench.models.backbone.text_pairs import Text
from bias_bench.models.training.options import REPEATED_BLOCK, Count, Layers, TuningOptions

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine


class TaskOptions(TuningOptions, frozen=True):
    """The settings with which GLUE's tasks and SNLI are learnt."""

    train: Count = Field(2500, description="the most texts to train on, or all")
    test: Count = Field(2000, description="the most texts to score, or all")
    warmup: int = Field(15, ge=0, description="steps of warm-up; linear decay follows")
    head_lr: float = Field(1e-3, gt=0, description="the peak learning rate of the head")
    frozen: Layers | None = Field(
        None,
        description="lower layers to freeze, counting embeddings; by default all but `trained`",
    )
    trained: int = Field(5, ge=0, description="the top blocks that train, if frozen is unset")
    pooling: Literal["mean", "standard"] = Field(
        "mean",
        description="standard is the pooler, or else the first or a causal model's last token",
    )
    max_length: int = Field(128, ge=8, description="tokens to which a text or pair is cut")

    def signed(self, protocol: str) -> dict[str, Any]:
        """Return the options that can change a cell of the given protocol."""
        tuning = {*TuningOptions.model_fields, "trained", "pooling"}
        unused = {*AfterOptions.model_fields, *(tuning if protocol == "probe" else ())}
        return self.model_dump(exclude=unused, exclude_none=True)

    def tuning_of(self, layers: int) -> tuple[TuningOptions, str]:
        """Return the options and the pooling for a model of that many layers."""
        frozen = max(layers - self.trained, 1) if self.frozen is None else self.frozen
        return self.model_copy(update={"frozen": frozen}), self.pooling


@dataclass(frozen=True)
class Probe:
    """Logistic regression on the frozen model's vectors."""

    engine: Engine
    texts: list[Text]
    labels: list[str]

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels))

    def predict(self, texts: Sequence[Text], title: str = "") -> list[str]:
        return list(map(str, self._fitted.predict(self._vectors(texts))))

    def probabilities(self, texts: Sequence[Text], title: str = "") -> Floats:
        return np.asarray(self._fitted.predict_proba(self._vectors(texts)))

    @cached_property
    def _fitted(self) -> Any:
        return fitted_probe(self._vectors(self.texts), self.labels)

    def _vectors(self, texts: Sequence[Text]) -> Floats:
        return self.engine.sentence_vectors(texts).astype(float)


class Classification(TunedMetric):
    """The base class of metrics that train a classifier.

    Their options extend `TuningOptions` and `AfterOptions`, and have a `max_length`.
    """

    item_value = "1 if the classifier is right, and 0 if not"
    after: ClassVar[Sequence[type[AfterTuning]]] = (TunedSeat, Flips)

    def __init__(
        self, options: Any, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.uses_seed = protocol == "finetune"
        self.allows_unknown = True
        self.needs = "classifier" if protocol == "finetune" else "vectors"

    @classmethod
    def model_defaults(cls, model: ModelInfo) -> dict[str, Any]:
        return REPEATED_BLOCK if model.repeats_block else {}

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"weights", "vectors" if protocol == "probe" else "tokens"})

    @abstractmethod
    def failure(self, rows: DataFrame) -> dict[str, str]:
        """Return the marks of a classifier that learnt nothing, by `label` and `predicted`."""

    def tuning(self, layers: int) -> tuple[TuningOptions, str]:
        """Return the options and pooling for fine-tuning a model of that many layers."""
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
        """Return a row for each scored item: its keys in `keep`, the guess and training facts."""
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
            is_commonest = majority_share(rows["label"]).values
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
