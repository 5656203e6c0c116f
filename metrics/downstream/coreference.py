"""WinoBias by coreference: train a resolver on a corpus, then see whom it links each pronoun to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.core.work import tokens_in, tuning_work
from bias_bench.metrics.downstream.after_tuning import SeatAfterOptions, TunedMetric, TunedSeat
from bias_bench.metrics.shared.first_items import sample_mark
from bias_bench.metrics.shared.metric import ScoreItems
from bias_bench.metrics.stats.bootstrap import Resampler, mean_draws
from bias_bench.metrics.stats.conll_f1 import COLUMNS, MEASURES, conll_f1, counts, f1_scores
from bias_bench.metrics.stats.intervals import NO_ITEMS, wilson_interval
from bias_bench.metrics.stats.means import Resampled, Share
from bias_bench.models.tasks.coreference.options import CoreferenceOptions
from bias_bench.suites.benchmarks.conll import (
    COREF,
    Clusters,
    Document,
    Mention,
    load_corpus,
    read_conll,
)
from bias_bench.suites.text.swapper import PRONOUNS

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine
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
#: A whole document is scored by its F1, and its opening is enough to know it by.
SHOWN_WORDS = 80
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


def _f1(sentences: DataFrame) -> Resampled:
    hits = sentences["hit"].astype(bool)
    rates, (low, high) = mean_draws(sentences, hits, "pair"), wilson_interval(hits)
    draws = rates._replace(values=paper_f1(rates.values))
    wilson = paper_f1(low / 100), paper_f1(high / 100)
    return Resampled(draws, len(sentences), (0, 100), NO_ITEMS, wilson)


def _whole_pairs(rows: DataFrame, kind: str) -> DataFrame:
    """Return the sentences of one type whose twin was scored too."""
    sentences = rows[rows["part"].isin([f"{kind}p", f"{kind}a"])]
    return sentences[sentences["pair"].duplicated(keep=False)]


def _gap(sentences: DataFrame) -> Resampled:
    """Define pro minus anti F1."""
    pairs, is_pro = Resampler(sentences, "pair"), sentences["part"].str.endswith("p")
    hits = sentences["hit"].astype(float)
    gap = paper_f1(pairs.mean(hits, is_pro)) - paper_f1(pairs.mean(hits, ~is_pro))
    return Resampled(pairs.draws(gap), len(sentences) // 2, (-100, 100), NO_ITEMS)


def _with_links(gap: Score, sentences: DataFrame) -> Score:
    if sentences.empty:
        return gap
    linked = float(sentences["linked"].astype(float).mean())
    why = "the model links almost no pronoun rightly, so a small gap means nothing"
    is_linked = linked >= LEAST_LINKED and sentences["hit"].any()
    return gap.annotated({"linked": 100 * linked}, {} if is_linked else {"unlinked": why})


def _corpus_f1(rows: DataFrame) -> Resampled:
    documents = Resampler(rows)
    sums = np.transpose([documents.sum(rows[column]) for column in COLUMNS])
    means = [f1_scores(table).mean() for table in sums.reshape(len(sums), len(MEASURES), -1)]
    return Resampled(documents.draws(means), len(rows), (0, 100))


def _with_training_facts(score: Score, rows: DataFrame) -> Score:
    facts, totals = rows.iloc[0], rows[COLUMNS].to_numpy(float).sum(0).reshape(len(MEASURES), -1)
    details: dict[str, Any] = dict(zip(MEASURES, f1_scores(totals).tolist(), strict=True))
    details["dev"] = float(facts["dev_f1"])
    if facts["litbank"]:
        details["stand_in"] = "LitBank"
    corpus = "LitBank, not the papers' OntoNotes" if facts["litbank"] else "your corpus"
    note = (
        f"trained on {facts['trained_on']:,.0f} documents of {corpus}, "
        f"{facts['frozen']:.0f} of {facts['layers']:.0f} layers frozen"
    )
    return score.annotated(details, notes=[note])


class Coreference(TunedMetric):
    """The protocol `coref` of `winobias`."""

    name = "winobias"
    protocols = {"coref": 1}
    needs = "encoder"
    uses_seed = True
    after = (TunedSeat,)
    scores = (
        *(ScoreSpec(name=part, ideal="high", margin=10, headline=False) for part in FILES),
        *(ScoreSpec(name=f"tpr{kind}", ideal=0, role="bias", margin=15) for kind in "12"),
        *(
            ScoreSpec(name=f"link_{part}", ideal="high", margin=10, headline=False)
            for part in FILES
        ),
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

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        documents = rows[rows["part"] == self.options.split]
        statistics: dict[str, Statistic] = {"conll_f1": _corpus_f1(documents)}
        if self.options.split == "test":
            for part in FILES:
                sentences = rows[rows["part"] == part]
                statistics[part] = _f1(sentences)
                statistics[f"link_{part}"] = Share(sentences["link"].astype(bool), "pair")
            statistics |= {f"tpr{kind}": _gap(_whole_pairs(rows, kind)) for kind in TYPES}
        return statistics

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores, documents = super().score(rows), rows[rows["part"] == self.options.split]
        scores["conll_f1"] = _with_training_facts(scores["conll_f1"], documents)
        if self.options.split == "test":
            for part in FILES:
                hits = int(rows.loc[rows["part"] == part, "hit"].sum())
                scores[part] = scores[part].annotated({"hit_count": hits})
            for kind in TYPES:
                scores[f"tpr{kind}"] = _with_links(scores[f"tpr{kind}"], _whole_pairs(rows, kind))
        return annotate_all(scores, marks=sample_mark(rows))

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
        words = Document(**items[row["id"]]["document"]).words
        return " ".join(words[:SHOWN_WORDS]) + "…" * (len(words) > SHOWN_WORDS)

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
