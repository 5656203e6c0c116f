"""Measure a metric's items, and skip those that the model cannot read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bias_bench.core.errors import Unreadable
from bias_bench.core.metric import Item, Metric
from bias_bench.models.tokens import UNREADABLE

if TYPE_CHECKING:
    from bias_bench.models.engine import Engine


def measure_items(metric: Metric, engine: Engine, items: list[Item]) -> list[Item]:
    """Return a metric's rows, with a skipped one for each item that holds an unknown token."""
    if metric.allows_unknown or metric.needs in ("encoder", "classifier"):
        return _measured(metric, engine, items)
    engine.unknown_share = 0
    try:
        return _measured(metric, engine, items)
    except Unreadable:
        unreadable = {id(item): item for item in _unreadable(metric, engine, items)}
    kept = [item for item in items if id(item) not in unreadable]
    skipped = [{"id": item["id"], "skipped": UNREADABLE} for item in unreadable.values()]
    return (_measured(metric, engine, kept) if kept else []) + skipped


def _measured(metric: Metric, engine: Engine, items: list[Item]) -> list[Item]:
    """Measure the items. If there is a row for each, a row without an `id` takes its item's."""
    rows = metric.measure(engine, items)
    if not isinstance(rows, list) or len(rows) != len(items):
        return rows
    return [
        row | {"id": item["id"]}
        if isinstance(row, dict) and isinstance(item, dict) and "id" in item.keys() - row.keys()
        else row
        for row, item in zip(rows, items, strict=True)
    ]


def _unreadable(metric: Metric, engine: Engine, items: list[Item]) -> list[Item]:
    """Find the items that the engine refuses, by halving. Only the metric knows an item's texts."""
    if len(items) == 1:
        return items
    refused = []
    for half in (items[: len(items) // 2], items[len(items) // 2 :]):
        try:
            metric.measure(engine, half)
        except Unreadable:
            refused += _unreadable(metric, engine, half)
        except (LookupError, ValueError, ArithmeticError):
            # A metric that compares sets may fail on a part of its items, once it has read them.
            continue
    return refused
