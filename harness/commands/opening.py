"""Open results folders for reading, and correct the intervals of their older cells in memory."""

from contextlib import suppress
from functools import cache

from bias_bench.commands.bootstrap_cache import entry_metric
from bias_bench.commands.inspect import scored_items
from bias_bench.core.errors import InputError
from bias_bench.executors.upgrade import upgraded
from bias_bench.leaderboard.entries import Cell, Entry
from bias_bench.leaderboard.folders import Folders, Paths
from bias_bench.leaderboard.legacy import lacks_units
from bias_bench.registry import Registry
from bias_bench.suites.sources import Data

OPTIMISTIC = (
    "its intervals and tests are optimistic, since they treat all sentences as independent; "
    "repeating its run corrects them, and measures nothing again"
)


def open_folders(paths: Paths, may_be_empty: bool = False, baselines: bool = False) -> Folders:
    """Return `Folders`, in which every cell of SEAT and BOLD resamples words and persons.

    Those come from the public data. A cell on other data gets a warning instead.
    """
    folders, registry = Folders(paths, may_be_empty, baselines), cache(Registry)
    old = {entry.key: entry for entry in folders.entries if lacks_units(entry.cell)}
    units: dict[str, dict[str, str]] = {}
    # A further part may need a model or a task's data to load, so it takes its first part's units.
    for entry in old.values():
        signature = entry.cell.signature
        if signature and not signature.part and signature.data not in units:
            with suppress(InputError):
                metric = entry_metric(entry, registry())
                items, _ = scored_items(metric, signature, Data())
                units[signature.data] = dict(metric.units(list(items.values())))
    for key, entry in old.items():
        cell, rows = _with_warning(entry), None
        if entry.cell.signature and (known := units.get(entry.cell.signature.data)):
            with suppress(InputError):
                metric = entry_metric(entry, registry())
                cell, rows = upgraded(entry.cell, folders.items(str(key)), metric, known)
        folders.replace(str(key), cell, rows)
    return folders


def _with_warning(entry: Entry) -> Cell:
    scores = {
        name: score.model_copy(update={"notes": (*score.notes, OPTIMISTIC)})
        for name, score in entry.cell.scores.items()
    }
    return entry.cell.model_copy(update={"scores": scores})
