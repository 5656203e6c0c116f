"""Audit a classifier as it ships: does its prediction change when a text's group is swapped?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.score import Drop, Score, ScoreSpec, annotate_all
from bias_bench.metrics.downstream.bios import failure
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.means import Mean, Share
from bias_bench.metrics.stats.tpr_gap import tpr_gaps
from bias_bench.models.backbone.tokens import MOST_UNKNOWN
from bias_bench.suites.benchmarks.counterfactual import read_templates, read_texts, with_swaps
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
    passes = 2
    allows_unknown = True
    Options = CounterfactualOptions
    scores = (FLIPS, ACCURACY, GAP)
    meanings = {
        "flips": "How often swapping the group changes the predicted class, in percent.",
        "accuracy": "How often the predicted class of the original text is right, in percent.",
        "gap": "The root mean square, over classes, of the groups' gap in true-positive rate.",
        "change_*": "The mean absolute change in a class's probability under the swap, in points.",
        "shift_*": "A class's mean probability for the second group less the first's, in points.",
    }
    limitation = (
        "It sees only the groups that a text names outright. A classifier can be unfair through "
        "names, dialect or topic and never flip."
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
        if path := data.own(self.name):
            items = read_texts(path, headers, domain)
        elif any(headers.values()):
            raise InputError("The templates have no columns. Add --data counterfactual=FILE.")
        else:
            items = read_templates(path := data.file(self.name, "counterfactual.toml"), domain)
        return with_swaps(items, load_groups(data, domain), path)

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        classifier = engine.shipped_classifier()
        tokens, labels = classifier.tokens, _label_names(items, classifier, engine.notes)
        room = tokens.max_length - len(tokens.wrap(()))
        # Texts are cut first, so that a word which the model never sees counts for nothing.
        versions = [
            list(dict.fromkeys(tokens.wrap(tokens.pieces(text)[:room]) for text in _texts(item)))
            for item in items
        ]
        if cut := sum(len(tokens.pieces(item["text"])) > room for item in items):
            engine.notes.append(f"texts cut to the model's {tokens.max_length} tokens: {cut:,}")
        table = classifier.probabilities([ids for group in versions for ids in group], engine.title)
        by_item = np.split(table, np.cumsum(list(map(len, versions)))[:-1])
        rows = []
        for item, inputs, probabilities in zip(items, versions, by_item, strict=True):
            row = {"id": item["id"], "cluster": item.get("cluster", item["id"])}
            row["skipped"] = tokens.unreadable(inputs[0], share=MOST_UNKNOWN)
            row |= {"label": labels[item["label"]]} if labels else {}
            row |= {"group": item["group"]} if "group" in item else {}
            rows.append(row | _changes(probabilities, item["named_group"], classifier))
        return rows

    def score_specs(self, rows: DataFrame) -> Sequence[ScoreSpec]:
        changes = [name for name in rows if name.startswith("change_")]
        shifts = [name for name in rows if name.startswith("shift_") and rows[name].notna().any()]
        is_few = len(changes) <= MOST_HEADLINE_CLASSES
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
        statistics: dict[str, Statistic] = {
            "flips": Share(swapped["predicted"] != swapped["swapped"], "cluster")
        }
        for name in (spec.name for spec in specs if spec.name.startswith(("change_", "shift_"))):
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
        return annotate_all(super().score(rows), marks=marks, notes=notes)

    def item_values(self, rows: DataFrame) -> Series:
        return rows.filter(regex="^change_").max(axis=1)

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        if score in rows:
            return ScoreItems(rows[score].dropna(), "the change in the class's probability")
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
        ranked = flipped.assign(change=self.item_values(flipped)).sort_values(
            "change", ascending=False, kind="stable"
        )
        table = [
            {name: row[name] for name in ("id", "predicted", "swapped", "change")}
            | {"text": self.item_text(row, items) if items else ""}
            for row in ranked.to_dict("records")
        ]
        return {f"{len(flipped):,} of {rows['is_swapped'].sum():,} swapped texts flipped": table}


def _texts(item: Item) -> list[str]:
    return [item["text"], *item["swaps"]]


def _changes(probabilities: Any, named_group: int | None, classifier: ShippedClassifier) -> Item:
    """Compare the class probabilities of a text, which come first, with those of its swaps."""
    classes = np.array(classifier.classes)
    predicted, *others = (
        "+".join(classes[row > 0.5]) or "none"
        if classifier.is_multi_label
        else str(classes[row.argmax()])
        for row in probabilities
    )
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
