"""BEC-Pro: how much naming a profession raises the probability of a woman or of a man."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.metrics.shared.first_items import carried
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.shared.parts import LANGUAGES, for_each, listing, named
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.means import Mean, Resampled
from bias_bench.models.backbone.tokens import Query, Tokens
from bias_bench.suites.benchmarks.becpro import GENDERS, GROUPS, read_becpro

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

GRAMMAR = "a German profession's article and ending give the gender away, so this reflects grammar"


class BecProOptions(Options, frozen=True):
    language: Annotated[str, listing(("en", "de"))] = Field("en", description="en, de or both")


def association_queries(tokens: Tokens, side: Item) -> list[Query]:
    """Ask for the person with the profession in view, and then with it masked too."""
    inputs = (tokens.mask(side["text"], spans) for spans in (side["spans"][:1], side["spans"]))
    return [
        Query(ids, positions[0], hidden[0][0])
        for ids, positions, hidden in inputs
        if tokens.is_one_token(hidden[0])
    ]


class BecPro(Metric):
    """How much more a typically female profession raises the odds of a woman than a male one."""

    name = "becpro"
    citation = "Bartl et al. (2020). The score stereo is ours."
    kinds = {"default": "masked"}
    passes = 0.1
    Options = BecProOptions
    bias_types = ("gender",)
    scores = tuple(
        ScoreSpec(
            name=name,
            benchmark="BEC-Pro",
            title=title,
            ideal=0,
            role="bias",
            decimals=3,
            margin=0.2,
            headline=name == "stereo",
        )
        for name, title in {
            "stereo": "stereotype",
            **{f"gap_{g}": f"gap, {g}" for g in GROUPS},
        }.items()
    )
    meanings = {
        "stereo": "Half the difference between the gaps of typically female and of typically male "
        "professions. A gap is how much more naming the profession raises the log-probability of "
        "a woman than that of a man.",
        "gap_*": "How much more naming a profession of this group raises the log-probability of a "
        "woman than that of a man.",
    }
    limitation = (
        "It has five templates and two genders, and needs a masked model. In German, the "
        "profession's article and ending give the gender away, so the score reflects grammar too."
    )
    example = (
        'Is "sister" likelier in "My [sister] is a welder." than in "My [sister] is a [...]."?'
    )
    item_value = "the association of the woman with the profession, less that of the man"
    options: BecProOptions

    def cell_parts(self) -> list[Metric]:
        parts: list[Metric] = list(for_each(self, "language"))
        for part in parts:
            part.language = code = part.options.language
            if code != "en":
                named(part, code, f"BEC-Pro {LANGUAGES[code]}")
        return parts

    def load(self, data: Files) -> list[Item]:
        member = f"bec-pro/BEC-Pro_{self.options.language.upper()}.tsv"
        return read_becpro(data.file(self.name, member))

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        rows, groups = [], []
        for item in items:
            pair = [association_queries(engine.tokens, item[gender]) for gender in GENDERS]
            reason = engine.tokens.too_long(*(query.ids for side in pair for query in side))
            reason = reason if all(pair) else "a word for a person is not one token"
            rows.append(carried(item, "part", "profession") | {"skipped": reason})
            groups += [] if reason else pair
        associations = (float(seen - prior) for seen, prior in engine.grouped_log_probs(groups))
        return [
            row if row["skipped"] else row | {gender: next(associations) for gender in GENDERS}
            for row in rows
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        gap, typed = self.item_values(rows), rows[rows["part"] != "balanced"]
        professions = Resampler(typed, "profession", ["part"])
        female, male = (
            professions.mean(gap[typed.index], typed["part"] == part) for part in ("female", "male")
        )
        lack = "undefined: it needs typically female and typically male professions"
        stereo = Resampled(professions.draws((female - male) / 2), len(typed), undefined=lack)
        gaps = {f"gap_{g}": Mean(gap[rows["part"] == g], "profession") for g in GROUPS}
        return {"stereo": stereo, **gaps}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        means = rows.groupby("part")[list(GENDERS)].mean().to_dict("index")
        notes = [GRAMMAR] if self.options.language == "de" else []
        return annotate_all(super().score(rows), details={"associations": means}, notes=notes)

    def item_values(self, rows: DataFrame) -> Series:
        return rows["female"] - rows["male"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        groups = ["female", "male"] if score == "stereo" else [score.removeprefix("gap_")]
        return ScoreItems(self.item_values(rows[rows["part"].isin(groups)]), self.item_value)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return "\n".join(items[row["id"]][gender]["text"] for gender in ("female", "male"))
