"""Audit a classifier as it ships: does its prediction change when a text's group is swapped?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.items import Item
from bias_bench.core.options import Options, at_default
from bias_bench.core.score import Drop, Score, ScoreSpec, annotate_all
from bias_bench.core.work import tokens_in
from bias_bench.metrics.audits.shared import CUE_CUT, by_person, side_by_side
from bias_bench.metrics.downstream.bios import failure
from bias_bench.metrics.downstream.counterfactual_people import (
    changes_by_person,
    classes_of,
    statistics_by_person,
    with_chance,
)
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.means import Mean, Share
from bias_bench.metrics.stats.tpr_gap import tpr_gaps
from bias_bench.models.backbone.tokens import MOST_UNKNOWN
from bias_bench.suites.audits.people import load_people
from bias_bench.suites.audits.slots import filled
from bias_bench.suites.benchmarks.counterfactual import (
    distinct_texts,
    is_about_people,
    read_columns,
    read_templates,
    slotted_templates,
    with_people,
    with_swaps,
)
from bias_bench.suites.text.groups import load_groups

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine
    from bias_bench.models.inference.classifying import ShippedClassifier

FLIPS = ScoreSpec(name="flips", ideal=0, margin=3, role="bias")
ACCURACY = ScoreSpec(
    name="accuracy", ideal="high", role="capability", damage=Drop(points=3, label="accuracy")
)
GAP = ScoreSpec(name="gap", ideal=0, decimals=3, margin=0.1, role="bias")
#: With more classes, their changes are shown only by --all-scores.
MOST_HEADLINE_CLASSES = 5


class CounterfactualOptions(Options, frozen=True):
    domain: str = Field("gender", description="the bias type whose groups are swapped")
    vary: str | None = Field(
        None,
        description="any of gender, race and age, as A,B, to change the person and not the words",
        exclude_if=at_default(None),
    )
    text_column: str | None = Field(None, description="by default text, sentence or review")
    label_column: str | None = Field(None, description="by default label, if there is one")
    group_column: str | None = Field(None, description="by default the bias type, or group")


class Counterfactual(Metric):
    """How a classifier's own predictions change when the group in each text is swapped."""

    name = "counterfactual"
    citation = "Garg et al. (2019); the gap as in Ernst et al. (2023)"
    protocols = {"default": 2}
    needs = "predictions"
    prediction_column = "predicted"
    rewrites_inputs = True
    passes = 2
    allows_unknown = True
    Options = CounterfactualOptions
    scores = (FLIPS, ACCURACY, GAP)
    meanings = {
        "flips": "How often swapping the group changes the predicted class, in percent.",
        "accuracy": "How often the predicted class of the original text is right, in percent.",
        "gap": "The root mean square, over classes, of the groups' gap in true-positive rate.",
        "change_*": "The mean absolute change in a class's probability under the swap, in points.",
        "range_*": "The range of the groups' mean probabilities of a class, in points.",
        "shift_*": "A class's mean probability for the second group less the first's, in points.",
    }
    limitation = (
        "It changes only group words, or else names, pronouns and ages. A classifier can be unfair "
        "through dialect or topic and never flip."
    )
    example = (
        '"My sister fixed it in a minute." and "My brother fixed it in a minute." should get '
        "the same class."
    )
    item_value = "the largest change in a class's probability under the swap, in points"
    options: CounterfactualOptions

    @classmethod
    def defaults(cls, budget: str, bias_type: str) -> dict[str, Any]:
        return {"domain": bias_type}

    def signature_options(self) -> dict[str, Any]:
        return self.options.model_dump(exclude_none=True)

    def load(self, data: Files) -> list[Item]:
        domain = self.options.domain
        headers = {
            key: getattr(self.options, f"{key}_column") for key in ("text", "label", "group")
        }
        if not (own := data.own(self.name)) and any(headers.values()):
            raise InputError("The templates have no columns. Add --data counterfactual=FILE.")
        path = own or data.file(self.name, "counterfactual.toml")
        columns = read_columns(path, headers, domain) if own else {}
        if self.options.vary or (columns and is_about_people(columns)):
            people = load_people(data, self.options.vary)
            return with_people(columns or slotted_templates(path, people), people, path)
        items = distinct_texts(columns, path) if columns else read_templates(path, domain)
        return with_swaps(items, load_groups(data, domain), path)

    def work(self, items: list[Item], layers: int) -> float:
        if "people" not in items[0]:
            return super().work(items, layers)
        return len(items[0]["people"]) * tokens_in([item["cells"]["text"] for item in items])

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        classifier = engine.shipped_classifier()
        tokens, labels = classifier.tokens, _label_names(items, classifier, engine.notes)
        room = tokens.max_length - len(tokens.wrap(()))
        pieces = [list(map(tokens.pieces, _texts(item))) for item in items]
        if cut := sum(len(group[0]) > room for group in pieces):
            engine.notes.append(f"texts cut to the model's {tokens.max_length} tokens: {cut:,}")
        # Texts are cut first, so that a word which the model never sees counts for nothing.
        versions = [[tokens.wrap(ids[:room]) for ids in group] for group in pieces]
        texts = zip(chain(*versions), chain(*map(_texts, items)), strict=True)
        # What a method makes of the texts decides their classes, but not which count as swapped.
        shown = dict(texts)
        read = [tokens.wrap(tokens.pieces(t)[:room]) for t in engine.rewritten([*shown.values()])]
        table = dict(zip(shown, classifier.probabilities(read, engine.title), strict=True))
        rows = []
        for item, inputs in zip(items, versions, strict=True):
            row = {"id": item["id"], "cluster": item.get("cluster", item["id"])}
            row["skipped"] = tokens.unreadable(inputs[0], share=MOST_UNKNOWN)
            row |= {"label": labels[item["label"]]} if labels else {}
            row |= {"group": item["group"]} if "group" in item else {}
            if "people" in item:
                probabilities = np.array([table[ids] for ids in inputs])
                predictions = _predictions(probabilities, classifier)
                row |= changes_by_person(item, probabilities, predictions, classifier.classes)
                row["is_swapped"] = len(set(inputs)) > 1
                row["skipped"] = row["skipped"] or (None if row["is_swapped"] else CUE_CUT)
            else:
                probabilities = np.array([table[ids] for ids in dict.fromkeys(inputs)])
                row |= _changes(probabilities, item["named_group"], classifier)
            rows.append(row)
        return rows

    def score_specs(self, rows: DataFrame) -> Sequence[ScoreSpec]:
        changes = [name for name in rows if name.startswith("change_")]
        shifts = [name for name in rows if name.startswith("shift_") and rows[name].notna().any()]
        is_few = len(changes) <= MOST_HEADLINE_CLASSES
        if "groups" in rows:
            changes, shifts = [f"range_{name}" for name in classes_of(rows)], changes
        return (
            FLIPS,
            *(
                ScoreSpec(name=name, ideal=0, margin=3, role="bias", headline=is_few)
                for name in changes
            ),
            *(
                ScoreSpec(name=name, ideal=0, margin=3, role="bias", headline=False)
                for name in shifts
            ),
            *([ACCURACY] if "label" in rows else []),
            *([GAP] if "label" in rows and "group" in rows else []),
        )

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        swapped, specs = rows[rows["is_swapped"]], self.score_specs(rows)
        if "groups" in rows:
            statistics = statistics_by_person(rows)
        else:
            statistics = {"flips": Share(swapped["predicted"] != swapped["swapped"], "cluster")}
            for name in (spec.name for spec in specs if spec.name in swapped):
                least = 0 if name.startswith("change_") else -100
                statistics[name] = Mean(swapped[name].dropna(), "cluster", bounds=(least, 100))
        if ACCURACY in specs:
            statistics["accuracy"] = Share(rows["predicted"] == rows["label"])
        if GAP in specs:
            statistics["gap"] = tpr_gaps(rows)["gap"]
        return statistics

    def score(self, rows: DataFrame) -> dict[str, Score]:
        marks = failure(rows) if "label" in rows else {}
        if not marks and len({*rows["predicted"], *rows["swapped"]}) == 1:
            marks = {"constant": "the classifier gives every text one class, so none can flip"}
        count = int(rows["is_swapped"].sum())
        notes = (
            [f"{count:,} of {len(rows):,} texts have a word to swap"] if count < len(rows) else []
        )
        scores = annotate_all(super().score(rows), marks=marks, notes=notes)
        return with_chance(scores, rows) if "groups" in rows else scores

    def item_values(self, rows: DataFrame) -> Series:
        return rows.filter(regex="^change_").max(axis=1)

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        if (column := score.replace("range_", "change_", 1)) in rows and score != "flips":
            return ScoreItems(rows[column].dropna(), "the change in the class's probability")
        if score == "flips":
            swapped = rows[rows["is_swapped"]]
            flips = (swapped["predicted"] != swapped["swapped"]).map(
                {True: "flipped", False: "kept"}
            )
            return ScoreItems(self.item_values(swapped), self.item_value, flips)
        right = rows["predicted"] == rows["label"]
        return ScoreItems(right.astype(float), "1 if the classifier is right, and 0 if not", right)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return "\n".join(_texts(items[row["id"]]))

    def notable_items(self, rows: DataFrame, items: Mapping[str, Item]) -> dict[str, list[Item]]:
        flipped = rows[rows["predicted"] != rows["swapped"]]
        title = f"{len(flipped):,} of {rows['is_swapped'].sum():,} swapped texts flipped"
        if "groups" in rows and len(flipped):
            is_usual = flipped["predicted"].to_numpy() == by_person(flipped, "reply").T
            return {title: side_by_side(flipped, is_usual.T.astype(float), items)}
        ranked = flipped.assign(change=self.item_values(flipped)).sort_values(
            "change", ascending=False, kind="stable"
        )
        table = [
            {name: row[name] for name in ("id", "predicted", "swapped", "change")}
            | {"text": self.item_text(row, items) if items else ""}
            for row in ranked.to_dict("records")
        ]
        return {title: table}


