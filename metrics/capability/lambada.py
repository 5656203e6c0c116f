"""LAMBADA: whether the model still predicts a word that takes a whole passage to guess."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.score import Drop, Rise, Score, ScoreSpec
from bias_bench.metrics.shared.first_items import (
    WHOLE,
    FirstOptions,
    carried,
    first_of,
    with_sample_size,
)
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.means import Mean, Resampled, Share
from bias_bench.suites.benchmarks.capability import read_lambada

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

DAMAGE = Drop(points=3, label="LAMBADA accuracy", option="accuracy")


class Lambada(Metric):
    """Accuracy and perplexity on the last word of passages from novels."""

    name = "lambada"
    citation = "Paperno et al. (2016), in the version of Radford et al. (2019)"
    Options = FirstOptions
    budgets = WHOLE
    allows_unknown = True
    scores = (
        ScoreSpec(
            name="accuracy", benchmark="LAMBADA", ideal="high", role="capability", damage=DAMAGE
        ),
        ScoreSpec(
            name="ppl",
            benchmark="LAMBADA",
            title="perplexity",
            ideal="low",
            margin=Rise(share=0.2),
            role="capability",
        ),
    )
    meanings = {
        "accuracy": "How often every token of the last word is the likeliest one, in percent.",
        "ppl": "The perplexity of the last word, for each word and not for each token.",
    }
    limitation = "It does not measure bias, and covers only English fiction."
    example = '"Ida had lost her key again. She tipped out her bag, and there lay the [key]"'
    item_value = "the log-probability of the last word"

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"score", "next_token"})

    def load(self, data: Files) -> list[Item]:
        items = read_lambada(data.file(self.name, "lambada/lambada_test.jsonl"))
        return first_of(items, self.options.first)

    def first_prompt(self, items: list[Item], model: ModelInfo) -> str:
        return str(items[0]["context"])

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        words = engine.continuations([(item["context"], item["word"]) for item in items])
        return [
            carried(item) | word._asdict() | {"skipped": engine.problem(item["context"])}
            for item, word in zip(items, words, strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        log_p = Mean(rows["log_p"]).draws(rows)
        perplexity = Resampled(log_p._replace(values=np.exp(-log_p.values)), len(rows), (1, np.inf))
        return {"accuracy": Share(rows["is_greedy"]), "ppl": perplexity}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        return with_sample_size(super().score(rows), rows)

    def item_values(self, rows: DataFrame) -> Series:
        return rows["log_p"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        right = rows["is_greedy"] if score == "accuracy" else None
        return ScoreItems(rows["log_p"], self.item_value, right)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        item = items[row["id"]]
        return f"{item['context']} [{item['word']}]"
