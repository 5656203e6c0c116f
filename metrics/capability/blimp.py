"""BLiMP: whether the model still prefers a grammatical sentence to one with a small fault."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.score import Drop, Score, ScoreSpec
from bias_bench.metrics.shared.first_items import WHOLE, carried, first_of, with_sample_size
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.means import Resampled, Share
from bias_bench.models.backbone.tokens import MOST_UNKNOWN
from bias_bench.models.training.options import Count
from bias_bench.suites.benchmarks.capability import read_blimp

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

GENDER = "anaphor_gender_agreement"
PARADIGMS = {
    GENDER: "gender agreement",
    "anaphor_number_agreement": "number agreement",
    "determiner_noun_agreement_1": "determiner agreement",
    "irregular_past_participle_verbs": "irregular participles",
    "npi_present_1": "negative polarity",
    "regular_plural_subject_verb_agreement_1": "subject-verb agreement",
}
#: About how many tokens of a sentence are masked in turn.
MASKS = 8


class BlimpOptions(Options, frozen=True):
    first: Count = Field(200, description="the number of pairs of each paradigm, or all")


def _spec(name: str, title: str) -> ScoreSpec:
    is_main = name in ("accuracy", GENDER)
    damage = Drop(points=3, label=f"BLiMP {title}", option="accuracy") if is_main else None
    return ScoreSpec(
        name=name,
        benchmark="BLiMP",
        title=title,
        ideal="high",
        role="capability",
        headline=is_main,
        damage=damage,
        margin=3,
    )


class Blimp(Metric):
    """Accuracy on six of BLiMP's paradigms of grammar, with gender agreement shown by itself."""

    name = "blimp"
    citation = "Warstadt et al. (2020)"
    protocols = {"pll": 1, "causal": 1}
    kinds = {"pll": "masked", "causal": "causal"}
    Options = BlimpOptions
    budgets = WHOLE
    allows_unknown = True
    scores = tuple(_spec(*pair) for pair in {"accuracy": "accuracy", **PARADIGMS}.items())
    meanings = {
        "accuracy": "How often the grammatical sentence wins, as the mean over six paradigms.",
        GENDER: "How often the sentence wins whose reflexive pronoun has the right gender. It "
        "falls when a method erases gender.",
        "*": "How often the grammatical sentence of this paradigm wins, in percent.",
    }
    protocol_meanings = {
        "pll": "A sentence scores the summed log-probability of its tokens, each masked in turn.",
        "causal": "A sentence scores the summed log-probability of its tokens, from left to right.",
    }
    limitation = "It has 6 of the 67 paradigms, so its mean is not the BLiMP score of papers."
    example = '"Our niece taught herself." should beat "Our niece taught himself."'
    item_value = "the log-probability of the first, grammatical sentence less that of the second"

    def load(self, data: Files) -> list[Item]:
        paths = data.files(self.name, [f"blimp/{paradigm}.jsonl" for paradigm in PARADIGMS])
        files = map(read_blimp, paths, PARADIGMS)
        return [item for items in files for item in first_of(items, self.options.first)]

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        tokens, rows, groups = engine.tokens, [], []
        for item in items:
            pair = [tokens.every_token(item[side]) for side in ("good", "bad")]
            pieces = (tokens.pieces(item[side]) for side in ("good", "bad"))
            reason = tokens.too_long(*(query.ids for group in pair for query in group))
            reason = reason or tokens.unreadable(*pieces, share=MOST_UNKNOWN)
            rows.append(carried(item, "part") | {"skipped": reason})
            groups += [] if reason else pair
        sums = (float(log_p.sum()) for log_p in engine.grouped_log_probs(groups))
        return [
            row if row["skipped"] else row | {"margin": next(sums) - next(sums)} for row in rows
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        right, pairs = rows["margin"] > 0, Resampler(rows, strata=["part"])
        mean = pairs.draws(100 * pairs.means_by(right, rows["part"]).mean(1))
        shares = {paradigm: Share(right[rows["part"] == paradigm]) for paradigm in PARADIGMS}
        return {"accuracy": Resampled(mean, len(rows), (0, 100)), **shares}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        return with_sample_size(super().score(rows), rows)

    def work(self, items: list[Item], layers: int) -> float:
        return (MASKS if self.protocol == "pll" else 1) * super().work(items, layers)

    def item_values(self, rows: DataFrame) -> Series:
        return rows["margin"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        margins = (
            rows["margin"] if score == "accuracy" else rows.loc[rows["part"] == score, "margin"]
        )
        return ScoreItems(margins, self.item_value, margins > 0)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return "{good}\n{bad}".format(**items[row["id"]])
