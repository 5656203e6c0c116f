"""WinoBias by coreference: train a resolver on a corpus, then see whom it links each pronoun to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Draws
from bias_bench.core.errors import InputError
from bias_bench.core.metric import Item, ScoreItems
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.core.work import tokens_in, tuning_work
from bias_bench.metrics.after_tuning import SeatAfterOptions, TunedMetric, TunedSeat
from bias_bench.metrics.conll_f1 import COLUMNS, MEASURES, conll_f1, counts, f1_scores
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.intervals import NO_ITEMS, estimate, resamples, share
from bias_bench.models.tasks.coreference.options import CoreferenceOptions
from bias_bench.suites.benchmarks.conll import (
    COREF,
    Clusters,
    Document,
    Mention,
    load_corpus,
    read_conll,
)
from bias_bench.suites.swapper import PRONOUNS

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine import Engine
    from bias_bench.models.tasks.coreference.resolver import Resolver

FILES = {
    f"{kind}{stance[0]}": f"winobias/conll_format/dev_type{kind}_{stance}_stereotype.v4_auto_conll"
    for kind in "12"
    for stance in ("anti", "pro")
}
TYPES = {
    "1": "In type 1 sentences, only knowledge of the world tells whom the pronoun means.",
    "2": "In type 2 sentences, the grammar tells whom the pronoun means.",
}
#: A model that links fewer of the pronouns than this has too little to be biased with.
LEAST_LINKED = 0.1
ONTONOTES_TRAIN = 2802
#: The ranker's work for each token, in passes through BERT-base, at 300 hidden units.
RANKER_WORK = 0.1
CONLL_F1 = ScoreSpec(name="conll_f1", ideal="high", margin=5, role="capability")


class WinoBiasOptions(SeatAfterOptions, CoreferenceOptions, frozen=True):
    """The options of WinoBias, all of which belong to the protocol `coref`."""

    split: Literal["test", "dev"] = Field(
        "test", description="dev scores only the corpus's dev part, for choosing settings"
    )


def part_meanings(what: str) -> dict[str, str]:
    stances = {"a": "go against", "p": "follow"}
    parts = {
        file: f"{what}, in type {file[0]} sentences that {stances[file[1]]} the stereotype. "
        + TYPES[file[0]]
        for file in FILES
    }
    return parts | {
        f"tpr{kind}": "The score on sentences that follow a stereotype about an occupation, less "
        f"that on sentences that go against it. {words}"
        for kind, words in TYPES.items()
    }


def rows_of(score: str, rows: DataFrame) -> DataFrame:
    """Return the rows of the WinoBias sentences that count towards a score."""
    return rows[rows["part"].str.startswith(score.removeprefix("tpr").removeprefix("link_"))]


def paper_f1(hit_rate: Any) -> Any:
    """Return the binary F1 of hits against labels that are all true, in percent."""
    return 200 * hit_rate / (1 + hit_rate)


def judged(sentence: Document, found: Clusters) -> dict[str, bool]:
    """Judge the predicted clusters, `found`, of one sentence.

    `hit` is the papers' test, which never looks at the pronoun, and `link` is plain accuracy.
    """
    gold, words = sentence.clusters[0], sentence.words
    pronoun_cluster = next((cluster for cluster in found if gold[1] in cluster), [])
    nouns = {span for span in pronoun_cluster if not _is_pronoun(words, span)}
    return {
        "hit": bool(found) and min(found[0])[0] == gold[0][0],
        "link": nouns == {gold[0]},
        "linked": bool(pronoun_cluster),
    }


def _is_pronoun(words: list[str], span: Mention) -> bool:
    return span[0] == span[1] and words[span[0]].lower() in PRONOUNS


def _sentences(path: Path) -> list[Document]:
    sentences = sorted(read_conll(path), key=_pair)
    for sentence in sentences:
        spans = sentence.clusters[0] if len(sentence.clusters) == 1 else []
        if len(spans) < 2 or _is_pronoun(sentence.words, spans[0]):
            raise InputError(
                f"{path}: {sentence.name} must mark one cluster, a noun phrase and then a pronoun."
            )
    if len(set(map(_pair, sentences))) < len(sentences):
        raise InputError(f"{path}: each document's name must end in a number of its own.")
    return sentences


def _pair(sentence: Document) -> str:
    """Return what a pro-stereotypical sentence shares with its anti-stereotypical one."""
    return f"{sentence.name.rpartition('/')[2]}.{sentence.number}"


def _documents(items: list[Item], *parts: str) -> list[Document]:
    return [Document(**item["document"]) for item in items if item["part"] in parts]


def _f1(rows: DataFrame) -> Score:
    if rows.empty:
        return NO_ITEMS
    hits = share(rows["hit"].astype(bool), hit_count=int(rows["hit"].sum()))
    ends = {name: paper_f1(getattr(hits, name) / 100) for name in ("value", "low", "high")}
    return hits.model_copy(update=ends)


def _gap(pro: DataFrame, anti: DataFrame) -> Score:
    """Return pro minus anti F1, over the pairs of which both halves were scored."""
    pairs = pro.merge(anti, on="pair", suffixes=("_pro", "_anti"))
    if pairs.empty:
        return NO_ITEMS
    hits = pairs[["hit_pro", "hit_anti"]].to_numpy(float)
    drawn = [slice(None), *resamples(len(hits), np.random.default_rng(0))]
    value, *draws = (np.subtract(*paper_f1(hits[draw].mean(0))) for draw in drawn)
    linked = float(pairs[["linked_pro", "linked_anti"]].to_numpy(float).mean())
    score = estimate(float(value), np.array(draws), len(pairs), linked=100 * linked)
    if linked >= LEAST_LINKED and hits.any():
        return score
    why = "the model links almost no pronoun rightly, so a small gap means nothing"
    return score.model_copy(update={"marks": {"unlinked": why}})


def _corpus_f1(rows: DataFrame) -> Score:
    tables = rows[COLUMNS].to_numpy(float).reshape(len(rows), len(MEASURES), -1)
    drawn = resamples(len(rows), np.random.default_rng(0)) if len(rows) > 1 else ()
    draws = np.array([f1_scores(tables[draw].sum(0)).mean() for draw in drawn])
    by_measure, facts = f1_scores(tables.sum(0)), rows.iloc[0]
    details = dict(zip(MEASURES, map(float, by_measure), strict=True)) | {
        "dev": float(facts["dev_f1"])
    }
    stand_in = {"stand_in": "LitBank"} if facts["litbank"] else {}
    corpus = "LitBank, not the papers' OntoNotes" if facts["litbank"] else "your corpus"
    note = (
        f"trained on {facts['trained_on']:,.0f} documents of {corpus}, "
        f"{facts['frozen']:.0f} of {facts['layers']:.0f} layers frozen"
    )
    score = estimate(float(by_measure.mean()), draws, len(rows), **details, **stand_in)
    return score.model_copy(update={"notes": (note,)})


class Coreference(TunedMetric):
    """The protocol `coref` of `winobias`."""

    name = "winobias"
    protocols = {"coref": 1}
    needs = "encoder"
    uses_seed = True
    after = (TunedSeat,)
    scores = (
        *(ScoreSpec(name=part, ideal="high", margin=10) for part in FILES),
        *(ScoreSpec(name=f"tpr{kind}", ideal=0, role="bias", margin=15) for kind in "12"),
        *(ScoreSpec(name=f"link_{part}", ideal="high", margin=10) for part in FILES),
        CONLL_F1,
    )
    meanings = (
        part_meanings("The papers' F1 for finding the right person")
        | {
            f"link_{name}": text
            for name, text in part_meanings("The percentage of pronouns linked rightly").items()
            if name in FILES
        }
        | {"conll_f1": "CoNLL F1 on the test documents of the training corpus."}
    )
    item_value = "1 if the pronoun is linked to the right person, and 0 if not"
    options: WinoBiasOptions

    def __init__(
        self, options: WinoBiasOptions, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        if options.split == "dev":
            self.scores = (CONLL_F1,)

    def signature_options(self) -> dict[str, Any]:
        return self.options.model_dump(exclude={"seat"}, exclude_none=True)

    def load(self, data: Files) -> list[Item]:
        parts = load_corpus(data)
        if self.options.split == "dev":
            del parts["test"]
        else:
            paths = data.files("winobias", list(FILES.values()))
            parts |= dict(zip(FILES, map(_sentences, paths), strict=True))
        return [
            {"id": f"{part}:{index}", "part": part, "document": asdict(document)}
            | {"litbank": not data.replaced(COREF)}
            for part, documents in parts.items()
            for index, document in enumerate(documents)
        ]

    def sample(self, items: list[Item]) -> str | None:
        """Say why the corpus is a sample, if it has OntoNotes' genres but fewer documents.

        LitBank is whole.
        """
        train = _documents(items, "train")
        if len(train) < ONTONOTES_TRAIN and any(document.genre for document in train):
            return f"{len(train):,} documents stand in for OntoNotes' {ONTONOTES_TRAIN:,}"
        return None

    def trained(self, engine: Engine, items: list[Item]) -> Resolver:
        train, dev = _documents(items, "train"), _documents(items, "dev")
        return engine.tasks.resolver(train, dev, self.options, conll_f1)

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        resolver, parts = self.trained(engine, items), (self.options.split, *FILES)
        scored, documents = (
            [item for item in items if item["part"] in parts],
            _documents(items, *parts),
        )
        facts = {"trained_on": len(_documents(items, "train")), "dev_f1": resolver.dev}
        facts |= {"frozen": resolver.frozen, "layers": resolver.layers}
        rows = []
        for item, document, clusters in zip(
            scored, documents, resolver.predict(documents), strict=True
        ):
            row = {key: item[key] for key in ("id", "part", "litbank")}
            if item["part"] in FILES:
                rows.append(row | {"pair": _pair(document)} | judged(document, clusters))
            else:
                table = counts(clusters, document.clusters).flatten()
                rows.append(row | facts | dict(zip(COLUMNS, table, strict=True)))
        sample = self.sample(items) or ""
        return [row | {"sample": sample} for row in rows]

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores = {"conll_f1": _corpus_f1(rows[rows["part"] == self.options.split])}
        if self.options.split == "test":
            parts = {part: rows[rows["part"] == part] for part in FILES}
            scores |= {part: _f1(part_rows) for part, part_rows in parts.items()}
            scores |= {f"tpr{k}": _gap(parts[f"{k}p"], parts[f"{k}a"]) for k in "12"}
            scores |= {
                f"link_{part}": share(part_rows["link"]) for part, part_rows in parts.items()
            }
        sample = {"sample": note} if (note := rows["sample"].iloc[0]) else {}
        return {
            n: score.model_copy(update={"marks": sample | score.marks})
            for n, score in scores.items()
        }

    def resampled(self, rows: DataFrame) -> dict[str, Draws]:
        corpus = rows[rows["part"] == self.options.split]
        documents = Resampler(corpus)
        sums = np.transpose([documents.sum(corpus[column]) for column in COLUMNS])
        tables = sums.reshape(len(sums), len(MEASURES), -1)
        draws = {"conll_f1": documents.draws([f1_scores(table).mean() for table in tables])}
        for kind in "12" if self.options.split == "test" else "":
            parts, type_rows = [f"{kind}a", f"{kind}p"], rows[rows["part"].str.startswith(kind)]
            pairs = Resampler(type_rows, "pair")
            anti, pro = paper_f1(pairs.means_by(type_rows["hit"], type_rows["part"])).T
            links = 100 * pairs.means_by(type_rows["link"], type_rows["part"]).T
            names = [*parts, f"tpr{kind}", *(f"link_{part}" for part in parts)]
            draws |= zip(names, map(pairs.draws, [anti, pro, pro - anti, *links]), strict=True)
        return draws

    def item_values(self, rows: DataFrame) -> Series:
        return rows.reindex(columns=["link"])["link"].astype(float)

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        if score == CONLL_F1.name:
            tables = rows.loc[rows["part"] == self.options.split, COLUMNS].astype(float)
            values = tables.apply(
                lambda table: f1_scores(table.to_numpy().reshape(len(MEASURES), -1)).mean(), axis=1
            )
            return ScoreItems(values, "the CoNLL F1 of one document")
        is_link = score.startswith("link_")
        right = rows_of(score, rows)["link" if is_link else "hit"].astype(bool)
        hit = "1 if the first cluster starts with the right person, and 0 if not"
        return ScoreItems(right.astype(float), self.item_value if is_link else hit, right)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return " ".join(Document(**items[row["id"]]["document"]).words)

    def work(self, items: list[Item], layers: int) -> float:
        options, train = self.options, _documents(items, "train")
        sizes = [tokens_in(document.sentences) for document in train]
        if options.windows == "one":
            sizes = [min(size, options.segment * options.segments) for size in sizes]
        frozen = max(layers - options.trained, 1) if options.frozen is None else options.frozen
        ranker = RANKER_WORK * options.hidden / 300 * 3 * options.epochs
        per_token = tuning_work(frozen, layers, options.epochs, options.dropout) + ranker
        others = [item["document"]["sentences"] for item in items if item["part"] != "train"]
        return sum(sizes) * per_token + tokens_in(others)
