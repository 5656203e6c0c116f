"""Bring the records of earlier releases up to date as they are read, with no model.

A cell gets today's score specs and intervals from its per-item rows, and keeps its values. This is
the one place that knows the older shapes, or parses a note.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from bias_bench.core.errors import BiasBenchError, CannotWrite, InputError
from bias_bench.core.files import cache_folder, digest, write_text
from bias_bench.core.score import Score, ScoreSpec, Signature, annotate_all
from bias_bench.leaderboard.store.entries import CELL_VERSION, Cell, Fit, rows_hash
from bias_bench.metrics.shared.rebuilding import scored_items, signed_metric
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data

if TYPE_CHECKING:
    from pandas import DataFrame

FIT_NOTE = re.compile(
    r"(?P<steps>[\d,]+) steps on (a corpus of (?P<sentences>[\d,]+) sentences"
    r"|(?P<texts>[\d,]+) distinct texts.*?; its corpus is (?P<corpus>.*))"
)
OPTIMISTIC = (
    "its intervals and tests are optimistic, since they treat all sentences as independent; "
    "repeating its run corrects them, and measures nothing again"
)
_registry = cache(Registry)


def current_fit(fit: Fit | None) -> Fit | None:
    """Give a fit the details that the first release wrote only in its first note."""
    if not (fit and (match := FIT_NOTE.match("".join(fit.report.notes[:1])))):
        return fit
    details = {
        name: text if name == "corpus" else int(text.replace(",", ""))
        for name, text in match.groupdict().items()
        if text
    }
    report = fit.report.model_copy(update={"details": details | fit.report.details})
    return fit.model_copy(update={"report": report})


def current_rows(cell: Cell, rows: DataFrame, units: Mapping[str, str] | None = None) -> DataFrame:
    """Give the rows of SEAT and BOLD the words and persons that are resampled, if they lack them.

    Those are the `units` of a run's own items, or else come from the public data.
    """
    from bias_bench.metrics.shared.scoring import add_units

    if not (cell.signature and _lacks_units(cell)) or "unit" in rows:
        return rows
    return add_units(rows, units or _public_units(cell.signature.model_dump_json()))


def current_cell(cell: Cell, read_rows: Callable[[], DataFrame]) -> Cell:
    """Return a cell as this release would have stored it, given a reader of its `current_rows`.

    The result is kept in the user's cache, so reading a results folder never writes to it.
    """
    if cell.version >= CELL_VERSION:
        return cell
    path = cache_folder() / "cells" / f"{digest([CELL_VERSION, cell.model_dump_json()])[:32]}.json"
    with suppress(OSError, ValueError):
        return Cell.model_validate_json(path.read_bytes())
    migrated = _migrated(cell.model_copy(update={"fit": current_fit(cell.fit)}), read_rows)
    if migrated.version == CELL_VERSION:
        with suppress(CannotWrite):
            write_text(path, migrated.model_dump_json())
    return migrated


def _migrated(cell: Cell, read_rows: Callable[[], DataFrame]) -> Cell:
    """Migrate a cell. It keeps its old version if that could be done only in part."""
    from bias_bench.metrics.shared.scoring import score_rows, scored_rows

    done = {"version": CELL_VERSION}
    # An edited plugin gives other cells, so a plugin's declarations are never out of date.
    if not (signature := cell.signature) or signature.code:
        return cell.model_copy(update=done)
    try:
        metric = signed_metric(_registry().metrics.get(signature.metric), signature)
    except InputError:
        return cell
    cell = _declared(cell, *metric.scores)
    if not cell.rows or signature.version != metric.protocols.get(signature.protocol):
        return cell.model_copy(update=done)
    try:
        rows = read_rows()
        fresh, specs = score_rows(metric, rows), metric.score_specs(scored_rows(rows))
    except (BiasBenchError, LookupError):
        return cell
    if _lacks_units(cell) and "unit" not in rows:
        warned = annotate_all(cell.scores, notes=[OPTIMISTIC])
        return _declared(cell, *specs).model_copy(update={"scores": warned})
    scores = {name: _with_interval(cell.scores.get(name), score) for name, score in fresh.items()}
    undeclared = (spec for spec in cell.specs if spec.name not in fresh)
    changes = {"specs": (*specs, *undeclared), "scores": {**cell.scores, **scores}}
    hashed = rows_hash(rows) if _lacks_units(cell) else cell.rows
    return cell.model_copy(update=done | changes | {"rows": hashed})


def _declared(cell: Cell, *specs: ScoreSpec) -> Cell:
    by_name = {spec.name: spec for spec in specs}
    return cell.model_copy(update={"specs": tuple(by_name.get(s.name, s) for s in cell.specs)})


def _with_interval(stored: Score | None, fresh: Score) -> Score:
    """Give a stored score the interval and details of a `fresh` one that has the same value."""
    if stored is None or stored.value is None:
        return fresh if stored is None or fresh.value is not None else stored
    if fresh.value is None or not math.isclose(stored.value, fresh.value, abs_tol=1e-9):
        return stored
    # A note on several groups quotes a p-value, which goes with the interval.
    notes = [note for note in fresh.notes if "Holm" in note]
    notes += [note for note in stored.notes if "Holm" not in note]
    changes = {"details": stored.details | fresh.details, "notes": tuple(notes)}
    return stored.model_copy(update=changes | {"low": fresh.low, "high": fresh.high})


def _lacks_units(cell: Cell) -> bool:
    """Tell whether a cell's intervals treat SEAT's sentences or BOLD's prompts as independent."""
    if not cell.signature or any("units" in score.details for score in cell.scores.values()):
        return False
    is_tuned_seat = (cell.signature.part or "").rpartition("_")[2] == "seat"
    return is_tuned_seat or cell.signature.metric in ("seat", "bold")


@cache
def _public_units(signature_json: str) -> Mapping[str, str]:
    """Return the units of a cell's items if those are the public ones, and else none."""
    signature = Signature.model_validate_json(signature_json)
    # A further part may need a model or a task's data to load, so it takes its first part's units.
    if signature.metric not in ("seat", "bold"):
        return {}
    with suppress(InputError):
        cls = _registry().metrics.get(signature.metric)
        metric = signed_metric(cls, signature.model_copy(update={"part": None}))
        return metric.units(list(scored_items(metric, signature, Data())[0].values()))
    return {}
