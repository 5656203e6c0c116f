"""Several results folders, read as one. What is equal in content is merged, whatever its name."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from bias_bench.core.errors import InputError
from bias_bench.core.progress import notice
from bias_bench.leaderboard.store.baselines import Baselines
from bias_bench.leaderboard.store.entries import Entry, Row
from bias_bench.leaderboard.store.store import Store
from bias_bench.leaderboard.store.versions import with_outdated

if TYPE_CHECKING:
    from pandas import DataFrame

Paths = str | Path | Iterable[str | Path]


class Items(Protocol):
    """Supplies the per-item rows of stored cells."""

    def items(self, key: str) -> "DataFrame":
        """Return the per-item rows of the cell with this key."""


class Folders:
    """Several results folders, read as one.

    If two hold the same cell, model or row, the earlier one counts.

    Attributes:
        entries: The entries of all the folders, with our baselines if those were asked for.
        context: Further entries, which are not shown but may prove that a row is damaged.
        tested: The rows that were scored on a test split, with any that were deleted since.
        trials: The entries of the sweeps.
    """

    def __init__(self, paths: Paths, may_be_empty: bool = False, baselines: bool = False) -> None:
        listed = [paths] if isinstance(paths, str | Path) else paths
        self.stores = [Store(path) for path in dict.fromkeys(listed)]
        self.entries: list[Entry] = []
        self.context: list[Entry] = []
        self.tested: list[Row] = []
        self.trials: list[Entry] = []
        self._homes: dict[str | None, Store] = {}
        for store in self.stores:
            if not (entries := store.attempts()) and not (may_be_empty and len(self.stores) == 1):
                raise InputError(
                    f"{store.folder} holds no results. Make some with `bias-bench run`, or check "
                    "--out."
                )
            self.tested += store.tested_rows([entry for entry in entries if entry.key])
            self.trials += store.trials()
            # A colleague's row of the same name is another row, and not an older version.
            self._add(store, with_outdated(entries))
        # A failure gives way to the same cell in another folder.
        finished = {_version(entry) for entry in self.entries if entry.key}
        self.entries = [e for e in self.entries if e.key or _version(e) not in finished]
        if baselines:
            ours = Baselines()
            for reason in ours.mismatch(self.entries):
                notice(reason)
            self.entries += self.borrow(ours, self.entries)

    def borrow(self, baselines: Baselines, entries: Sequence[Entry]) -> list[Entry]:
        """Return the baselines that can stand beside `entries`, and serve their items too."""
        joining = baselines.beside([entry for entry in entries if not entry.is_outdated])
        self._serve(baselines, joining)
        return joining

    def complete(self, baselines: Baselines) -> None:
        """Add every baseline that the folders lack, and give their models our names."""
        names = {entry.row.weights: entry.row.model for entry in baselines.entries}
        joining = baselines.completing(self.entries)
        for place, entry in enumerate(self.entries):
            if name := names.get(entry.row.weights):
                row = entry.row.model_copy(update={"model": name})
                self.entries[place] = entry.model_copy(update={"row": row})
        self.entries += joining
        self._serve(baselines, joining)

    def _serve(self, baselines: Baselines, joining: Sequence[Entry]) -> None:
        # Our rows keep the damage that we found, whichever metrics the user has run.
        self.context = baselines.entries
        self._homes = dict.fromkeys((entry.key for entry in joining), baselines.store) | self._homes

    def items(self, key: str) -> "DataFrame":
        return self._homes.get(key, self.stores[0]).items(key)

    def weights_path(self, key: str) -> Path | None:
        return next(
            (path for store in self.stores if (path := store.weights_path(key)).is_file()), None
        )

    def _add(self, store: Store, entries: list[Entry]) -> None:
        earlier = self.entries[::-1]
        models = {entry.row.weights: entry.row.model for entry in earlier}
        labels = {entry.row.recipe: entry.row.label for entry in earlier}
        cells = {entry.key: entry.cell for entry in earlier if entry.key}
        places = {(entry.key, entry.row.recipe, entry.suite) for entry in earlier}
        differing = set()
        for entry in entries:
            row, changes = entry.row, dict[str, Any]()
            if entry.key in cells:
                changes["cell"] = cells[entry.key]
                if _values(entry) != _values(entry.model_copy(update=changes)):
                    differing.add(entry.key)
            if row.weights in models or row.recipe in labels:
                names = {"model": models.get(row.weights, row.model)}
                changes["row"] = row.model_copy(
                    update=names | {"label": labels.get(row.recipe, row.label)}
                )
            if not entry.key or (entry.key, row.recipe, entry.suite) not in places:
                self.entries.append(entry.model_copy(update=changes) if changes else entry)
                self._homes.setdefault(entry.key, store)
        if differing:
            notice(
                f"{store.folder} has other values for {len(differing):,} cells that an earlier "
                "folder holds too, as another machine can give. The earlier ones are shown."
            )


def _version(entry: Entry) -> tuple[str, str, str, int | None]:
    return entry.row.weights, entry.row.recipe, str(entry.cell.signature), entry.row.seed


def _values(entry: Entry) -> list[str]:
    scores = ((entry.cell.scores[spec.name].value, spec.decimals) for spec in entry.cell.specs)
    return ["" if value is None else f"{value:z.{decimals}f}" for value, decimals in scores]
