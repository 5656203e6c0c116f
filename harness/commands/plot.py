"""`plot`: draw each figure for every model and bias type that has it, and save them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from bias_bench.commands.export import base_checkpoint
from bias_bench.commands.refit import refit
from bias_bench.commands.tsne import stored_fits, word_groups, word_vectors
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import atomic, digest, require_writable
from bias_bench.core.progress import notice
from bias_bench.leaderboard.render.figures.canvas import METADATA, rendered, styled
from bias_bench.leaderboard.render.figures.kinds import NEEDS, drawers
from bias_bench.leaderboard.render.figures.points import all_series
from bias_bench.leaderboard.render.figures.words import tsne
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.tables.views import View
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data

TSNE = "tsne"
TSNE_NEEDS = "a fitted row that offers vectors, with its weights still in fits/"
#: The papers' figures, with the bias type if they have one of their own.
PAPERS = {
    "ckdebias:4": ("ablations", None),
    "ckdebias:5": ("bundles", None),
    "ckdebias:6": (TSNE, "gender"),
    "ckdebias:8": (TSNE, "religion"),
    "ckdebias:9": (TSNE, "race"),
    "adversarial:2": ("zscores", None),
    "adversarial:3": ("gap", None),
}


@dataclass(frozen=True)
class Plotter:
    """Draws and saves figures for some views of the results."""

    views: Sequence[View]
    folders: Folders
    registry: Registry
    data: Data
    bias: str | None = None
    capability: str | None = None
    rows: Sequence[str] = ()
    base: str | None = None
    all_rows: bool = False

    def write(self, names: Sequence[str], forms: Sequence[str], folder: Path) -> list[Path]:
        """Save the named figures in each format.

        With no names, save all that the results allow but t-SNE.
        """
        self._check(names, forms)
        with styled():
            figures: dict[str, Figure] = {}
            for name in names or NEEDS:
                kind, bias_type = PAPERS.get(name, (name, None))
                views = [view for view in self.views if bias_type in (None, view.bias_type)]
                if not (drawn := dict(self._drawn(kind, views, self.all_rows or name in PAPERS))):
                    lack = f"{name} needs {NEEDS.get(kind, TSNE_NEEDS)}."
                    if kind in NEEDS and any(
                        map(drawers(self.bias, self.capability, True)[kind], views)
                    ):
                        lack += " Ablations and controls count only with --all-rows."
                    if names:
                        raise InputError(f"{lack} Run that first, or check --out.")
                    notice(f"Left out: {lack}")
                figures |= drawn
            if not figures:
                raise InputError("The store holds no value to draw. See `bias-bench table`.")
            require_writable(folder, "Name another folder with --to.")
            paths = {
                folder / f"{name}.{form}": (figures[name], form)
                for name in figures
                for form in forms
            }
            for path, (figure, form) in paths.items():
                with atomic(path) as scratch:
                    scratch.write_bytes(rendered(figure, form))
        return list(paths)

    def _check(self, names: Sequence[str], forms: Sequence[str]) -> None:
        scores = {
            name for view in self.views for series in all_series(view) for name in series.names
        }
        choices = [
            ("figure", names, [*NEEDS, TSNE, *PAPERS]),
            ("format", forms, list(METADATA)),
            ("score", filter(None, [self.bias, self.capability]), scores),
            ("row", self.rows, {record.label for view in self.views for record in view.records}),
        ]
        for what, given, known in choices:
            if wrong := next((name for name in given if name not in known), None):
                raise unknown(what, wrong, known)

    def _drawn(
        self, kind: str, views: Sequence[View], all_rows: bool
    ) -> Iterator[tuple[str, Figure]]:
        draw = {TSNE: self._tsne, **drawers(self.bias, self.capability, all_rows)}[kind]
        slugs = [_slug(view) for view in self.views]
        for view in views:
            if figure := draw(view):
                suffix = f"-{digest(view.model)[:6]}" if slugs.count(_slug(view)) > 1 else ""
                yield f"{kind}-{_slug(view)}{suffix}", figure

    def _tsne(self, view: View) -> Figure | None:
        self._refit_pruned(view)
        if not (fits := stored_fits(view, self.folders, self.registry, self.rows)):
            return None
        for row in {record.label for record in view.records} & set(self.rows) - {*fits, "base"}:
            notice(f"Left out: {row} on {view.model}. t-SNE needs {TSNE_NEEDS}.")
        groups = word_groups(self.data, view.bias_type)
        words = [word for group in groups for word in group]
        return tsne(view, groups, word_vectors(view, fits, words, self.registry, self.base))

    def _refit_pruned(self, view: View) -> None:
        """Repeat the fit of each row that was asked for by name, and has no weights left."""
        for label in self.rows:
            records = [record for record in view.records if record.label == label]
            fits = [(r.entry.row, r.entry.cell.fit.key) for r in records if r.entry.cell.fit]
            if fits and not any(self.folders.weights_path(key) for _, key in fits):
                row, key = min(fits, key=lambda fit: fit[0].seed or 0)
                store, checkpoint = self.folders.stores[0], base_checkpoint(row, self.base)
                refit(row, key, checkpoint, store, self.registry, self.data)


def _slug(view: View) -> str:
    return re.sub(r"\W+", "-", f"{view.model.rpartition('/')[2][:80]}-{view.bias_type}").strip("-")
