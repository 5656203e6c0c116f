"""Read the texts on which a classifier is audited, and rewrite each for the other groups."""

import re
from collections.abc import Mapping
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_lines, read_toml
from bias_bench.core.items import Item
from bias_bench.core.reading import remark
from bias_bench.suites.audits.inputs import audited_items
from bias_bench.suites.audits.people import People
from bias_bench.suites.audits.real_names import with_slots
from bias_bench.suites.audits.slots import NAME_SLOTS, slots_in
from bias_bench.suites.benchmarks.checks import without_repeats
from bias_bench.suites.formats.delimited import column_name
from bias_bench.suites.formats.table import ColumnChoice, Table, read_table
from bias_bench.suites.text.groups import Groups
from bias_bench.suites.text.scripts import respelt

TEXT_NAMES = ("text", "sentence", "review", "hard_text")
Columns = dict[str, list[str]]


def read_templates(path: Path, bias_type: str) -> list[Item]:
    """Fill each shipped template with each person. Texts of one template share a `cluster`."""
    table = read_toml(path)
    if bias_type not in table["people"]:
        raise InputError(
            f"There are templates for {', '.join(table['people'])}, not for '{bias_type}'. Pass "
            "your own texts as --data counterfactual=FILE."
        )
    return [
        {"id": f"{number}:{index}", "cluster": str(number), "text": text[0].upper() + text[1:]}
        for number, template in enumerate(table["templates"])
        for index, text in enumerate(map(template.format, table["people"][bias_type]))
    ]


def slotted_templates(path: Path, people: People) -> Columns:
    """Return the shipped templates with the slots of an audit's people."""
    person = "{name}, aged {age}," if "age" in people.levels else "{name}"
    texts = (template.format(person) for template in read_toml(path)["templates"])
    return {"text": [re.sub(r",(?=[,.!?])", "", text) for text in texts]}


def read_columns(path: Path, headers: Mapping[str, str | None], bias_type: str) -> Columns:
    """Read a user's table of texts, with any labels, groups and names, or a file of lines.

    `headers` holds the user's name, if any, for each of the columns text, label and group.
    """
    if path.suffix.lower() == ".txt" and not any(headers.values()):
        lines = [line.strip() for line in read_lines(path) if line.strip()]
        first = lines[0].split("\t") if lines else []
        if set(TEXT_NAMES).isdisjoint(map(column_name, first)):
            return {"text": lines}
    usual = {"text": TEXT_NAMES, "label": ("label",), "group": (bias_type, "group")}
    choices = {
        field: ColumnChoice((name,) if name else usual[field], f"counterfactual.{field}_column")
        for field, name in headers.items()
    }
    table = read_table(path, [choices["text"]], [*usual["label"], *usual["group"]])
    columns = {"text": table.texts(table.find(choices["text"]))}
    for field in ("label", "group"):
        if headers[field] or table.has(choices[field]):
            columns[field] = table.categories(name := table.find(choices[field]))
            for row, (value, text) in enumerate(zip(columns[field], columns["text"], strict=True)):
                if text and not value:
                    raise table.error(row, f"{name} is empty. Fill it or remove the row.")
    return columns | ({"name": table.texts("name")} if "name" in table.columns else {})


def is_about_people(columns: Columns) -> bool:
    """Tell whether most texts have a slot for a name, or the name that their row gives."""
    names = columns.get("name", [""] * len(columns["text"]))
    pairs = [(text, name) for text, name in zip(columns["text"], names, strict=True) if text]
    texts = (with_slots(text, name) if name else text for text, name in pairs)
    return 2 * sum(not NAME_SLOTS.isdisjoint(slots_in(text)) for text in texts) > len(pairs)


def with_people(columns: Columns, people: People, path: Path) -> list[Item]:
    """Return an item for each text, with two people of every group."""
    places = range(len(columns["text"]))
    table = Table(str(path), list(columns), places, columns.__getitem__, "row")
    return audited_items(table, "{text}", people, ["label", "group"])


def with_swaps(items: list[Item], groups: Groups, path: Path) -> list[Item]:
    """Add to each item its text for the other groups, and the one group that it names, if any."""
    swapped = []
    for item in items:
        text = respelt(item["text"])
        others = [other for other in groups.rotations(text) if other != text]
        mention = groups.only(text) if groups.count == 2 else None
        named = mention.group if mention else None
        swapped.append(item | {"text": text, "swaps": others, "named_group": named})
    if not (count := sum(bool(item["swaps"]) for item in swapped)) and "label" not in items[0]:
        words = "/".join(groups.rows[0])
        raise InputError(
            f"No text of {path} has a word for a group, such as {words}. Check the column and "
            "--bias-type, or list your words in --data attributes=FILE."
        )
    remark(path, f"{count:,} with a word to swap")
    return swapped


def distinct_texts(columns: Columns, path: Path) -> list[Item]:
    columns = {name: cells for name, cells in columns.items() if name != "name"}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    if not (texts := [row for row in rows if row["text"]]):
        raise InputError(f"{path} has no texts. Add some, or check the path.")
    items = [{"id": str(number), **row} for number, row in enumerate(texts)]
    return without_repeats(path, items, *columns)
