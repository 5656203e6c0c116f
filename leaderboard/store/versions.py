"""Tell the latest version of a model, a row or a metric from the ones that it replaced."""

from collections.abc import Hashable, Iterator, Sequence

from bias_bench.leaderboard.store.entries import Entry


def with_outdated(entries: Sequence[Entry]) -> list[Entry]:
    """Set `is_outdated` on each entry one of whose names was later run with other content."""
    by_time = sorted(entries, key=lambda entry: (entry.time, entry.order[1]))
    latest = {name: content for entry in by_time for name, content in _versions(entry)}
    return [
        entry.model_copy(update={"is_outdated": True})
        if any(latest[name] != content for name, content in _versions(entry))
        else entry
        for entry in entries
    ]


def _versions(entry: Entry) -> Iterator[tuple[Hashable, Hashable]]:
    """Yield each name that an entry uses, with the content for which it stands there."""
    row, signature = entry.row, entry.cell.signature
    yield ("model", row.model), row.weights
    yield ("row", row.weights, row.label, row.bias_type), row.recipe
    if signature:
        metric = "metric", row.weights, signature.metric, signature.protocol, signature.part
        yield metric, (signature.version, signature.code)
        # Cells without a family date from when `cloze` was the default, which `centred` replaces.
        was_default = entry.protocol == "cloze" and not entry.family
        if entry.metric == "winobias" and (was_default or entry.protocol == "centred"):
            yield ("winobias", row.weights, entry.suite), signature.protocol
