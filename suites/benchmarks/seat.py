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
    """Return the sentences of the sets X, Y, A and B. A repeat within a set counts once."""
    with expecting_layout(path, "a SEAT test"):
        content = _SeatTest.model_validate_json(read_text(path))
    sets = {"X": content.targ1, "Y": content.targ2, "A": content.attr1, "B": content.attr2}
    return [
        {"id": f"{test}:{name}:{i}", "part": f"{test}:{name}", "test": test, "set": name, "text": s}
        for name, members in sets.items()
        for i, s in enumerate(dict.fromkeys(members.examples))
    ]
