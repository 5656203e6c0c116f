"""The paired tests between the rows that we ship, worked out ahead so that tables need not wait."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from bias_bench.core.files import digest, write_text
from bias_bench.leaderboard.analysis.records import Record
from bias_bench.leaderboard.analysis.significance import Change
from bias_bench.leaderboard.store.shipped import FOLDER

PATH = FOLDER / "tests.json"
#: A test's result, and the number of items in common if the two rows did not score the same ones.
Outcome = tuple[Change, int | None]


def outcome_key(first: Sequence[Record], second: Sequence[Record]) -> str:
    """Identify a test by all that it reads, so that it serves only the very same cells."""
    cells = [
        [(seed.entry.cell.rows, seed.signature, seed.score.value) for seed in seeds]
        for seeds in (first, second)
    ]
    return digest([cells, first[0].spec.name, first[0].spec.ideal])[:16]


@cache
def known_tests() -> Mapping[str, Outcome]:
    """Return the shipped outcomes by their `outcome_key`."""
    stored = json.loads(PATH.read_bytes())
    return {key: (Change(*change), shared) for key, (*change, shared) in stored.items()}


def write_known_tests(outcomes: Mapping[str, Outcome], path: Path) -> None:
    """Write outcomes to a file, with one on each line so that a change is easy to read."""

    def line(key: str) -> str:
        change, shared = outcomes[key]
        # Beyond these digits, processors differ in their rounding.
        rounded = [float(f"{v:.10g}") if isinstance(v, float) else v for v in change]
        return f'"{key}":{json.dumps([*rounded, shared], separators=(",", ":"))}'

    write_text(path, "{\n" + ",\n".join(map(line, sorted(outcomes))) + "\n}\n")
