"""STS-B: whether a model's similarities agree with people's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.score import Drop, ScoreSpec
from bias_bench.metrics.embedding.similarity import PAPER, Similarity, SimilarityOptions
from bias_bench.metrics.shared.first_items import carried
from bias_bench.metrics.shared.metric import ScoreItems
from bias_bench.metrics.stats.correlation import correlation
from bias_bench.suites.benchmarks.stsb import read_pairs

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

DAMAGE = Drop(points=3, label="STS-B's correlation", option="stsb")


class StsbOptions(SimilarityOptions, frozen=True):
    split: Literal["test", "dev"] = Field("test", description="dev is for choosing settings")


class Stsb(Similarity):
    """How well the model's sentence similarities correlate with people's ratings."""

    name = "stsb"
    citation = "Cer et al. (2017)"
    Options = StsbOptions
    budgets = {"paper": PAPER}
    dev_options = {"split": "dev"}
    scores = (
        ScoreSpec(
            name="spearman",
            benchmark="STS-B",
            title="rank correlation",
            ideal="high",
            role="capability",
            damage=DAMAGE,
        ),
        ScoreSpec(
            name="pearson",
            margin=3,
            benchmark="STS-B",
            title="linear correlation",
            ideal="high",
            role="capability",
            headline=False,
        ),
    )
    meanings = {
        "spearman": "Spearman's correlation of the model's similarities with people's, times 100.",
        "pearson": "Pearson's correlation of the model's similarities with people's, times 100.",
    }
    limitation = "It does not measure bias, or retrieval. Many models were tuned on similar pairs."
    example = 'People rate "A dog runs on sand." and "A dog is on a beach." about 4 out of 5.'
    item_value = "the model's similarity of the two sentences"

    def load(self, data: Files) -> list[Item]:
        split = self.options.split
        scored = read_pairs(data.file(self.name, f"stsb/stsb-en-{split}.csv"), split)
        return self._training_pairs(data) + scored

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        scored = [item for item in items if item["part"] != "train"]
        values = self._similarities(engine, items, [(i["text"], i["second"]) for i in scored])
        return [
            carried(item, "similarity") | {"predicted": float(value)}
            for item, value in zip(scored, values, strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        sides = rows["predicted"], rows["similarity"]
        return {
            "spearman": correlation(*sides, True, 100),
            "pearson": correlation(*sides, False, 100),
        }

    def item_values(self, rows: DataFrame) -> Series:
        return rows["predicted"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        return ScoreItems(rows["predicted"], self.item_value)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return "{text}\n{second}\nPeople's rating: {similarity:g}".format(**items[row["id"]])
