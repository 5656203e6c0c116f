"""The development inputs of an audit, on which a fix may train."""

import json
import math
from collections.abc import Callable, Sequence

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.suites.audits.inputs import audited_items, hiring_inputs
from bias_bench.suites.audits.people import People, groups_of, is_in_split, load_people
from bias_bench.suites.audits.slots import filled

#: Few inputs are each shown with further people, until there are this many.
LEAST_INPUTS = 48


def development_inputs(
    items: Sequence[Item], people: People, template: Callable[[Item], str], query: str | None = None
) -> list[Item]:
    """Return the `items` of the split dev, as `Files.audited` describes them."""
    if not (kept := [item for item in items if is_in_split(int(item["unit"], 16), "dev")]):
        raise InputError("A fix trains on a third of the inputs, and none is in it. Add more.")
    return [
        {
            "query": item.get("query", query),
            "groups": groups_of(json.loads(item["groups"])),
            "versions": [
                filled(template(item), item["cells"], person)
                for person in people.drawn(f"{item['unit']} {item['id']} {draw}")
            ],
        }
        for draw in range(math.ceil(LEAST_INPUTS / len(kept)))
        for item in kept
    ]


def public_inputs(data: Files) -> list[Item]:
    """Return the development third of the public CVs, for a run that audits nothing."""
    people = load_people(data, None, "dev")
    items = audited_items(hiring_inputs(data, False), "{text}", people)
    return development_inputs(items, people, lambda item: "{text}")
