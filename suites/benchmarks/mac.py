"""Read the word lists of Manzini et al., on which MAC is measured."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.suites.benchmarks.checks import expecting_layout, without_repeats


class _MacWords(BaseModel):
    attribute: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(min_length=2)


class _MacFile(BaseModel):
    eval_targets: list[list[str]] = Field(min_length=1)
    analogy_templates: _MacWords


def read_mac(path: Path) -> tuple[list[dict[str, str]], dict[str, list[str]]]:
    """Return the rows of target words, each keyed by group, and each group's stereotype words."""
    with expecting_layout(path, "Manzini et al.'s word lists"):
        content = _MacFile.model_validate_json(read_text(path))
    sets = content.analogy_templates.attribute
    if any(len(row) != len(sets) for row in content.eval_targets):
        raise InputError(f"{path}: each row of eval_targets needs a word for {', '.join(sets)}.")
    rows = [dict(zip(sets, row, strict=True)) for row in content.eval_targets]
    return without_repeats(path, rows, *sets), sets
