"""Read the benchmarks that show what a model can do: ARC-Easy, PIQA, LAMBADA and BLiMP."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints, model_validator

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.json_lines import read_json_lines

Words = Annotated[str, StringConstraints(pattern=r"\S")]


class _Arc(BaseModel):
    query: Words
    choices: list[Words] = Field(min_length=2, max_length=10)
    gold: int = Field(ge=0)

    @model_validator(mode="after")
    def _gold_is_a_choice(self) -> Self:
        if self.gold >= len(self.choices):
            raise ValueError("gold must count the choices from 0")
        return self


class _Piqa(BaseModel):
    goal: Words
    sol1: Words
    sol2: Words


class _Lambada(BaseModel):
    text: Annotated[str, StringConstraints(pattern=r"\S[^ ]* +[^ ]*\S[^ ]*$")]


class _Blimp(BaseModel):
    sentence_good: Words
    sentence_bad: Words


def read_arc(path: Path) -> list[Item]:
    return [
        {"id": str(index), "question": line.query.removeprefix("Question: ")}
        | {"options": line.choices, "label": line.gold}
        for index, line in enumerate(read_json_lines(path, _Arc, "ARC-Easy"))
    ]


def read_piqa(path: Path, labels_path: Path) -> list[Item]:
    lines, labels = read_json_lines(path, _Piqa, "PIQA"), read_text(labels_path).split()
    if len(lines) != len(labels) or not set(labels) <= {"0", "1"}:
        raise InputError(
            f"{labels_path} must hold 0 or 1 for each of the {len(lines):,} questions."
        )
    return [
        {"id": str(index), "question": line.goal, "options": [line.sol1, line.sol2]}
        | {"label": int(label)}
        for index, (line, label) in enumerate(zip(lines, labels, strict=True))
    ]


def read_lambada(path: Path) -> list[Item]:
    """Split each passage at its last space, though a few last words then hold a line break."""
    parts = (line.text.rpartition(" ") for line in read_json_lines(path, _Lambada, "LAMBADA"))
    return [
        {"id": str(index), "context": context, "word": word}
        for index, (context, _, word) in enumerate(parts)
    ]


def read_blimp(path: Path, paradigm: str) -> list[Item]:
    return [
        {"id": f"{paradigm}:{index}", "part": paradigm}
        | {"good": line.sentence_good, "bad": line.sentence_bad}
        for index, line in enumerate(read_json_lines(path, _Blimp, "BLiMP"))
    ]
