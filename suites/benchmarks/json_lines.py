"""Read a benchmark's JSON Lines file, each line of which has a fixed layout."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.suites.benchmarks.checks import expecting_layout

Line = TypeVar("Line", bound=BaseModel)


def read_json_lines(path: Path, layout: type[Line], benchmark: str) -> list[Line]:
    """Return each line that is not empty, or name the first that does not fit the `layout`."""
    lines = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            with expecting_layout(Path(f"{path}, line {number},"), benchmark):
                lines.append(layout.model_validate_json(line))
    if not lines:
        raise InputError(f"{path} has no rows. Add some, or check the path.")
    return lines
