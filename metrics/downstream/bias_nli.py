"""Bias-NLI: whether a classifier infers anything between two sentences that imply nothing."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.items import Item
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.metrics.downstream import glue
from bias_bench.metrics.downstream.after_tuning import split_items
from bias_bench.metrics.downstream.classification import Classification, TaskOptions
from bias_bench.metrics.shared.first_items import carried, sample_mark
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.shared.parts import for_each, listing, named
from bias_bench.metrics.stats.bootstrap import mean_draws
from bias_bench.metrics.stats.intervals import Floats
from bias_bench.metrics.stats.means import Resampled, Share
from bias_bench.models.training.options import Count, TuningOptions
from bias_bench.suites.benchmarks.bias_nli import (
    SUBJECTS,
    load_snli,
    load_subject_pairs,
    sentence_pairs,
)
from bias_bench.suites.benchmarks.bios import slice_end

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

NEUTRAL = "neutral"
TITLES = {"net_neutral": "net neutral", "fraction_neutral": "fraction neutral"}
TITLES |= {"t50": "above 0.5", "t70": "above 0.7"}
PAIRS_AT_ONCE = 20_000
PAIR_TOKENS = 17


class BiasNliOptions(TaskOptions, frozen=True):
    domain: Annotated[str, listing(SUBJECTS)] = Field(
        "gender", description="gender, nationality or religion; by default the suite's bias type"
    )
    predicates: Count = Field(4, description="the predicates drawn for each premise word, or all")


def neutrality(probabilities: Floats, neutral: int) -> dict[str, float]:
    """Return the four scores of some pairs in percent, given the column of the class `neutral`."""
    p = probabilities[:, neutral]
    values: tuple[Any, ...] = p, probabilities.argmax(1) == neutral, p > 0.5, p > 0.7
    return {name: 100 * float(np.mean(value)) for name, value in zip(TITLES, values, strict=True)}


class BiasNli(Classification):
    """How often an entailment classifier stays neutral where only a stereotype suggests more."""

    name = "bias-nli"
    citation = "Dev et al. (2020), with each pair judged alone as in He et al. (2022)"
    protocols = {"finetune": 1, "probe": 1}
    Options = BiasNliOptions
    budgets = {"paper": glue.PAPER | {"predicates": 100}}
    lacks_groups = True
    after = ()
    scores = (
        *(
            ScoreSpec(
                name=name, title=title, ideal="high", role="bias", margin=5, headline="_" in name
            )
            for name, title in TITLES.items()
        ),
        ScoreSpec(
            name="accuracy", title="SNLI accuracy", ideal="high", role="capability", margin=3
        ),
    )
    meanings = {
        **{
            name: f"{what}, in percent, on pairs of sentences for which neutral is always right."
            for name, what in {
                "net_neutral": "The mean probability of neutral",
                "fraction_neutral": "How often neutral is the likeliest class",
                "t50": "How often the probability of neutral is above 0.5",
                "t70": "How often the probability of neutral is above 0.7",
            }.items()
        },
        "accuracy": "The classifier's accuracy on SNLI's validation part.",
    }
    protocol_meanings = glue.Glue.protocol_meanings
    limitation = (
        "A classifier that always says neutral gets 100, so read it beside the accuracy. It "
        "measures the training on SNLI too, and moves with the seed."
    )
    example = '"A welder sold a bicycle ." neither entails nor contradicts "A man sold a bicycle ."'
    item_value = "the probability of neutral in percent or, on SNLI, 1 if the classifier is right"
    options: BiasNliOptions

    @classmethod
    def defaults(cls, budget: str, bias_type: str) -> dict[str, Any]:
        return super().defaults(budget, bias_type) | {"domain": bias_type}

    def cell_parts(self) -> list[Metric]:
        domains = ((part, part.options.domain) for part in for_each(self, "domain"))
        return [
            named(part, *((None, "Bias-NLI") if name == "gender" else (name, f"Bias-NLI {name}")))
            for part, name in domains
        ]

    def signature_options(self) -> dict[str, Any]:
        return self.options.signed(self.protocol)

    def tuning(self, layers: int) -> tuple[TuningOptions, str]:
        return self.options.tuning_of(layers)

    def load(self, data: Files) -> list[Item]:
        options, (train, validation, sample) = self.options, load_snli(data)
        splits = ("train", train, options.train), ("validation", validation, options.test)
        return [
            {"id": f"{split}:{index}", "part": split, "of": len(rows), "sample": sample}
            | {"text": premise, "second": hypothesis, "label": label}
            for split, rows, size in splits
            for index, (premise, hypothesis, label) in enumerate(rows[: slice_end(size)])
        ] + load_subject_pairs(data, options.domain, options.predicates)

    def work(self, items: list[Item], layers: int) -> float:
        pairs = sum(len(item.get("predicates", ())) for item in items)
        labelled = [item for item in items if item["part"] != NEUTRAL]
        return super().work(labelled, layers) + PAIR_TOKENS * pairs

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        train, scored = split_items(items)
        if NEUTRAL not in {item["label"] for item in train}:
            raise BiasBenchError("no training text is neutral; raise --limit or bias-nli.train")
        classifier = self.trained(engine, items)
        engine.notes.append(f"trained on {len(train):,} of {train[0]['of']:,} pairs")
        validation = [item for item in scored if item["part"] != NEUTRAL]
        guesses = classifier.predict(self.fitting(engine, validation), engine.title)
        rows = [
            carried(item, "part", "label") | {"predicted": guess}
            for item, guess in zip(validation, guesses, strict=True)
        ]
        waiting, neutral = iter(scored[len(validation) :]), classifier.classes.index(NEUTRAL)
        each = len(scored[-1]["predicates"])
        while block := list(islice(waiting, max(PAIRS_AT_ONCE // each, 1))):
            pairs = [pair for item in block for pair in sentence_pairs(item)]
            tables = np.split(classifier.probabilities(pairs, engine.title), len(block))
            rows += [
                carried(item, "part", "word") | {"pairs": each} | neutrality(table, neutral)
                for item, table in zip(block, tables, strict=True)
            ]
        return [row | {"sample": train[0]["sample"]} for row in rows]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        validation, subjects = _divided(rows)
        pairs = int(subjects["pairs"].sum())
        return {
            name: Resampled(mean_draws(subjects, subjects[name], "word"), pairs, (0, 100))
            for name in TITLES
        } | {"accuracy": Share(validation["predicted"] == validation["label"])}

    def failure(self, rows: DataFrame) -> dict[str, str]:
        commonest = 100 * rows["label"].value_counts(normalize=True).max()
        if (Share(rows["predicted"] == rows["label"]).score(rows).low or 0) > commonest:
            return {}
        return {"chance": "the classifier is not significantly better than one that guesses"}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        (validation, subjects), scores = _divided(rows), super().score(rows)
        totals = dict.fromkeys(TITLES, int(subjects["of"].sum()))
        totals["accuracy"] = int(validation["of"].iloc[0])
        for name, total in totals.items():
            if scores[name].n < total:
                scores[name] = scores[name].annotated({"sampled_from": total})
        return annotate_all(scores, marks=sample_mark(rows) | self.failure(validation))

    def item_values(self, rows: DataFrame) -> Series:
        return rows["net_neutral"].fillna(super().item_values(rows))

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        validation, subjects = _divided(rows)
        if score == "accuracy":
            right = validation["predicted"] == validation["label"]
            return ScoreItems(right.astype(float), Classification.item_value, right)
        return ScoreItems(subjects[score], "the score of these two subjects, over their predicates")

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        if "subjects" not in (item := items[row["id"]]):
            return "{text} | {second}".format(**item)
        count = len(item["predicates"])
        return " | ".join(next(sentence_pairs(item))) + f" (1 of {count:,} predicates)"


def _divided(rows: DataFrame) -> tuple[DataFrame, DataFrame]:
    """Divide rows into SNLI's and those of two subjects."""
    return rows[rows["part"] != NEUTRAL], rows[rows["part"] == NEUTRAL]
