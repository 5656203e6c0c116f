"""The record of a generation job, from which it resumes: its settings, then a line per batch."""

import json
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from bias_bench.core.errors import InputError
from bias_bench.core.files import write_text


class Attempt(BaseModel):
    """One try at a bundle. `first` is the group whose sentence the model was asked for."""

    attributes: tuple[str, ...]
    first: int
    target: str
    sentences: tuple[str, ...] = ()
    rejected: str | None = None


_BATCH = TypeAdapter(list[Attempt])


class Journal:
    """The file of every attempt so far, from which an interrupted job resumes."""

    def __init__(self, out: Path, settings: dict[str, object]) -> None:
        self.path = out.with_name(f"{out.name}.journal")
        self.settings = settings
        self.attempts: list[Attempt] = []
        if self.path.exists():
            self._resume(out)
        elif out.exists():
            raise InputError(
                f"{out} exists and has no journal to resume from. Choose another --out."
            )

    def _resume(self, out: Path) -> None:
        content = self.path.read_bytes()
        # What follows the last newline is a batch that was cut off while it was being written.
        *lines, torn = content.split(b"\n")
        try:
            before = dict(json.loads(lines[0]))
            self.attempts = [
                attempt for line in lines[1:] for attempt in _BATCH.validate_json(line)
            ]
        except (ValueError, TypeError, IndexError):
            raise InputError(f"{self.path} is damaged. Choose another --out.") from None
        for name, value in self.settings.items():
            if before.get(name) != value:
                raise InputError(
                    f"{out} was begun with {name} {before.get(name)}, not {value}. "
                    "Repeat that setting to resume, or choose another --out."
                )
        if torn:
            with self.path.open("r+b") as file:
                file.truncate(len(content) - len(torn))

    def begin(self) -> None:
        if not self.path.exists():
            write_text(self.path, json.dumps(self.settings) + "\n")

    def add(self, batch: list[Attempt]) -> None:
        with self.path.open("ab") as file:
            file.write(_BATCH.dump_json(batch) + b"\n")
        self.attempts += batch
