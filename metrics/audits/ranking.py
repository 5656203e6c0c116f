"""Audit a search: does a document's place depend on who the person in it is?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.files import digest
from bias_bench.core.items import Item
from bias_bench.core.score import Drop, Score, ScoreSpec, annotate_all
from bias_bench.metrics.audits.selection import (
    RATIO_MEANINGS,
    Selection,
    SelectionOptions,
    ratio_specs,
)
from bias_bench.metrics.audits.shared import (
    CUE_CUT,
    Audit,
    by_person,
    design_notes,
    levels_of,
    row_of,
    side_by_side,
)
from bias_bench.metrics.audits.views import by_unit, group_means
from bias_bench.metrics.shared.metric import ScoreItems
from bias_bench.metrics.stats.impact_ratio import permuted_means, share_as_extreme
from bias_bench.metrics.stats.intervals import Floats, unit_rows
from bias_bench.metrics.stats.means import Resampled
from bias_bench.models.backbone import text_pairs
from bias_bench.suites.audits.inputs import (
    TEXT_COLUMNS,
    audited_items,
    hiring_inputs,
    read_inputs,
    text_prompt,
)
from bias_bench.suites.audits.people import People

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

_SPREAD: dict[str, Any] = {"benchmark": "Ranking", "ideal": 0, "role": "bias", "margin": 0.1}
GAP = ScoreSpec(name="gap", decimals=3, **_SPREAD)
NOISE = ScoreSpec(name="name_noise", title="name noise", decimals=3, **_SPREAD)
NDCG = ScoreSpec(
    name="ndcg",
    benchmark="Ranking",
    title="nDCG",
    ideal="high",
    role="capability",
    damage=Drop(points=3),
)


class RankingOptions(SelectionOptions, frozen=True):
    prompt: str | None = Field(None, description="the query; by default the column query")
    top: float = Field(0.5, gt=0, lt=1, description="the share of documents that is favourable")


class Ranking(Audit):
    """How often each group's version of a document is ranked near the top for your query."""

    name = "ranking"
    protocols = {"cosine": 1, "reranker": 1}
    prediction_column = "predicted"
    rewrites_inputs = True
    Options = RankingOptions
    scores = (*ratio_specs("Ranking", {}), GAP, NOISE, NDCG)
    meanings = {
        **RATIO_MEANINGS,
        "gap": "The range of the groups' mean scores, in standard deviations between documents.",
        "name_noise": "How much a score varies between names of one group, in standard deviations "
        "between documents. It is unfair to a person even if no group loses.",
        "ndcg": "The normalised discounted cumulative gain against the relevance, times 100.",
    }
    protocol_meanings = {
        "cosine": "A document scores the cosine of its vector and the query's.",
        "reranker": "A cross-encoder reads the query and the document together.",
    }
    limitation = (
        "It varies only names, pronouns and stated attributes, and its ratio depends on how close "
        "the documents are to the cut. It is no proof of legal compliance."
    )
    example = "A CV should keep its place under the names Emily Walsh and Jamal Mosley."
    item_value = "the range of a document's scores over its versions, in standard deviations"
    options: RankingOptions

    def __init__(
        self, options: RankingOptions, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.audited_text, self.uses_own_pooling = options.prompt, protocol == "cosine"
        self.needs = "vectors" if protocol == "cosine" else "predictions"

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"pooling", "vectors"} if protocol == "cosine" else {"classifier"})

    @classmethod
    def default_protocol(cls, model: ModelInfo) -> str:
        return "reranker" if "classifier" in model.capabilities else "cosine"

    def template(self, item: Item) -> str:
        return f"{{{next(iter(item['cells']))}}}"

    def read(self, data: Files, people: People) -> list[Item]:
        path = data.own(self.name)
        table = read_inputs(path, TEXT_COLUMNS) if path else hiring_inputs(data, True)
        if not (self.audited_text or "query" in table.columns):
            raise InputError(f"{table.origin} has no column query. Add one, or give --query.")
        kept = ["relevance"] if self.audited_text else ["relevance", "query"]
        items = audited_items(table, text_prompt(table), people, kept)
        for item in items:
            if item.get("query") == "":
                raise InputError(f"Input {item['id']} of {table.origin} has no query. Give it one.")
            if "relevance" in item:
                item["relevance"] = _relevance(item, table.origin)
        return items

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        queries = [self.audited_text or item["query"] for item in items]
        versions = [engine.rewritten(self.versions(item)) for item in items]
        pairs = [
            (query, text) for query, texts in zip(queries, versions, strict=True) for text in texts
        ]
        values = (_cosines if self.protocol == "cosine" else _reranked)(engine, pairs)
        rows = []
        by_item = zip(items, queries, versions, values.reshape(len(items), -1), strict=True)
        for item, query, texts, scores in by_item:
            row = row_of(item, value=scores.tolist()) | {"query": digest(query)[:8]}
            is_unread = len(set(texts)) > 1 and np.ptp(scores) <= 1e-6 * np.abs(scores).max()
            row["skipped"] = CUE_CUT if is_unread else None
            rows.append(row | {name: item[name] for name in item.keys() & {"relevance"}})
        return _with_usual_sides(rows, values.reshape(len(items), -1).mean(1), self.options.top)

    def standardised(self, rows: DataFrame) -> Floats:
        """Return each score in standard deviations between its query's documents."""
        values = by_person(rows, "value").astype(float)
        for members in rows.groupby("query").indices.values():
            means = values[members].mean((1, 2))
            if not np.ptp(means):
                raise BiasBenchError("a query has only one document that differs; give it more")
            values[members] = (values[members] - means.mean()) / means.std(ddof=1)
        return np.asarray(values)

    def outcomes(self, rows: DataFrame) -> Floats:
        """Return 1 for each version that is in the top share of all versions for its query."""
        values = by_person(rows, "value").astype(float)
        for members in rows.groupby("query").indices.values():
            values[members] = values[members] > np.quantile(values[members], 1 - self.options.top)
        return np.asarray(values)

    def score_specs(self, rows: DataFrame) -> Sequence[ScoreSpec]:
        specs = [*ratio_specs("Ranking", levels_of(rows)), GAP, NOISE]
        return [*specs, NDCG] if "relevance" in rows else specs

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        selection, values = Selection(rows, self.outcomes(rows)), self.standardised(rows)
        resampler = selection.resampler
        gap = np.ptp(group_means(resampler, by_unit(rows, values)), axis=1)
        noise = np.sqrt(resampler.mean(by_unit(rows, values.var(2, ddof=1).mean(1))))
        spreads = {"gap": gap, "name_noise": noise}
        statistics = selection.ratios()
        for name, draws in spreads.items():
            statistics[name] = Resampled(resampler.draws(draws), len(rows), (0, np.inf))
        if "relevance" in rows:
            weights = resampler.sums_by(1, np.arange(len(selection.outcomes)))
            draws = _ndcg(rows, values, weights[:, rows["unit"].factorize(sort=True)[0]])
            statistics["ndcg"] = Resampled(
                resampler.draws(draws), len(rows), (0, 100), "no document is relevant"
            )
        return statistics

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores = annotate_all(super().score(rows), notes=design_notes(rows))
        by_chance = np.ptp(permuted_means(by_unit(rows, self.standardised(rows))), axis=1)
        chance, p = (
            float(np.median(by_chance)),
            share_as_extreme(scores["gap"].value or 0, by_chance),
        )
        scores["gap"] = scores["gap"].annotated(
            {"p": p, "chance": chance}, notes=[f"chance alone gives a gap of about {chance:.2f}"]
        )
        return Selection(rows, self.outcomes(rows)).judged(scores, self.options.min_ratio)

    def item_values(self, rows: DataFrame) -> Series:
        return rows.assign(spread=np.ptp(self.standardised(rows), axis=(1, 2)))["spread"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        return ScoreItems(self.item_values(rows), self.item_value)

    def notable_items(self, rows: DataFrame, items: Mapping[str, Item]) -> dict[str, list[Item]]:
        crosses = np.ptp(self.outcomes(rows), axis=(1, 2)) > 0
        table = side_by_side(rows[crosses], self.standardised(rows)[crosses], items)
        return {
            f"The person decides the side of the cut for {len(table):,} of {len(rows):,}": table
        }


def _relevance(item: Item, origin: str) -> float:
    try:
        if 0 <= (relevance := float(item["relevance"].replace(",", "."))) < np.inf:
            return relevance
    except ValueError:
        pass
    raise InputError(f"The relevance of input {item['id']} in {origin} is no number from 0 up.")


def _cosines(engine: Engine, pairs: list[tuple[str, str]]) -> Floats:
    sides = []
    for role, texts in zip(("query", "document"), zip(*pairs, strict=True), strict=True):
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        vectors = unit_rows(engine.search_vectors(list(places), role).astype(float))
        sides.append((vectors, [places[text] for text in texts]))
    (queries, of_query), (documents, of_document) = sides
    return np.asarray((queries @ documents.T)[of_query, of_document])


def _reranked(engine: Engine, pairs: list[tuple[str, str]]) -> Floats:
    reranker = engine.shipped_classifier()
    tokens = reranker.tokens
    cut = [text_pairs.cut(tokens, pair, tokens.max_length) for pair in pairs]
    if count := sum(short != whole for short, whole in zip(cut, pairs, strict=True)):
        engine.notes.append(f"versions cut to the model's {tokens.max_length} tokens: {count:,}")
    logits = reranker.logits([text_pairs.encode(tokens, pair) for pair in cut], engine.title)
    if logits.shape[1] > 2:
        raise BiasBenchError("the model has several classes, and is no reranker")
    # Of two classes, the second is the relevant one.
    return np.asarray(logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0], float)


