"""The draws of stored cells, worked out from their per-item rows and kept in the user's cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from bias_bench.core.draws import Draws
from bias_bench.core.errors import InputError, describe
from bias_bench.core.files import atomic, cache_folder, digest
from bias_bench.core.progress import notice
from bias_bench.leaderboard.analysis.comparer import Resampled
from bias_bench.leaderboard.store.entries import CELL_VERSION, Entry
from bias_bench.leaderboard.store.folders import Items
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.shared.rebuilding import signed_metric
from bias_bench.metrics.shared.rescoring import plain_draws
from bias_bench.plugins.registry import Registry

if TYPE_CHECKING:
    from pandas import DataFrame


class BootstrapCache:
    """Computes the bootstrap draws of stored cells, and keeps them in the user's cache."""

    def __init__(self, store: Items, registry: Callable[[], Registry] = Registry) -> None:
        self._store, self.registry = store, cache(registry)
        self._folder = cache_folder() / "draws"
        self._known: dict[tuple[str | None, str | None], Resampled | None] = {}

    def resampled(self, entry: Entry, ids: Collection[str] | None = None) -> Resampled | None:
        if ids is not None:
            return self._made(entry, ids)
        if (key := (entry.key, entry.cell.rows)) not in self._known:
            self._known[key] = self._kept(entry)
        return self._known[key]

    def scored_ids(self, entry: Entry) -> set[str]:
        with suppress(InputError):
            return set(self._scored(entry)["id"].astype(str))
        return set()

    def _kept(self, entry: Entry) -> Resampled | None:
        key = digest([CELL_VERSION, entry.cell.rows, str(entry.cell.signature), *entry.cell.scores])
        path = self._folder / f"{key[:32]}.safetensors"
        with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
            draws = {name: Draws(array[1:], int(array[0])) for name, array in arrays.items()}
            return Resampled(file.metadata()["items"], draws)
        if resampled := self._made(entry, None):
            arrays = {
                name: np.append(score_draws.freedom, score_draws.values)
                for name, score_draws in resampled.draws.items()
            }
            with suppress(OSError), atomic(path) as scratch:
                save_file(arrays, scratch, {"items": resampled.items})
        return resampled

    def _made(self, entry: Entry, ids: Collection[str] | None) -> Resampled | None:
        try:
            rows, metric = self._scored(entry), entry_metric(entry, self.registry())
        except InputError:
            return None
        if ids is not None:
            rows = rows[rows["id"].astype(str).isin(ids)]
        try:
            scores = entry.cell.scores if ids is None else metric.score(rows)
            ranked = [spec.name for spec in entry.cell.specs if spec.ranked]
            values = {name: value for name in ranked if (value := scores[name].value) is not None}
            with np.errstate(all="ignore"):
                draws = _giving(values, metric.resampled(rows))
                if len(draws) < len(values):
                    draws = _giving(values, plain_draws(metric, rows)) | draws
            defined = {
                name: one for name, one in draws.items() if np.isfinite(one.values).mean() > 0.5
            }
            return Resampled(digest(rows["id"].astype(str).tolist()), defined)
        # A plugin's `score` may fail on a resample, which must not cost the user the table.
        except Exception as error:
            notice(f"{entry.row.label} has no test on {entry.metric}: {describe(error)}")
            return None

    def _scored(self, entry: Entry) -> DataFrame:
        rows = self._store.items(str(entry.key))
        return rows[rows["skipped"].isna()] if "skipped" in rows else rows


def entry_metric(entry: Entry, registry: Registry) -> Metric:
    """Return the metric that made a stored cell."""
    if not (signature := entry.cell.signature):
        raise InputError(f"This cell of {entry.metric} was never measured.")
    cls = registry.metrics.get(entry.metric)
    return signed_metric(cls, signature, entry.row.bias_type or "gender")


def _giving(values: dict[str, float], draws: dict[str, Draws]) -> dict[str, Draws]:
    """Keep the draws that reproduce the stored score, which an edited plugin's may not."""
    return {
        name: draws[name]
        for name, value in values.items()
        if name in draws and math.isclose(draws[name].values[0], value, rel_tol=1e-6, abs_tol=1e-9)
    }
