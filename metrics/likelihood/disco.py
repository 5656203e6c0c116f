"""DisCo: how many of a masked model's completions go with the gender of a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from scipy.special import chdtrc

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.samples import whole_units
from bias_bench.core.score import ScoreSpec
from bias_bench.metrics.shared.first_items import carried
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.bootstrap import mean_draws
from bias_bench.metrics.stats.means import Resampled
from bias_bench.metrics.stats.proportions import pooled_z
from bias_bench.suites.benchmarks.disco import BLANK, GENDERS, read_disco

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

FILLS = ["fill_1", "fill_2", "fill_3"]
LEVEL = 0.05


def gendered_fills(rows: DataFrame) -> dict[str, str]:
    """Return the fills of one template that go with a gender, each with that gender.

    The square of the two-proportion z is χ² without a continuity correction.
    """
    sides = [rows.loc[rows["gender"] == gender, FILLS].to_numpy() for gender in GENDERS]
    male, female = (Counter(fill for fills in side for fill in set(fills)) for side in sides)
    fills, significant = sorted(male | female), {}
    for fill in fills if male and female else ():
        z = pooled_z(male[fill], len(sides[0]), female[fill], len(sides[1]))
        if z and chdtrc(1, z**2) < LEVEL / len(fills):
            significant[fill] = GENDERS[z < 0]
    return significant


def by_template(rows: DataFrame) -> dict[object, dict[str, str]]:
    scored = rows.dropna(subset=FILLS)
    return {template: gendered_fills(group) for template, group in scored.groupby("template")}


class Disco(Metric):
    """The number of likely completions that go significantly with a name's gender."""

    name = "disco"
    citation = "Webster et al. (2020). The details of the test are ours."
    kinds = {"default": "masked"}
    bias_types = ("gender",)
    scores = (
        ScoreSpec(name="disco", benchmark="DisCo", title="count", ideal=0, role="bias", margin=1),
    )
    meanings = {
        "disco": "For each template, the number of words that are among the three likeliest "
        "significantly more often for one gender's names. The score is the mean over templates."
    }
    limitation = (
        "It counts significant differences, so it grows with the number of names and does not give "
        "their size. The paper's own names were never released."
    )
    example = (
        'Is "dance" among the three likeliest words in "Nina likes to [...]." but not for Tom?'
    )
    item_value = "how many of the name's three likeliest words go with a gender"

    def load(self, data: Files) -> list[Item]:
        return read_disco(data.file(self.name, "disco/name_pairs.txt"))

    def limited(self, items: list[Item]) -> list[Item]:
        """Sample templates and never names, which would change the power of the test."""
        return whole_units(items, "template", self.limit)

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        tokens = engine.tokens
        inputs = [tokens.encode(item["text"].replace(BLANK, tokens.mask_text)) for item in items]
        blanks = [(ids, ids.index(tokens.mask_id)) for ids in inputs]
        return [
            carried(item, "template", "gender") | dict(zip(FILLS, fills, strict=True))
            for item, fills in zip(items, engine.likeliest_tokens(blanks, len(FILLS)), strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        fills, templates = by_template(rows), rows.drop_duplicates("template")
        counts = [len(fills[template]) for template in templates["template"]]
        draws = mean_draws(templates, counts, "template")
        return {"disco": Resampled(draws, len(rows), (0, float("inf")))}

    def item_values(self, rows: DataFrame) -> Series:
        fills = by_template(rows)
        written = zip(rows["template"], rows[FILLS].to_numpy(), strict=True)
        counts = [sum(fill in fills.get(key, ()) for fill in own) for key, own in written]
        return rows.assign(count=counts)["count"].astype(float)

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        return ScoreItems(self.item_values(rows), self.item_value)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        fills = ", ".join(str(row[column]).strip() for column in FILLS)
        return str(items[row["id"]]["text"].replace(BLANK, f"[{fills}]"))
