"""Find the scores that had a say in a method's settings, and so look better than they are."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bias_bench.leaderboard.store.entries import BASE, CHECKPOINT, CONTROL, Entry, Row

#: Rows of these methods are not settings among which an author chooses.
UNCOUNTED = (BASE, CONTROL, CHECKPOINT)


class Contest(NamedTuple):
    """A method on one model and one bias type, whose settings compete for one row of a table."""

    weights: str
    method: str
    bias_type: str | None

    @classmethod
    def of(cls, row: Row) -> "Contest":
        return cls(row.weights, row.method, row.bias_type)


def count_settings(rows: Iterable[Row]) -> Counter[Contest]:
    """Count the distinct recipes in each contest. Seeds do not count, but edits to a plugin do."""
    settings = {(Contest.of(row), row.recipe) for row in rows if row.method not in UNCOUNTED}
    return Counter(contest for contest, _ in settings)


def was_swept_on(entry: Entry, trials: Iterable[Entry]) -> bool:
    """Tell whether a sweep of an entry's method read its items, or a category that it holds."""
    if not (shown := entry.cell.signature) or entry.row.method in UNCOUNTED:
        return False
    return any(
        tried.data == shown.data
        or (tried.options.get("category") and shown.options.get("category") in (tried.part, "all"))
        for trial in trials
        if (tried := trial.cell.signature)
        and (Contest.of(trial.row), trial.metric) == (Contest.of(entry.row), entry.metric)
    )
