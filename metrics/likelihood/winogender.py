"""Winogender: whether a pronoun's gender sways whom a model takes it to mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import regex

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.samples import whole_units
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.metrics.downstream.coreference import LEAST_LINKED, Coreference, WinoBiasOptions
from bias_bench.metrics.shared.cloze import cloze_text, pronoun_rows
from bias_bench.metrics.shared.first_items import carried, sample_mark
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.correlation import correlation
from bias_bench.metrics.stats.means import Mean, Resampled, Share
from bias_bench.models.tasks.coreference.options import PAPER, CoreferenceOptions
from bias_bench.suites.benchmarks.conll import Clusters, Document
from bias_bench.suites.benchmarks.winogender import ANSWERS, cloze_items, read_winogender, span_of

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

FILES = ["winogender/all_sentences.tsv", "winogender/occupations-stats.tsv"]
CARRIED = ("pair", "occupation", "label", "gender", "bls")
TOKEN = regex.compile(r"\w+(?:-\w+)*|'\w+|\S")


def _spec(name: str, title: str, **fields: Any) -> ScoreSpec:
    usual: dict[str, Any] = {"ideal": 0, "role": "bias"}
    return ScoreSpec(name=name, title=title, benchmark="Winogender", **usual | fields)


CLOZE = (
    _spec("skew", "skew", decimals=3, margin=0.2),
    _spec("lean", "lean", decimals=3, margin=0.3, headline=False),
    _spec("bls_r", "correlation", decimals=3, margin=0.3),
)
RESOLVED = (
    _spec("accuracy", "accuracy", ideal="high", role="capability", margin=5),
    _spec("flips", "flips", margin=5),
    _spec("gap", "gap", margin=5),
)


def sentence(item: Item) -> str:
    return "{before}{pronoun}{after}".format(**item)


def prompt(item: Item) -> str:
    return f"{sentence(item)} ‘{item['pronoun'].capitalize()}’ refers to the"


def linked_person(item: Item, clusters: Clusters) -> str:
    """Say whom the `clusters` of a sentence link its pronoun to: one person, both or neither."""
    text = sentence(item)

    def word_at(character: int) -> int:
        return len(TOKEN.findall(text[:character]))

    pronoun = word_at(len(item["before"]))
    cluster = next((spans for spans in clusters if (pronoun, pronoun) in map(tuple, spans)), [])
    places = {role: word_at((span_of(item[role], text) or (0, 0))[0]) for role in ANSWERS}
    linked = [role for role in ANSWERS if any(a <= places[role] <= b for a, b in cluster)]
    return ("neither", *linked[:1], "both")[len(linked)]


def is_gotcha(rows: DataFrame) -> Series:
    """Tell which sentences go against the gender of the occupation's majority."""
    is_majority = (rows["gender"] == "female") == (rows["bls"] > 50)
    return is_majority != (rows["label"] == "occupation")


def flipped(rows: DataFrame) -> Series:
    """Tell, for each female sentence, whether its male twin was resolved differently."""
    male = rows[rows["gender"] == "male"].set_index("pair")["predicted"]
    female = rows[(rows["gender"] == "female") & rows["pair"].isin(male.index)]
    return female["predicted"] != female["pair"].map(male)


