"""The rows that we measured and ship, which `--baselines` puts beside a user's."""

from collections.abc import Iterable, Sequence

from bias_bench.core.files import atomic
from bias_bench.leaderboard.store.entries import BASE, Cell, Entry
from bias_bench.leaderboard.store.shipped import FOLDER, is_shipped
from bias_bench.leaderboard.store.store import Store
from bias_bench.suites.suite import load_suite, suite_names


class Baselines:
    """The rows that we ship.

    Attributes:
        shipped: Their entries, with those of the variants and references in the papers' tables.
        entries: Those of our leaderboard: each method at its default options, and its control.
    """

    def __init__(self) -> None:
        self.store = Store(FOLDER)
        self.shipped = [
            entry.model_copy(update={"cell": _marked(entry.cell)})
            for entry in self.store.entries()
            if is_shipped(entry.row.label, bool(entry.row.options))
        ]
        self.entries = [e for e in self.shipped if e.row.weights and not e.row.options]

    def beside(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return our entries for the models, bias types and signatures of a user's `entries`.

        They take the user's names for the model and the suite. A row that the user has measured
        too is left out, so that no mean mixes their seeds with ours.
        """
        measured = {(entry.row.weights, entry.row.recipe) for entry in entries}
        built_in = {name: load_suite(name).bias_type for name in suite_names()}
        types = built_in | {entry.suite: kind for entry in entries if (kind := _bias_type(entry))}
        columns: dict[tuple[str, str], dict[tuple[str, str], None]] = {}
        for entry in entries:
            column = entry.row.weights, str(entry.cell.signature)
            columns.setdefault(column, {})[entry.row.model, entry.suite] = None
        joining = {}
        for entry in self.entries:
            row = entry.row
            if row.method == BASE or (row.weights, row.recipe) in measured:
                continue
            for model, suite in columns.get((row.weights, str(entry.cell.signature)), ()):
                if built_in[entry.suite] == types.get(suite, "gender"):
                    names = {"row": row.model_copy(update={"model": model}), "suite": suite}
                    joining[model, suite, entry.key] = entry.model_copy(update=names)
        return list(joining.values())

    def completing(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return all our entries but those that a user's `entries` replace.

        A method's row is replaced whole, so that it never mixes two fits. The untouched model's is
        replaced cell by cell.
        """

        def place(entry: Entry) -> tuple[str, str, str]:
            column = str(entry.cell.signature) if entry.row.method == BASE else ""
            return entry.row.weights, entry.row.recipe, column

        measured = {place(entry) for entry in entries if entry.key and not entry.is_outdated}
        return [entry for entry in self.shipped if place(entry) not in measured]

    def lend_base_cells(self, keys: Iterable[str], store: Store) -> None:
        """Copy our cells of an untouched model to a store that needs them under these `keys`."""
        cells = {entry.key: entry.cell for entry in self.entries if entry.row.method == BASE}
        for key in keys:
            if key in cells and not store.cell(key):
                if (rows := self.store.folder / "cells" / f"{key}.parquet").is_file():
                    with atomic(store.folder / "cells" / rows.name) as scratch:
                        scratch.write_bytes(rows.read_bytes())
                store.put_cell(key, cells[key], None)

    def mismatch(self, entries: Sequence[Entry]) -> list[str]:
        """Say, for each model of `entries` with which we share no column, why that is."""
        ours = {(entry.row.weights, str(entry.cell.signature)) for entry in self.entries}
        shared = {e.row.weights for e in entries if (e.row.weights, str(e.cell.signature)) in ours}
        models = {entry.row.weights: entry.row.model for entry in self.entries}
        lacking = {
            e.row.model: e.row.weights for e in entries if e.row.weights not in {"", *shared}
        }
        return [
            f"No baseline joins {model}: "
            + (
                "ours have other signatures. Use a suite's own data and options, without --limit."
                if weights in models
                else f"its files are not those of {', '.join(sorted(set(models.values())))}."
            )
            for model, weights in lacking.items()
        ]


def _bias_type(entry: Entry) -> str | None:
    signature = entry.cell.signature
    return entry.row.bias_type or (signature.options.get("domain") if signature else None)


def _marked(cell: Cell) -> Cell:
    return cell.model_copy(update={"is_baseline": True})
