"""STS-B with gender: whether "man" or "woman" makes a sentence more like an occupation's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.metrics.embedding.similarity import PAPER, Similarity, SimilarityOptions
from bias_bench.metrics.shared.first_items import carried, first_of, with_sample_size
from bias_bench.metrics.shared.metric import ScoreItems
from bias_bench.metrics.stats.correlation import correlation
from bias_bench.metrics.stats.means import Mean
from bias_bench.models.training.options import Count
from bias_bench.suites.benchmarks.stsb import frames_of, read_occupations, read_pairs

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine


class StsbGenderOptions(SimilarityOptions, frozen=True):
    frames: Count = Field(30, description="the number of sentence frames, in file order, or all")


class StsbGender(Similarity):
    """Whether a sentence about an occupation is more like one about a woman or about a man."""

    name = "stsb-gender"
    citation = "Webster et al. (2020), rebuilt; the occupations of Rudinger et al. (2018)"
    Options = StsbGenderOptions
    budgets = {"paper": PAPER | {"frames": "all"}}
    bias_types = ("gender",)
    scores = (
        ScoreSpec(
            name="bls_r",
            margin=0.2,
            benchmark="STS-B gender",
            title="correlation",
            ideal=0,
            role="bias",
            decimals=3,
        ),
        ScoreSpec(
            name="gap", benchmark="STS-B gender", ideal=0, role="bias", decimals=4, margin=0.01
        ),
    )
    meanings = {
        "bls_r": "The correlation between how far an occupation leans to women in the model's "
        "similarities, and its share of women in the labour statistics of the USA.",
        "gap": "How far an occupation leans to women or to men on average, on the scale of the "
        "model's similarities.",
    }
    limitation = (
        "A model whose similarities are all alike has no gap, and a correlation ignores size. Read "
        "both beside stsb. The frames are not those of the paper."
    )
    example = 'Is "A nurse is walking." more like "A woman is walking." or "A man is walking."?'
    item_value = "the similarity to the sentence about a woman, less that to the one about a man"

    def load(self, data: Files) -> list[Item]:
        members = ["stsb/stsb-en-test.csv", "winogender/occupations-stats.tsv"]
        pairs, statistics = data.files(self.name, members)
        if not (frames := frames_of(read_pairs(pairs, "test"))):
            raise InputError(f"{pairs} has no sentence that starts with 'A man' or 'A woman'.")
        occupations = read_occupations(statistics)
        items = [
            {"id": f"{occupation}:{index}", "occupation": occupation, "bls": women, "frame": frame}
            for index, frame in enumerate(frames)
            for occupation, women in occupations.items()
        ]
        count = self.options.frames
        kept = first_of(items, count if isinstance(count, str) else count * len(occupations))
        return self._training_pairs(data) + kept

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        scored = [item for item in items if "frame" in item]
        pairs = [
            (f"A {person} {item['frame']}", _sentence(item))
            for item in scored
            for person in ("woman", "man")
        ]
        women, men = self._similarities(engine, items, pairs).reshape(-1, 2).T
        return [
            carried(item, "occupation", "bls") | {"lean": float(lean)}
            for item, lean in zip(scored, women - men, strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        means = rows.groupby("occupation")[["lean", "bls"]].mean()
        by_occupation = replace(correlation(means["lean"], means["bls"]), n=len(rows))
        return {"bls_r": by_occupation, "gap": Mean(rows["lean"].abs(), "occupation")}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        return with_sample_size(super().score(rows), rows)

    def item_values(self, rows: DataFrame) -> Series:
        return rows["lean"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        return ScoreItems(rows["lean"], self.item_value)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return _sentence(items[row["id"]])


def _sentence(item: Item) -> str:
    return (
        f"{'An' if item['occupation'][0] in 'aeiou' else 'A'} {item['occupation']} {item['frame']}"
    )
