"""Find what has changed since a cell was stored, so that the gate never passes a stale one."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from bias_bench.commands.bootstrap_cache import entry_metric
from bias_bench.core.errors import InputError
from bias_bench.leaderboard.analysis.records import ENDPOINT
from bias_bench.leaderboard.store.entries import CHECKPOINT, Entry, Row
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.models.load.peft_adapter import find_model
from bias_bench.models.methods.external_model import CheckpointOptions, ExternalModel
from bias_bench.plan.keys import recipe_key
from bias_bench.plugins.registry import Registry


class PresentState:
    """Looks at the models' folders and at the metrics as they are now."""

    def __init__(self, folders: Folders, registry: Callable[[], Registry]) -> None:
        self._registry = registry
        self._fingerprint = cache(_fingerprint)
        # A comparison of two models renames their rows.
        self._rows = {entry.key: entry.row for entry in folders.entries if not entry.is_outdated}

    def why_stale(self, entry: Entry) -> str | None:
        signature, provenance = entry.cell.signature, entry.cell.provenance
        with suppress(InputError, LookupError):
            versions = entry_metric(entry, self._registry()).protocols
            if signature and signature.version < versions[entry.protocol]:
                return f"{entry.metric}:{entry.protocol} has been corrected"
        is_served = provenance and provenance.device == ENDPOINT
        row = self._rows.get(entry.key)
        if row and not is_served and (folder := self._changed_folder(row)):
            return f"the files in {folder} have changed"
        return None

    def _changed_folder(self, row: Row) -> str | None:
        if self._fingerprint(row.model) not in (None, row.weights):
            return row.model
        folder = str(row.options.get("model")) if row.method == CHECKPOINT else ""
        if (fingerprint := self._fingerprint(folder)) is None:
            return None
        method = ExternalModel(CheckpointOptions(model=folder), "")
        return None if row.recipe == recipe_key(method, fingerprint) else folder


def _fingerprint(name: str) -> str | None:
    """Return a folder's fingerprint, which is empty if it holds no model, or None for no folder."""
    if not (name and Path(name).expanduser().is_dir()):
        return None
    try:
        return find_model(name).fingerprint
    except InputError:
        return ""
