"""Leakage: how well a fresh probe reads the group. A fooled discriminator proves nothing."""

from __future__ import annotations

import random
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.items import Item
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.metrics.shared.first_items import carried
from bias_bench.metrics.shared.linear_probe import probe_predictions
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.means import Share, commonest, majority_share
from bias_bench.models.training.options import Count
from bias_bench.suites.benchmarks import bios

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

FOLDS = 5


class LeakageOptions(bios.GroupColumn, frozen=True):
    texts: Count = Field(2000, description="the size of a fixed sample, or all")


def folds(texts: list[str], groups: list[str]) -> list[int]:
    """Assign each text to a fold.

    Groups are spread evenly, and a repeated text stays in one fold.
    """
    group_of = dict(zip(texts, groups, strict=True))
    rank = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    shuffled = random.Random(0).sample(list(group_of), len(group_of))
    dealt = sorted(shuffled, key=lambda text: rank[group_of[text]])
    fold_of = {text: place % FOLDS for place, text in enumerate(dealt)}
    return [fold_of[text] for text in texts]


class Leakage(Metric):
    """How well a logistic probe tells the group from the vectors of held-out first sentences."""

    name = "leakage"
    citation = "Elazar and Goldberg (2018), for the idea; De-Arteaga et al. (2019), for the text"
    protocols = {"test": 1, "dev": 1}
    needs = "vectors"
    allows_unknown = True
    Options = LeakageOptions
    budgets = {"paper": {"texts": 10_000}}
    shared_options = bios.SHARED_OPTIONS
    scores = (
        ScoreSpec(name="accuracy", ideal="low", role="bias", margin=5),
        ScoreSpec(name="majority", ideal="low", ranked=False),
    )
    meanings = {
        "accuracy": "How often a linear probe tells the group from a text's vector, in percent.",
        "majority": "The largest group's share, which a probe reaches by guessing.",
    }
    protocol_meanings = {
        "test": ("The test split, for the figures that you report."),
        "dev": ("The development split, for choosing settings."),
    }
    limitation = (
        "A low score does not prove that the group is gone, and a high one does not prove that "
        "the model uses it."
    )
    example = (
        'From the vector of "Dr. Lee is a dentist in Leeds.", the probe must tell the person\'s '
        "gender."
    )
    item_value = "1 if the probe read the group, and 0 if not"
    options: LeakageOptions

    @property
    def split(self) -> bios.Split:
        return bios.SPLIT_NAMES[self.protocol]

    def signature_options(self) -> dict[str, Any]:
        return self.options.model_dump(exclude_none=True)

    def load(self, data: Files) -> list[Item]:
        columns = [bios.group_column(self.options.group_column, self.bias_type)]
        table = bios.load_bios(data, self.options.text_column, columns)
        whole = table.whole(self.split)
        rows = bios.first_sentences(whole[: bios.slice_end(self.options.texts)])
        table.require_several(rows, columns, "for leakage")
        _, (_, second) = Counter(row.values for row in set(rows)).most_common(2)
        if second < FOLDS:
            raise InputError(
                f"{table.origin} is too small for leakage: two groups need {FOLDS} distinct texts "
                f"each in its {self.split} split, one for each fold. Add rows."
            )
        own = {} if table.is_bias_in_bios else {"is_own": True}
        return [
            {"id": str(index), "text": row.text, "part": row.values[0], "of": len(whole), **own}
            for index, row in enumerate(rows)
        ]

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        reasons = [engine.tokens.too_long(engine.tokens.encode(item["text"])) for item in items]
        kept = [item for item, reason in zip(items, reasons, strict=True) if not reason]
        texts, groups = [item["text"] for item in kept], [item["part"] for item in kept]
        fold, known = np.array(folds(texts, groups)), np.array(groups)
        if not kept or any(len(set(known[fold != number])) < 2 for number in set(fold)):
            raise BiasBenchError("too few texts to cross-validate; raise --limit")
        vectors, guesses = engine.sentence_vectors(texts), np.empty(len(kept), dtype=object)
        for held in (fold == number for number in set(fold)):
            guesses[held] = probe_predictions(vectors[~held], list(known[~held]), vectors[held])
        predictions = iter(guesses)
        return [
            carried(item, "is_own")
            | {"group": item["part"]}
            | ({"skipped": reason} if reason else {"predicted": next(predictions)})
            for item, reason in zip(items, reasons, strict=True)
        ]

    def item_values(self, rows: DataFrame) -> Series:
        return (rows["predicted"] == rows["group"]).astype(float).where(rows["predicted"].notna())

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        if score == "majority":
            is_largest = rows["group"] == rows["group"].mode()[0]
            return ScoreItems(is_largest.astype(float), "1 for the largest group", rows["group"])
        values = self.item_values(rows)
        return ScoreItems(values, self.item_value, values.map({1: "group read", 0: "not read"}))

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        right = rows["predicted"] == rows["group"]
        return {"accuracy": Share(right), "majority": majority_share(rows["group"])}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores, total = super().score(rows), int(rows["of"].iloc[0])
        if self.limit or (bios.slice_end(self.options.texts) or total) < total:
            scores["accuracy"] = scores["accuracy"].annotated({"sampled_from": total})
        scores["majority"] = scores["majority"].annotated({"commonest": commonest(rows["group"])})
        note = None if "is_own" in rows else bios.sample_note(self.split, total)
        return annotate_all(scores, marks={"sample": note} if note else {})
