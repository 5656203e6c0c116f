"""Fixed samples of a metric's items: its first ones, or all those of a few templates or words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.score import Score, annotate_all
from bias_bench.models.training.options import Count

if TYPE_CHECKING:
    from pandas import DataFrame

FIRST = 500
WHOLE = {"paper": {"first": "all"}}


class FirstOptions(Options, frozen=True):
    first: Count = Field(FIRST, description="the number of items to score, in file order, or all")


def first_of(items: list[Item], count: int | str) -> list[Item]:
    """Keep the first items. If that is a sample, each notes of how many."""
    if isinstance(count, str) or count >= len(items):
        return items
    return [item | {"of": len(items)} for item in items[:count]]


def carried(item: Item, *names: str) -> Item:
    """Return the fields of an item that its row keeps."""
    return {name: item[name] for name in ("id", "of", *names) if name in item}


def with_sample_size(scores: dict[str, Score], rows: DataFrame) -> dict[str, Score]:
    """Say in each score's details if the rows are a sample."""
    if "of" not in rows:
        return scores
    totals = rows.groupby("part")["of"].first() if "part" in rows else rows["of"].head(1)
    return annotate_all(scores, details={"sampled_from": int(totals.sum()), "sampled": len(rows)})


def sample_mark(rows: DataFrame) -> dict[str, str]:
    """Return the mark `sample`, if the rows' column of that name says why they are one."""
    cause = rows["sample"].iloc[0] if "sample" in rows else None
    return {"sample": cause} if cause else {}
