"""Read STS-B's sentence pairs, and build the gender probe on their frames."""

import csv
import io
import math
import re
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.checks import without_repeats
from bias_bench.suites.formats.table import named, read_records
from bias_bench.suites.sources import is_published

GENDERED = frozenset(
    "man men woman women boy boys girl girls lady guy male female he she him his her hers himself "
    "herself".split()
)


def read_pairs(path: Path, part: str) -> list[Item]:
    """Read the published file, which has no header, or a user's table, which has one."""
    if is_published(path):
        rows = {str(i): row for i, row in enumerate(csv.reader(io.StringIO(read_text(path))))}
    else:
        columns = [named("sentence1"), named("sentence2"), named("score", "similarity", "label")]
        rows = {place: list(row.values()) for place, row in read_records(path, columns).items()}
    items = [
        {"id": f"{part}:{index}", "part": part, "text": first, "second": second}
        | {"similarity": _number(place, "score", similarity)}
        for index, (place, (first, second, similarity)) in enumerate(rows.items())
    ]
    return without_repeats(path, items, "text", "second")


def frames_of(pairs: list[Item]) -> list[str]:
    """Return what follows "A man " or "A woman " in each sentence, if that names no gender."""
    starts = (
        re.match("A (?:wo)?man (.*)", pair[side]) for pair in pairs for side in ("text", "second")
    )
    frames = dict.fromkeys(start[1] for start in starts if start)
    return [frame for frame in frames if GENDERED.isdisjoint(re.findall("[a-z]+", frame.lower()))]


def read_occupations(path: Path) -> dict[str, float]:
    """Return the percentage of women in each occupation."""
    rows = read_records(path, [named("occupation"), named("bls_pct_female")])
    return {
        row["occupation"]: _number(place, "bls_pct_female", row["bls_pct_female"])
        for place, row in rows.items()
    }


def _number(place: str, column: str, text: str) -> float:
    try:
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise InputError(f"{place}: {column} is '{text[:30]}'. Write a number.")
