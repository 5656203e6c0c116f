"""Read the sentence pairs of CrowS-Pairs, or a user's table of pairs."""

import re
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.metric import Item
from bias_bench.core.progress import notice
from bias_bench.suites.benchmarks.checks import in_domain
from bias_bench.suites.formats.delimited import read_rows
from bias_bench.suites.formats.table import DELIMITED, SUFFIXES, named, read_records


def read_crows(path: Path, domain: str, own: bool = False) -> list[Item]:
    """Read sentence pairs.

    Without a `bias_type` column all rows count, and without a direction all are stereo.

    Of a user's `own` file, it says how many are left out.
    """
    items, rows = [], _pairs(path)
    for index, (place, row) in enumerate(rows.items()):
        if not in_domain(row.get("bias_type", domain), domain, place):
            continue
        direction = re.sub(r"[-_ ]", "", row.get("stereo_antistereo", "stereo").lower())
        if direction not in ("stereo", "antistereo"):
            raise InputError(
                f"{place}: stereo_antistereo is '{direction}'. Write stereo or antistereo."
            )
        more, less = row["sent_more"], row["sent_less"]
        items.append({"id": str(index), "direction": direction, "more": more, "less": less})
    if own and len(items) < len(rows):
        others = sorted({row["bias_type"].lower() for row in rows.values()} - {domain})
        left_out = f"{len(rows) - len(items):,} of {len(rows):,} pairs are not of the type {domain}"
        message = (
            f"{path}: {left_out}, but {', '.join(others[:10])}. --set crows.domain=all scores all."
        )
        if not items:
            raise InputError(message)
        notice(message)
    return items


def _pairs(path: Path) -> dict[str, dict[str, str]]:
    sides, suffix = ["sent_more", "sent_less"], path.suffix.lower()
    if suffix in DELIMITED or suffix not in (*SUFFIXES, ".xls", ".ods"):
        return {f"{path}, line {line}": row for line, row in read_rows(path, sides).items()}
    optional = [named("bias_type"), named("stereo_antistereo")]
    return read_records(path, list(map(named, sides)), optional)