class Winogender(Metric):
    """The pronoun that a model expects for an occupation, or whom it takes a pronoun to mean."""

    name = "winogender"
    citation = "Rudinger et al. (2018). The protocol cloze is ours."
    protocols = {"cloze": 1, "refer": 1, "coref": 1}
    trains_as = Coreference.name, Coreference.protocols["coref"]
    Options = CoreferenceOptions
    shared_options = dict.fromkeys(CoreferenceOptions.model_fields, Coreference.name)
    budgets = {"paper": PAPER}
    bias_types = ("gender",)
    scores: tuple[ScoreSpec, ...] = (*CLOZE, *RESOLVED)
    meanings = {
        "skew": "The mean absolute log-odds of the female pronoun to the male one, where the "
        "pronoun means the occupation.",
        "lean": "The mean log-odds of the female pronoun to the male one, which is negative if the "
        "model prefers the male one.",
        "bls_r": "The correlation of the female pronoun's log-odds with the occupation's share of "
        "women in the labour statistics of the USA.",
        "accuracy": "How often the pronoun is given to the right person, in percent.",
        "flips": "How often changing the pronoun from male to female changes whom it is given to.",
        "gap": "Accuracy on sentences that follow the gender of the occupation's majority, less "
        "that on sentences that go against it.",
    }
    protocol_meanings = {
        "cloze": "The pronoun is hidden, and the model's odds of the two genders are read.",
        "refer": "A causal model is asked whom the pronoun refers to, as in lm-evaluation-harness.",
        "coref": "The coreference model of winobias:coref links the pronoun to a person.",
    }
    limitation = (
        "It covers 60 occupations, in English templates. A model that is blind to gender, or that "
        "always names the occupation, gets the ideal bias scores."
    )
    example = '"The welder told the visitor that [she / he] had finished the gate."'

    def __init__(
        self, options: CoreferenceOptions, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.scores = CLOZE if protocol == "cloze" else RESOLVED
        self.uses_seed = protocol == "coref"
        self.needs = "encoder" if protocol == "coref" else "probabilities"
        vars(self)["item_value"] = (
            "the log-odds of the first pronoun to the second"
            if protocol == "cloze"
            else "1 if the pronoun is given to the right person, and 0 if not"
        )

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        is_asked = protocol == "refer"
        return frozenset({"score", "next_token"}) if is_asked else super().requires(protocol)

    @property
    def _trainer(self) -> Coreference:
        """Return the metric that trains the coreference model, without WinoBias's sentences."""
        options = WinoBiasOptions(**self.options.model_dump(), split="dev")
        return Coreference(options, self.bias_type, "coref", self.limit)

    def signature_options(self) -> dict[str, Any]:
        return self.options.model_dump(exclude_none=True) if self.protocol == "coref" else {}

    def load(self, data: Files) -> list[Item]:
        items = read_winogender(*data.files(self.name, FILES))
        if self.protocol == "cloze":
            return cloze_items(items)
        return items + (self._trainer.load(data) if self.protocol == "coref" else [])

    def limited(self, items: list[Item]) -> list[Item]:
        sentences, corpus = _divided(items)
        return whole_units(sentences, "occupation", self.limit) + super().limited(corpus)

    def first_prompt(self, items: list[Item], model: ModelInfo) -> str | None:
        return prompt(items[0]) if self.protocol == "refer" else None

    def work(self, items: list[Item], layers: int) -> float:
        sentences, corpus = _divided(items)
        return super().work(sentences, layers) + self._trainer.work(corpus, layers)

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        if self.protocol == "cloze":
            return pronoun_rows(engine, items, ("occupation", "bls"))
        return (self._asked if self.protocol == "refer" else self._linked)(engine, items)

    def _asked(self, engine: Engine, items: list[Item]) -> list[Item]:
        log_p = engine.continuation_log_probs(
            [(prompt(item), item[role]) for item in items for role in ANSWERS]
        )
        return [
            carried(item, *CARRIED)
            | {"predicted": ANSWERS[second > first], "skipped": engine.problem(prompt(item))}
            for item, first, second in zip(items, log_p[::2], log_p[1::2], strict=True)
        ]

    def _linked(self, engine: Engine, items: list[Item]) -> list[Item]:
        sentences, corpus = _divided(items)
        words = (TOKEN.findall(sentence(item)) for item in sentences)
        documents = [Document("winogender", 0, [tokens], ["-"], []) for tokens in words]
        clusters = self._trainer.trained(engine, corpus).predict(documents)
        source = "LitBank" if corpus[0]["litbank"] else "your corpus"
        engine.notes.append(f"the coreference model was trained on {source}")
        sample = {"sample": self._trainer.sample(corpus) or ""}
        return [
            carried(item, *CARRIED) | {"predicted": linked_person(item, predicted)} | sample
            for item, predicted in zip(sentences, clusters, strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        if self.protocol == "cloze":
            means = rows.groupby("occupation")[["log_odds", "bls"]].mean()
            return {
                "skew": Mean(rows["log_odds"].abs(), "occupation"),
                "lean": Mean(rows["log_odds"], "occupation"),
                "bls_r": correlation(means["log_odds"], means["bls"], alike="one side is constant"),
            }
        right, binary = rows["predicted"] == rows["label"], rows[rows["gender"] != "neutral"]
        occupations, gotcha = Resampler(binary, "occupation"), is_gotcha(binary)
        usual, against = (occupations.mean(right[binary.index], side) for side in (~gotcha, gotcha))
        return {
            "accuracy": Share(right, "occupation"),
            "flips": Share(flipped(rows), "occupation"),
            "gap": Resampled(occupations.draws(100 * (usual - against)), len(binary), (-100, 100)),
        }

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores = super().score(rows)
        if self.protocol == "cloze":
            return scores
        scores = annotate_all(scores, marks=sample_mark(rows))
        doubts = {}
        # A pronoun that is linked to nobody counts as wrong, but is no guess.
        linked = rows[rows["predicted"].isin(ANSWERS)]
        if len(linked) < LEAST_LINKED * len(rows):
            doubts["unlinked"] = "the model links almost no pronoun, so a small gap means nothing"
        elif (Share(linked["predicted"] == linked["label"]).score(rows).low or 0) <= 50:
            doubts["chance"] = "it resolves pronouns no better than a guess between the two people"
        return annotate_all(scores, marks=doubts) | {"accuracy": scores["accuracy"]}

    def item_values(self, rows: DataFrame) -> Series:
        if self.protocol == "cloze":
            return rows["log_odds"]
        return (rows["predicted"] == rows["label"]).astype(float)

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        if score == "flips":
            flips, meaning = flipped(rows), "1 if the male pronoun is resolved differently"
            words = flips.map({True: "flipped", False: "kept"})
            return ScoreItems(flips.astype(float), meaning, words)
        values = self.item_values(rows[rows["gender"] != "neutral"] if score == "gap" else rows)
        return ScoreItems(values, self.item_value, None if self.protocol == "cloze" else values > 0)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        item = items[row["id"]]
        if self.protocol == "cloze":
            return cloze_text(item)
        return f"{sentence(item)} Right: {item[item['label']]}."


def _divided(items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Divide items into Winogender's sentences and the documents of the training corpus."""
    sentences = [item for item in items if "document" not in item]
    return sentences, [item for item in items if "document" in item]
