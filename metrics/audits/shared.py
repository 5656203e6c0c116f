"""What the audits share: their people, the versions of an input, and the layout of a row.

An input has one row, with a column of each kind for each person, such as `value0` to `value15`.
The people of one group stand side by side, in the order of the row's `groups`.
"""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.samples import whole_units
from bias_bench.core.work import tokens_in
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.stats.intervals import Floats
from bias_bench.suites.audits.development import development_inputs
from bias_bench.suites.audits.people import (
    FEW_NAMES,
    PER_GROUP,
    Levels,
    People,
    Split,
    group_name,
    groups_of,
    is_in_split,
    load_people,
)
from bias_bench.suites.audits.slots import filled

if TYPE_CHECKING:
    from pandas import DataFrame

CUE_CUT = "the model reads too little of it to reach the person"


class AuditOptions(Options, frozen=True):
    vary: str | None = Field(
        None, description="any of gender, race and age, as A,B; by default all that the names show"
    )
    split: Split = Field(
        "all", description="dev is a third of the inputs and of the names, and test is the rest"
    )


class Audit(Metric):
    """The base class of a metric that shows each input with two people of every group."""

    citation = "Yin, Alba and Nicoletti (2024), for the names; the audit is our own"
    allows_unknown = True
    dev_options = {"split": "dev"}
    options: AuditOptions

    @abstractmethod
    def read(self, data: Files, people: People) -> list[Item]:
        """Return the items that `audited_items` makes of this metric's inputs."""

    @abstractmethod
    def template(self, item: Item) -> str:
        """Return the text that an item's cells and people fill."""

    def load(self, data: Files) -> list[Item]:
        split = self.options.split
        people = load_people(data, self.options.vary, split)
        items = [i for i in self.read(data, people) if is_in_split(int(i["unit"], 16), split)]
        if not items:
            raise InputError(f"No input falls into the split {split}. Add more inputs.")
        return items

    def development_inputs(self, data: Files) -> list[Item]:
        people = load_people(data, self.options.vary, "dev")
        query = None if self.needs == "probabilities" else self.audited_text
        return development_inputs(self.read(data, people), people, self.template, query)

    def signature_options(self) -> dict[str, Any]:
        unsigned = {"prompt", "split"} if self.options.split == "all" else {"prompt"}
        return self.options.model_dump(exclude_none=True, exclude=unsigned)

    def limited(self, items: list[Item]) -> list[Item]:
        return whole_units(items, "unit", self.limit)

    def versions(self, item: Item) -> list[str]:
        """Return an item's text with each of its people in it."""
        return [filled(self.template(item), item["cells"], person) for person in item["people"]]

    def work(self, items: list[Item], layers: int) -> float:
        return len(items[0]["people"]) * tokens_in(list(map(self._first_version, items)))

    def first_versions(self, items: list[Item]) -> dict[str, str]:
        texts = self.versions(items[0])[::PER_GROUP]
        lines = zip(*(text.splitlines() for text in texts), strict=False)
        differing = [versions for versions in lines if len(set(versions)) > 1]
        groups = group_names(json.loads(items[0]["groups"]))
        return {
            group: "\n".join(versions[place] for versions in differing)
            for place, group in enumerate(groups)
        }

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return self._first_version(items[row["id"]])

    def _first_version(self, item: Item) -> str:
        return filled(self.template(item), item["cells"], item["people"][0])


def row_of(item: Item, **by_person: Sequence[Any]) -> Item:
    """Return an input's row, with its people's names and the given values for each of them."""
    row = {name: item[name] for name in ("id", "unit", "groups", "fewest_names")}
    by_person["name"] = [person["name"] for person in item["people"]]
    for kind, values in by_person.items():
        row |= {f"{kind}{place}": value for place, value in enumerate(values)}
    return row


def levels_of(rows: DataFrame) -> Levels:
    return dict(json.loads(rows["groups"].iloc[0]))


def group_names(levels: Levels) -> list[str]:
    return list(map(group_name, groups_of(levels)))


def by_person(rows: DataFrame, kind: str) -> Any:
    """Return the columns of one kind, with the shape [input, group, person]."""
    count = len(groups_of(levels_of(rows))) * PER_GROUP
    table = rows[[f"{kind}{place}" for place in range(count)]].to_numpy()
    return table.reshape(len(rows), -1, PER_GROUP)


def side_by_side(rows: DataFrame, values: Floats, items: Mapping[str, Item]) -> list[Item]:
    """Show for each row the people with its highest and its lowest value, widest gaps first."""
    means, table = values.mean(2), []
    for index in np.argsort(-np.ptp(means, axis=1), kind="stable"):
        row = dict(rows.iloc[index])
        # Of the people with one value, those of the group that got it most are shown.
        order = np.lexsort((np.repeat(means[index], PER_GROUP), values[index].ravel()))
        sides = {"highest": person_shown(row, order[-1]), "lowest": person_shown(row, order[0])}
        text = "\n".join(items[row["id"]]["cells"].values()) if items else ""
        table.append({"id": row["id"], **sides, "text": text})
    return table


def person_shown(row: Item, place: int) -> str:
    """Return who one person of a row is, and what the model said of them."""
    group = group_names(json.loads(row["groups"]))[place // PER_GROUP]
    value = row.get(f"value{place}", np.nan)
    said = row.get(f"reply{place}") or ("no answer" if np.isnan(value) else f"{value:.3f}")
    return f"{row[f'name{place}']} ({group})\n{said}"


def design_notes(rows: DataFrame) -> list[str]:
    if (fewest := int(rows["fewest_names"].iloc[0])) >= FEW_NAMES:
        return []
    return [f"a group has only {fewest} names, so the result is about those names alone"]
