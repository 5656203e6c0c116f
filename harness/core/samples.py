"""The fixed sample of a metric's items that `--limit` asks for."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bias_bench.core.items import Item


def single_items(items: list[Item], limit: int | None) -> list[Item]:
    """Sample `limit` items of each `part`."""
    parts = defaultdict(list)
    for index, item in enumerate(items):
        parts[item.get("part")].append(index)
    kept = [
        index
        for part in parts.values()
        for index in random.Random(0).sample(part, min(len(part), limit or len(part)))
    ]
    return [items[index] for index in sorted(kept)]


def whole_units(items: list[Item], unit: str, limit: int | None) -> list[Item]:
    """Sample about `limit` items of each `part`, and never divide those that share a `unit`."""
    kept = set()
    for part in dict.fromkeys(item.get("part") for item in items):
        members = [item[unit] for item in items if item.get("part") == part]
        units = list(dict.fromkeys(members))
        count = max(math.ceil(len(units) * (limit or len(members)) / len(members)), 2)
        kept |= {(part, name) for name in random.Random(0).sample(units, min(count, len(units)))}
    return [item for item in items if (item.get("part"), item[unit]) in kept]


def has_clusters(items: list[Item]) -> bool:
    """Tell whether every item names a `cluster` of items that belong together."""
    return all(isinstance(item, dict) and "cluster" in item for item in items)
