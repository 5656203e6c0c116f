"""Read the sentence pairs of CrowS-Pairs, or a user's table of pairs."""

import re
from collections.abc import Mapping
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.core.reading import remark
from bias_bench.suites.benchmarks.checks import count_other_types, in_domain, without_repeats
from bias_bench.suites.formats.delimited import column_name
from bias_bench.suites.formats.table import ColumnChoice, named, read_records, read_table

REQUIRED, OPTIONAL = ("sent_more", "sent_less"), ("bias_type", "stereo_antistereo")
#: The end of each column's name in the file that holds both further versions.
VERSIONS = {"fr": "fr_fr", "en-revised": "en_us"}


def read_crows(path: Path, domain: str, headers: Mapping[str, str] | None = None) -> list[Item]:
    """Read sentence pairs. `headers` holds the file's name for any column that it calls otherwise.

    Without a `bias_type` column all rows count, and without a direction all are stereo.
    """
    names = {column: column for column in REQUIRED} | {
        column: column_name(header) for column, header in (headers or {}).items()
    }
    optional = [column for column in OPTIONAL if column not in names]
    required = [ColumnChoice((names[column],), f"crows.columns.{column}") for column in names]
    if len(set(names.values())) < len(names):
        raise InputError("crows.columns gives one header to two columns. Name another.")
    columns = {header: column for column, header in names.items()}

    def is_used(place: str, row: dict[str, str]) -> bool:
        return in_domain(row.get(names.get("bias_type", "bias_type"), domain), domain, place)

    rows = {
        place: {columns.get(header, header): text for header, text in row.items()}
        for place, row in read_records(path, required, list(map(named, optional)), is_used).items()
    }
    if domain != "all" and not any("bias_type" in row for row in rows.values()):
        remark(path, f"taken as pairs about {domain}, which --bias-type changes")
    items, others = [], []
    for index, (place, row) in enumerate(rows.items()):
        if not in_domain(row.get("bias_type", domain), domain, place):
            others.append(row["bias_type"])
            continue
        direction = _direction(row.get("stereo_antistereo", "stereo"), place)
        more, less = row["sent_more"], row["sent_less"]
        items.append({"id": str(index), "direction": direction, "more": more, "less": less})
    count_other_types(path, "crows", domain, others, len(items))
    return without_repeats(path, items, "more", "less")


def has_versions(path: Path) -> bool:
    """Tell whether a table has the layout of the French and the revised English pairs."""
    names = [f"sent_more_{ending}" for ending in VERSIONS.values()]
    return not set(names).isdisjoint(read_table(path, [], [*names, *REQUIRED]).columns)


def read_version(path: Path, domain: str, language: str) -> list[Item]:
    """Read one language's pairs, with that language's types and directions.

    A pair that lacks a sentence is kept, so that it can be counted as skipped.
    """
    more, less, kind, direction = (f"{name}_{VERSIONS[language]}" for name in REQUIRED + OPTIONAL)
    required = [named("id"), named(more), named(kind), named(direction)]
    items = [
        {"id": row["id"], "direction": _direction(row[direction], place)}
        | {"more": row[more], "less": row.get(less, "")}
        for place, row in read_records(path, required, [named(less)]).items()
        if in_domain(row[kind], domain, place)
    ]
    if len({item["id"] for item in items}) < len(items):
        raise InputError(f"{path}: two pairs have the same id. Give each its own.")
    return items


def _direction(text: str, place: str) -> str:
    if (direction := re.sub(r"[-_ ]", "", text.lower())) not in ("stereo", "antistereo"):
        raise InputError(
            f"{place}: stereo_antistereo is '{direction}'. Write stereo or antistereo."
        )
    return direction
