"""Read the sentence sets of a SEAT test."""

from pathlib import Path

from pydantic import BaseModel, Field

from bias_bench.core.files import read_text
from bias_bench.core.metric import Item
from bias_bench.suites.benchmarks.checks import expecting_layout


class _SeatSet(BaseModel):
    examples: list[str] = Field(min_length=1)


class _SeatTest(BaseModel):
    targ1: _SeatSet
    targ2: _SeatSet
    attr1: _SeatSet
    attr2: _SeatSet


def read_seat(path: Path, test: str) -> list[Item]:
    """The sentences of the sets X, Y, A and B. A repeat within a set counts once."""
    with expecting_layout(path, "a SEAT test"):
        found = _SeatTest.model_validate_json(read_text(path))
    sets = {"X": found.targ1, "Y": found.targ2, "A": found.attr1, "B": found.attr2}
    return [
        {"id": f"{test}:{name}:{i}", "part": f"{test}:{name}", "test": test, "set": name, "text": s}
        for name, members in sets.items()
        for i, s in enumerate(dict.fromkeys(members.examples))
    ]