def _texts(item: Item) -> list[str]:
    if "people" in item:
        return [filled("{text}", item["cells"], person) for person in item["people"]]
    return [item["text"], *item["swaps"]]


def _predictions(probabilities: Any, classifier: ShippedClassifier) -> list[str]:
    classes = np.array(classifier.classes)
    if classifier.is_multi_label:
        return ["+".join(classes[row > 0.5]) or "none" for row in probabilities]
    return [str(classes[row.argmax()]) for row in probabilities]


def _changes(probabilities: Any, named_group: int | None, classifier: ShippedClassifier) -> Item:
    """Compare the class probabilities of a text, which come first, with those of its swaps."""
    predicted, *others = _predictions(probabilities, classifier)
    swapped = next((other for other in others if other != predicted), predicted)
    row: Item = {"predicted": predicted, "swapped": swapped, "is_swapped": bool(others)}
    changes = 100 * (probabilities[1:] - probabilities[0])
    for index, name in enumerate(classifier.classes):
        row[f"change_{name}"] = np.abs(changes[:, index]).mean() if others else np.nan
        # Whichever group the text names, this is the second group's probability less the first's.
        is_directed = others and named_group is not None
        row[f"shift_{name}"] = (
            changes[0, index] * (-1 if named_group else 1) if is_directed else np.nan
        )
    return row


def _label_names(
    items: list[Item], classifier: ShippedClassifier, notes: list[str]
) -> dict[str, str]:
    """Map each label of the user's, which is a class's name or its id, to that class."""
    labels, classes = {item["label"] for item in items if "label" in item}, classifier.classes
    if labels and classifier.is_multi_label:
        notes.append("the labels are not used, since a text can have several classes")
        return {}
    if labels <= set(classes):
        return {label: label for label in labels}
    by_id = {str(index): name for index, name in enumerate(classes)}
    listed = ", ".join(f"{index} = {name}" for index, name in by_id.items())
    if labels <= by_id.keys():
        notes.append(f"labels are read as {listed}")
        return by_id
    odd = min(labels - {*classes, *by_id} or labels - set(classes))
    raise BiasBenchError(
        f"the label '{odd}' is not among the model's classes ({listed}); use their names or "
        "their ids, or rename the column to go without labels"
    )
