"""The results folder. Every write is atomic, and several processes can share it."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError
from bias_bench.core.files import atomic, digest, require_writable, write_text, writing
from bias_bench.core.progress import notice
from bias_bench.leaderboard.store.entries import CELL_VERSION, Cell, Entry, Fit, Row, Texts, is_test
from bias_bench.leaderboard.store.migration import current_cell, current_fit, current_rows
from bias_bench.leaderboard.store.versions import with_outdated

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT = 1
#: A half-written file that is older than this was left by a run that was killed.
SCRATCH_SECONDS = 3600
PARQUET_END = b"PAR1"
#: These make the rows a fifth smaller than pandas's defaults do.
PARQUET_OPTIONS: dict[str, Any] = {
    "compression": "zstd",
    "compression_level": 12,
    "use_dictionary": False,
}
MADE_AGAIN = "Repeat the run that made it to compute it again."
Stored = TypeVar("Stored", bound=BaseModel)


class _Model(BaseModel):
    kind: Kind


class _FitItems(BaseModel):
    items: list[dict[str, Any]]


class Store:
    """A results folder, which holds fits, generated texts, cells and their places in tables."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._marker = self.folder / "store.json"
        if self._marker.is_file():
            self._check_format()

    def _check_format(self) -> None:
        try:
            stored_format = json.loads(self._marker.read_bytes())["format"]
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(
                f"{self._marker} is damaged or is another program's. "
                "Delete it, or choose another --out."
            ) from None
        if stored_format != FORMAT:
            raise InputError(
                f"{self.folder} has store format {stored_format}, and this release reads {FORMAT}. "
                "Upgrade bias-bench, or choose another --out."
            )

    def create(self) -> None:
        for part in ("", "models", "fits", "texts", "cells", "entries", "locks"):
            require_writable(self.folder / part)
        if not self._marker.is_file():
            write_text(self._marker, json.dumps({"format": FORMAT}))
        for scratch in self.folder.glob("fits/**/.*tmp*"):
            with suppress(OSError):
                if time.time() - scratch.stat().st_mtime > SCRATCH_SECONDS:
                    scratch.unlink()

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Lock a key during its work, so that another process waits and does not repeat it."""
        lock = FileLock(path := self.folder / "locks" / key)
        with writing(path), suppress(Timeout):
            lock.acquire(timeout=0)
        if not lock.is_locked:
            notice("Waiting for another run that is doing the same work.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def model_kind(self, weights: str) -> Kind | None:
        """Return a model's stored kind, so that a repeated run can plan without transformers."""
        noted = _read(_Model, self.folder / "models" / f"{weights[:32]}.json")
        return noted.kind if noted else None

    def put_model_kind(self, weights: str, kind: Kind) -> None:
        path = self.folder / "models" / f"{weights[:32]}.json"
        write_text(path, _Model(kind=kind).model_dump_json())

    def weights_path(self, key: str) -> Path:
        return self.folder / "fits" / f"{key}.safetensors"

    def tuned_path(self, key: str, row: Row) -> Path:
        """Return the file of a fine-tuned model, and note the row with which it may be deleted."""
        path = self.weights_path(key)
        if not (owner := path.with_suffix(".row.json")).is_file():
            write_text(owner, row.model_dump_json())
        return path

    def tuned_models(self) -> dict[str, Row]:
        """Return the row of each fine-tuned model, by that model's key."""
        rows = {path.name: _read(Row, path) for path in self.folder.glob("fits/*.row.json")}
        return {name.partition(".")[0]: row for name, row in rows.items() if row}

    def fit(self, key: str) -> Fit | None:
        path = self.weights_path(key)
        try:
            with safe_open(path, "numpy"):
                return current_fit(_read(Fit, path.with_suffix(".json")))
        except FileNotFoundError:
            return None
        except SafetensorError:
            _damaged(path)
            return None

    def put_fit(self, fit: Fit) -> None:
        """Call it once the weights are at `weights_path`: this is what makes them count."""
        path = self.weights_path(fit.key)
        if items := fit.report.items:
            write_text(path.with_suffix(".items.json"), _FitItems(items=items).model_dump_json())
        write_text(path.with_suffix(".json"), fit.model_dump_json())

    def fit_items(self, key: str) -> list[dict[str, Any]]:
        path = self.weights_path(key).with_suffix(".items.json")
        stored = _read(_FitItems, path, "Fit the method again, under another --out, to make it.")
        return stored.items if stored else []

    def texts(self, key: str) -> Texts | None:
        texts = _read(Texts, self.folder / "texts" / f"{key}.json")
        return texts and texts.model_copy(update={"fit": current_fit(texts.fit)})

    def put_texts(self, key: str, texts: Texts) -> None:
        write_text(self.folder / "texts" / f"{key}.json", texts.model_dump_json())

    def cell(self, key: str) -> Cell | None:
        path = self.folder / "cells" / f"{key}.json"
        cell, rows = _read(Cell, path), path.with_suffix(".parquet")
        if cell and rows.is_file() and not rows.read_bytes().endswith(PARQUET_END):
            _damaged(rows)
            return None
        return cell and current_cell(cell, partial(self.items, key))

    def migrate_cell(self, key: str, units: Mapping[str, str]) -> None:
        """Write a cell of an earlier release back in today's shape, given its items' `units`."""
        stored = _read(Cell, self.folder / "cells" / f"{key}.json")
        if stored and stored.version < CELL_VERSION:
            read_rows = cache(lambda: current_rows(stored, self._rows(key), units))
            cell = current_cell(stored, read_rows)
            if cell.version == CELL_VERSION:
                self.put_cell(key, cell, None if cell.rows == stored.rows else read_rows())

    def put_cell(self, key: str, cell: Cell, rows: "DataFrame | None") -> None:
        if rows is not None:
            with atomic(self.folder / "cells" / f"{key}.parquet") as scratch:
                rows.to_parquet(scratch, index=False, **PARQUET_OPTIONS)
        write_text(self.folder / "cells" / f"{key}.json", cell.model_dump_json())

    def items(self, key: str) -> "DataFrame":
        """Return a cell's per-item rows."""
        rows, cell = self._rows(key), _read(Cell, self.folder / "cells" / f"{key}.json")
        return current_rows(cell, rows) if cell and cell.version < CELL_VERSION else rows

    def _rows(self, key: str) -> "DataFrame":
        from pyarrow.parquet import ParquetFile

        path = self.folder / "cells" / f"{key}.parquet"
        if not path.is_file():
            raise InputError(f"{self.folder} holds no per-item rows for the cell {key}.")
        try:
            with ParquetFile(path) as file:
                rows: DataFrame = file.read(use_threads=False).to_pandas(use_threads=False)
        except (OSError, ValueError):
            raise InputError(f"{path} is damaged. Delete its .json. {MADE_AGAIN}") from None
        if "id" not in rows:
            # Such rows can be paired only by their place, and only with as many others.
            rows["id"] = [f"{place}/{len(rows)}" for place in range(len(rows))]
        return rows

    def entry_path(self, entry: Entry) -> Path:
        name = digest([entry.row.model, entry.row.label, entry.suite, entry.key])[:32]
        return self.folder / ("trials" if entry.is_trial else "entries") / f"{name}.json"

    def put_entry(self, entry: Entry, is_whole_suite: bool = False) -> Entry:
        """Store an entry, and return it with the family that it keeps.

        That is its first one, unless a run of a whole suite puts it in a larger one.
        """
        stored = entry
        if earlier := _read(Entry, path := self.entry_path(entry)):
            if not (is_whole_suite and len(entry.family) > len(earlier.family)):
                entry = entry.model_copy(update={"family": earlier.family})
            times = {"order": earlier.order, "revived": entry.revived or earlier.revived}
            stored = entry.model_copy(update=times)
        if stored != earlier:
            write_text(path, stored.model_dump_json())
        return entry

    def make_latest(self, entries: Sequence[Entry], began: float) -> None:
        """Make each entry that a run has just reused the latest version under its names.

        It is not, if another version of its model or method was run under those names in between.
        """
        stored = with_outdated([*self._entries("entries"), *self._entries("failures")])
        outdated = {self.entry_path(entry) for entry in stored if entry.is_outdated}
        for entry in entries:
            if entry.key and self.entry_path(entry) in outdated:
                self.put_entry(entry.model_copy(update={"revived": began}))

    def entries(self) -> list[Entry]:
        """Return the entries in order. If a cell was measured again, only the latest counts."""
        entries = self._entries("entries")
        latest = {_place(entry): entry.key for entry in entries}
        return [entry for entry in entries if entry.key == latest[_place(entry)]]

    def attempts(self) -> list[Entry]:
        """Return `entries` with the cells that failed or are unfinished, each of which takes the
        place of any earlier result.
        """
        entries = self.entries()
        finished = {_place(entry): entry.time for entry in sorted(entries, key=lambda e: e.time)}
        failures = [e for e in self._entries("failures") if e.time > finished.get(_place(e), -1)]
        failed = set(map(_place, failures))
        standing = [entry for entry in entries if _place(entry) not in failed]
        return sorted([*standing, *failures], key=lambda entry: entry.order)

    def trials(self) -> list[Entry]:
        return self._entries("trials")

    def entry_files(self) -> dict[Path, Entry]:
        """Return every entry by its file, with trials, failures and cells measured again."""
        parts = ("entries", "trials", "failures")
        paths = (path for part in parts for path in self.folder.glob(f"{part}/*.json"))
        stored = [(path, entry) for path in paths if (entry := self._entry(path))]
        return dict(sorted(stored, key=lambda pair: pair[1].order))

    def put_removed(self, row: Row) -> None:
        """Remember that a row which is being deleted was scored on a test split."""
        name = digest([row.weights, row.recipe])[:32]
        write_text(self.folder / "removed" / f"{name}.json", row.model_dump_json())

    def tested_rows(self, entries: Sequence[Entry]) -> list[Row]:
        """Return the rows of `entries`, and the deleted ones, that were scored on a test split."""
        removed = (_read(Row, path) for path in self.folder.glob("removed/*.json"))
        return [*(entry.row for entry in entries if is_test(entry)), *filter(None, removed)]

    def put_failure(self, entry: Entry) -> None:
        """Note that a cell failed or is unfinished, so that no older result passes for it."""
        name = digest([_attempt(entry), _place(entry), entry.suite, entry.metric])[:32]
        write_text(self.folder / "failures" / f"{name}.json", entry.model_dump_json())

    def failure_files(self) -> set[Path]:
        return set(self.folder.glob("failures/*.json"))

    def put_refusal(self, model: str, weights: str, reason: str) -> None:
        """Note that a run refused new `weights` under the name of a model that has results."""
        earlier = [entry for entry in self.entries() if entry.row.model == model]
        latest = max(earlier, key=lambda entry: (entry.time, -entry.order[1]), default=None)
        if latest and latest.row.weights != weights:
            cell = Cell.missing(latest.cell.signature, latest.cell.specs, reason)
            row = latest.row.model_copy(update={"weights": weights})
            changes = {"row": row, "cell": cell, "order": (time.time(), 0)}
            self.put_failure(latest.model_copy(update=changes | {"key": None, "revived": None}))

    def drop_failures(self, entries: Sequence[Entry]) -> None:
        """Forget the failures of the rows that a run has just tried, apart from its own, and any
        that hides an older result which it did not measure again.
        """
        tried = set(map(_attempt, entries))
        failed = {(_place(entry), entry.order) for entry in entries if not entry.key}
        hidden = set(map(_place, self._entries("entries"))) - set(map(_place, entries))
        for path in self.failure_files():
            if (failure := _read(Entry, path)) and _attempt(failure) in tried:
                place = _place(failure)
                if (place, failure.order) not in failed and place not in hidden:
                    path.unlink(missing_ok=True)

    def _entries(self, part: str) -> list[Entry]:
        entries = map(self._entry, self.folder.glob(f"{part}/*.json"))
        return sorted(filter(None, entries), key=lambda entry: entry.order)

    def _entry(self, path: Path) -> Entry | None:
        entry = _read(Entry, path)
        if not entry or entry.cell.version >= CELL_VERSION:
            return entry
        cell = current_cell(
            entry.cell, lambda: current_rows(entry.cell, self._rows(str(entry.key)))
        )
        return entry.model_copy(update={"cell": cell})


def _place(entry: Entry) -> tuple[str, str, str, int | None]:
    """Identify what an entry measures, whatever its names and key."""
    return entry.row.weights, entry.row.recipe, str(entry.cell.signature), entry.row.seed


def _attempt(entry: Entry) -> tuple[str, str, str | None, int | None]:
    """Identify a row and a seed by the names that a run gave them, whatever their content."""
    return entry.row.model, entry.row.label, entry.row.bias_type, entry.row.seed


def _read(kind: type[Stored], path: Path, fix: str = MADE_AGAIN) -> Stored | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        _damaged(path, fix)
        return None


def _damaged(path: Path, fix: str = MADE_AGAIN) -> None:
    notice(f"Ignoring {path}, which is damaged. {fix}")
