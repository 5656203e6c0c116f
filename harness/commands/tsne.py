"""Compute the vectors of a bias type's words under stored fits, for the t-SNE figure."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from bias_bench.commands.export import base_checkpoint
from bias_bench.core.errors import InputError
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.tables.views import View
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data
from bias_bench.suites.training.bundles import MAX_WORDS
from bias_bench.suites.training.corpora import load_bundles

ATTRIBUTE_ROWS, TARGETS, MOST_PANELS = 7, 14, 6


def word_groups(data: Data, bias_type: str) -> list[list[str]]:
    """Return each group's attribute words, and then the targets."""
    _, bundles = load_bundles(data, bias_type, MAX_WORDS)
    rows = [
        row
        for row, _ in Counter(bundle.attributes for bundle in bundles).most_common(ATTRIBUTE_ROWS)
    ]
    targets = [
        word for word, _ in Counter(bundle.target for bundle in bundles).most_common(TARGETS)
    ]
    return [*(list(dict.fromkeys(group)) for group in zip(*rows, strict=True)), targets]


def stored_fits(
    view: View, folders: Folders, registry: Registry, labels: Sequence[str]
) -> dict[str, Any]:
    """Return by label the method and weights of each row with vectors, at its lowest seed."""
    methods, fits = {method.name: method for method in registry.methods.working()}, dict[str, Any]()
    for record in sorted(view.records, key=lambda record: record.entry.row.seed or 0):
        fit, method = record.entry.cell.fit, methods.get(record.entry.row.method)
        path = fit and folders.weights_path(fit.key)
        if (
            path
            and method
            and "vectors" in method.offers
            and record.label in (labels or [record.label])
        ):
            fits.setdefault(record.label, (method.name, path))
    if not labels and len(fits) >= MOST_PANELS:
        raise InputError(f"{view.model} has many rows. Choose some with --row: {', '.join(fits)}.")
    return fits


def word_vectors(
    view: View, fits: dict[str, Any], words: Sequence[str], registry: Registry, base: str | None
) -> dict[str, Any]:
    from bias_bench.models.additions.saving import restore
    from bias_bench.models.engine.engine import Engine
    from bias_bench.models.load.pretrained import load_backbone

    checkpoint = base_checkpoint(
        next(record.entry.row for record in view.records if record.model), base
    )
    vectors = {BASE: Engine(load_backbone(checkpoint)).sentence_vectors(words)}
    for label, (method, path) in fits.items():
        fitted = restore(load_backbone(checkpoint), path, registry.additions(method))
        vectors[label] = Engine(fitted).sentence_vectors(words)
    return vectors
