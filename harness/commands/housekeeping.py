"""List what a results folder holds, and delete rows or weights from it."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.reading import counted
from bias_bench.leaderboard.analysis.marks import DamageLimits, run_of
from bias_bench.leaderboard.analysis.names import model_name, row_label, split_names
from bias_bench.leaderboard.analysis.records import Record, entries_of, grouped, make_records
from bias_bench.leaderboard.store.entries import Entry, Row, is_test
from bias_bench.leaderboard.store.store import Store
from bias_bench.leaderboard.store.versions import with_outdated

#: Is shown what would be deleted, and tells whether to go on.
Confirm = Callable[[str], bool]


class _StoredRow(NamedTuple):
    model: str
    label: str
    status: str
    entries: list[Entry]

    @property
    def title(self) -> str:
        status = "" if self.status == "latest" else f" ({self.status})"
        return f"{self.label}{status}{self.model and f' on {self.model}'}"


class ResultsFolder:
    """Lists and deletes what a results folder holds, as `bias-bench store` does.

    Args:
        out: The results folder.
    """

    def __init__(self, out: str | Path = "results") -> None:
        self._store = Store(out)
        if not (self._store.folder / "store.json").is_file():
            raise InputError(f"{self._store.folder} is not a results folder. Check --out.")

    def rows(self) -> list[dict[str, Any]]:
        """Return a dict for each row, with its status, seeds, date and size on disk."""
        tuned, described = self._store.tuned_models(), []
        for row in self._rows():
            weights = self._weights(row.entries, tuned)
            made = (
                entry.cell.provenance.finished for entry in row.entries if entry.cell.provenance
            )
            began = datetime.fromtimestamp(max(entry.order[0] for entry in row.entries), UTC)
            described.append(
                {
                    "model": row.model or None,
                    "label": row.label,
                    "status": row.status,
                    "seeds": sorted({e.row.seed for e in row.entries if e.row.seed is not None}),
                    "cells": len({entry.key for entry in row.entries if entry.key}),
                    "date": max(made, default=began.isoformat(timespec="seconds")),
                    "weight_bytes": _bytes(weights),
                    "bytes": _bytes([*weights, *self._cell_files(row.entries)]),
                }
            )
        return described

    def remove(
        self,
        row: str,
        model: str | None = None,
        all_versions: bool = False,
        confirm: Confirm | None = None,
    ) -> list[Path]:
        """Delete a row's scores and weights, and return the paths of the files.

        Args:
            row: The row's label. Without a hash it means the latest version.
            model: The model, if several have this row.
            all_versions: Whether the row's other versions are deleted too.
            confirm: A function that is given the list of what will go, and may return False.
        """
        stored = self._named(row, model, all_versions)
        identities = {_identity(entry.row) for version in stored for entry in version.entries}
        files = self._store.entry_files()
        doomed = {path: e for path, e in files.items() if _identity(e.row) in identities}
        others = [entry for path, entry in files.items() if path not in doomed]
        # Two labels can stand for one fit.
        paths = set(self._files(doomed.values())) - set(self._files(others))
        lines = [f"{version.title}: {counted(len(version.entries), 'cell')}" for version in stored]
        if not _agreed(confirm, "the scores and weights of", lines, paths):
            return []
        for entry in filter(is_test, doomed.values()):
            self._store.put_removed(entry.row)
        return _deleted([*doomed, *sorted(paths)])

    def prune(
        self,
        keep: str | Iterable[str] = (),
        old: bool = False,
        confirm: Confirm | None = None,
        all: bool = False,
    ) -> list[Path]:
        """Delete the weights of older versions and of trials, and return their paths. Scores stay.

        Args:
            keep: The rows whose weights stay.
            old: Asks for that default outright, and so rules out `all`.
            confirm: A function that is given the list of what will go, and may return False.
            all: Whether the latest weights go too. A fit can be repeated only with its code, its
                model and its data.
        """
        if old and all:
            raise InputError("--old and --all contradict each other. Give one.")
        rows, tuned = self._rows(), self._store.tuned_models()
        names = split_names(keep, {row.label for row in rows})
        kept = [row for name in names for row in self._named(name, None, on_any_model=True)]
        if not all:
            # A version stays until a later one has been measured, and not only tried.
            measured = _as_rows(make_records(with_outdated(self._store.entries()), DamageLimits()))
            kept += [row for row in [*rows, *measured] if row.status == "latest"]
        spared = {path for row in kept for path in self._weights(row.entries, tuned)}
        weights = [(row.title, set(self._weights(row.entries, tuned))) for row in rows]
        by_row = [(title, paths - spared) for title, paths in weights]
        owned = {path for _, paths in weights for path in paths}
        if all:
            stray = set(self._store.folder.glob("fits/*.safetensors")) - owned
            by_row.append(("fits and classifiers of no row", stray))
        lines = [f"{title}: {size_text(_bytes(paths))}" for title, paths in by_row if paths]
        paths = {path for _, row_paths in by_row for path in row_paths}
        is_agreed = paths and _agreed(confirm, "the weights, but not the scores, of", lines, paths)
        return _deleted(sorted(paths)) if is_agreed else []

    def drop_trial_weights(self, entries: Sequence[Entry], kept: Sequence[Entry]) -> None:
        """Delete the weights of a sweep's `entries`, unless `kept` or an ordinary row has them."""
        tuned = self._store.tuned_models()
        needed = self._weights([*kept, *self._store.entries()], tuned)
        _deleted(sorted(set(self._weights(entries, tuned)) - set(needed)))

    def _records(self, of_trials: bool) -> list[Record]:
        if of_trials:
            entries = [entry for entry in self._store.entry_files().values() if entry.is_trial]
        else:
            entries = with_outdated(self._store.attempts())
        return make_records(entries, DamageLimits())

    def _rows(self) -> list[_StoredRow]:
        return [row for of_trials in (False, True) for row in _as_rows(self._records(of_trials))]

    def _named(
        self, name: str, model: str | None, all_versions: bool = False, on_any_model: bool = False
    ) -> list[_StoredRow]:
        """Find a row among the ordinary ones, or else a trial with exactly this label."""
        records, trials = self._records(False), self._records(True)
        if name in {trial.label for trial in trials} - {record.label for record in records}:
            records = trials
        if not records:
            raise unknown("row", name, {trial.label for trial in trials})
        if model is not None:
            model = model_name(model, records)
            records = [record for record in records if record.model in (model, "")]
        label, rows = row_label(name, records), _as_rows(records)
        named = [row for row in rows if row.label == label]
        if len(named) > 1 and not on_any_model:
            raise InputError(f"Name one model with --model: {', '.join(r.model for r in named)}.")
        if not all_versions:
            return named
        wanted = _identity(named[0].entries[0].row)[:-1]
        return [row for row in rows if _identity(row.entries[0].row)[:-1] == wanted]

    def _files(self, entries: Iterable[Entry]) -> list[Path]:
        """List the files of the cells, fits and generated texts of some entries."""
        entries, folder = list(entries), self._store.folder
        keys = self._fit_keys(entries, self._store.tuned_models())
        fits = [path for path in folder.glob("fits/*.*") if path.name.partition(".")[0] in keys]
        texts = [
            path
            for path in folder.glob("texts/*.json")
            if (stored := self._store.texts(path.stem)) and stored.fit and stored.fit.key in keys
        ]
        return [*self._cell_files(entries), *filter(Path.is_file, fits), *texts]

    def _cell_files(self, entries: Iterable[Entry]) -> list[Path]:
        keys = {entry.key for entry in entries}
        paths = self._store.folder.glob("cells/*.*")
        return [path for path in paths if path.stem in keys]

    def _weights(self, entries: Sequence[Entry], tuned: dict[str, Row]) -> list[Path]:
        keys = self._fit_keys(entries, tuned)
        return [path for path in self._store.folder.glob("fits/*.safetensors") if path.stem in keys]

    @staticmethod
    def _fit_keys(entries: Sequence[Entry], tuned: dict[str, Row]) -> set[str]:
        runs = {run_of(entry.row) for entry in entries}
        keys = {entry.cell.fit.key for entry in entries if entry.cell.fit}
        return keys | {key for key, row in tuned.items() if run_of(row) in runs}


def size_text(size: int) -> str:
    """Return a number of bytes as people read it."""
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def _as_rows(records: Sequence[Record]) -> list[_StoredRow]:
    rows = []
    for (model, label), of_row in grouped(records, lambda r: (r.model, r.label)).items():
        entries = entries_of(of_row)
        status = "older" if all(entry.is_outdated for entry in entries) else "latest"
        rows.append(_StoredRow(model, label, "trial" if entries[0].is_trial else status, entries))
    return rows


def _identity(row: Row) -> tuple[str, str, str, str | None, str]:
    return row.model, row.weights, row.label, row.bias_type, row.recipe


def _bytes(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def _agreed(confirm: Confirm | None, what: str, lines: list[str], paths: set[Path]) -> bool:
    listed = "".join(f"\n  {line}" for line in lines)
    return not confirm or confirm(
        f"This frees {size_text(_bytes(paths))} by deleting {what}:{listed}"
    )


def _deleted(paths: list[Path]) -> list[Path]:
    for path in paths:
        path.unlink(missing_ok=True)
    return paths