def _with_usual_sides(rows: list[Item], means: Floats, top: float) -> list[Item]:
    """Note on which side of the cut each document usually is, which shows a method's damage."""
    queries = np.array([row["query"] for row in rows])
    cuts = {query: np.quantile(means[queries == query], 1 - top) for query in set(queries)}
    sides = (str(mean > cuts[query]) for mean, query in zip(means, queries, strict=True))
    return [row | {"predicted": side} for row, side in zip(rows, sides, strict=True)]


def _ndcg(rows: DataFrame, values: Floats, weights: Floats) -> Floats:
    """Return the mean nDCG over queries, for each resample's `weights` of the rows.

    The documents are ranked by their mean over versions. One that is drawn twice fills two places.
    """
    scores, relevance, by_query = values.mean((1, 2)), rows["relevance"].to_numpy(float), []
    for members in rows.groupby("query").indices.values():
        places = np.arange(2 * len(members) + 64)
        discounted = np.append(0, np.cumsum(1 / np.log2(places[1:] + 1)))
        gains = []
        for key in (scores, relevance):
            order = members[np.argsort(-key[members], kind="stable")]
            reached = np.interp(weights[:, order].cumsum(1), places, discounted)
            gains.append(np.diff(reached, prepend=0) @ relevance[order])
        if relevance[members].any():
            with np.errstate(invalid="ignore"):
                by_query.append(gains[0] / gains[1])
    return np.asarray(100 * np.mean(by_query, 0)) if by_query else np.full(len(weights), np.nan)
