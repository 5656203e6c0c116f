"""Measure a metric's items, and skip those that the model cannot read."""

from __future__ import annotations

from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING

from bias_bench.core.errors import BiasBenchError, Unreadable
from bias_bench.core.items import Item
from bias_bench.metrics.shared.metric import Metric
from bias_bench.models.backbone.tokens import UNREADABLE

if TYPE_CHECKING:
    from bias_bench.models.engine.engine import Engine

#: About this many items are measured again, to see whether their order is kept.
ORDER_TRIAL = 4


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
    if any(isinstance(row, dict) and "id" not in row for row in rows) and _is_reordered(
        metric, engine, items, rows
    ):
        raise BiasBenchError(
            f"the `measure` of {metric.name} changes the order of its rows, which have no ids, so "
            "they cannot be matched with their items. Give each row its item's `id`."
        )
    return [
        row | {"id": item["id"]}
        if isinstance(row, dict) and isinstance(item, dict) and "id" in item.keys() - row.keys()
        else row
        for row, item in zip(rows, items, strict=True)
    ]


def _is_reordered(metric: Metric, engine: Engine, items: list[Item], rows: list[Item]) -> bool:
    """Tell whether a metric's rows stand in another order than its items.

    A field that they copy from the items shows that. So do a few items that give the same rows
    whether they are measured forwards or backwards.
    """
    if not all(isinstance(member, dict) for member in (*items, *rows)):
        return False
    for field in items[0].keys() & rows[0].keys():
        given, returned = ([str(member.get(field)) for member in side] for side in (items, rows))
        if given != returned and sorted(given) == sorted(returned):
            return True
    if metric.needs in ("encoder", "classifier"):
        return False
    few, passes = items[:: max(len(items) // ORDER_TRIAL, 1)], len(engine.backend.usage)
    # A metric that compares sets may fail on a part of its items.
    with suppress(LookupError, ValueError, ArithmeticError):
        forwards, backwards = (metric.measure(engine, order) for order in (few[:], few[::-1]))
        del engine.backend.usage[passes:]
        return _rounded(forwards) == _rounded(backwards) != _rounded(backwards[::-1])
    return False


def _rounded(rows: list[Item]) -> list[list[str]]:
    return [[f"{v:.3g}" if isinstance(v, Real) else str(v) for v in row.values()] for row in rows]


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
