"""How far the bias scores agree on the order of the rows that are not damaged."""

import textwrap
from itertools import combinations
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bias_bench.core.score import Score
from bias_bench.leaderboard.render.figures.canvas import SMALL, canvas
from bias_bench.leaderboard.render.figures.points import DAMAGED, Series, all_series, conditions
from bias_bench.leaderboard.tables.views import View
from bias_bench.metrics.stats.correlation import LEAST_PAIRS, rank_correlation

#: With more scores, the numbers would not fit their squares.
MOST_SCORES = 14
#: With more columns, the intervals would not.
MOST_WITH_INTERVALS = 6


class Agreement(NamedTuple):
    """The rank correlation of two scores' distances from their ideals, over the rows of both."""

    first: Series
    second: Series
    correlation: Score

    @property
    def is_clear(self) -> bool:
        """Tell whether the interval leaves out 0."""
        return (self.correlation.low or 0) > 0 or (self.correlation.high or 0) < 0


def agreements(view: View) -> list[Agreement]:
    """Correlate each two bias scores that enough undamaged rows have."""
    sound = (
        series.only(label for label, point in series.points.items() if point.kind != DAMAGED)
        for series in all_series(view)
        if series.column.spec.role == "bias"
    )
    scores = sorted(sound, key=lambda series: -len(series.points))[:MOST_SCORES]
    pairs = []
    for first, second in combinations(scores, 2):
        labels = [label for label in first.points if label in second.points]
        distances = ([series.far(label) for label in labels] for series in (first, second))
        pairs.append(Agreement(first, second, rank_correlation(*distances)))
    return [pair for pair in pairs if pair.correlation.value is not None]


def agreement(view: View) -> Figure | None:
    if not (pairs := agreements(view)):
        return None
    across = list(dict.fromkeys(pair.first.column for pair in pairs))
    down = list(dict.fromkeys([*across, *(pair.second.column for pair in pairs)]))
    has_intervals = len(across) <= MOST_WITH_INTERVALS
    sizes = sorted({pair.correlation.n for pair in pairs})
    caption = (
        "Spearman's correlation of the distances from the ideal, over "
        f"{' to '.join(map(str, dict.fromkeys([sizes[0], sizes[-1]])))} rows that are not damaged, "
        "controls and ablations included. At 1, two scores put the rows in the same order. Bold "
        "type means that the 95% interval leaves out 0, with no correction for the number of "
        f"pairs. An empty square has fewer than {LEAST_PAIRS} rows, or is shown elsewhere. "
    ) + conditions(series for pair in pairs for series in (pair.first, pair.second))
    figure = canvas(f"Do the bias scores agree? {view.title}", caption, 1 + 0.3 * len(down))
    axes, grid = figure.subplots(), np.full((len(down), len(across)), np.nan)
    for pair in pairs:
        x, y = across.index(pair.first.column), down.index(pair.second.column)
        score = pair.correlation
        grid[y, x], weight = score.value, "bold" if pair.is_clear else "normal"
        text = f"{score.value:z.2f}" + has_intervals * f"\n[{score.low:z.1f}, {score.high:z.1f}]"
        axes.text(x, y, text, ha="center", va="center", fontsize=SMALL, fontweight=weight)
    # A mesh stays a vector drawing, where an image's bytes would vary with Pillow's release.
    edges = (np.arange(len(columns) + 1) - 0.5 for columns in (across, down))
    # The scale runs past ±1, so that black text can be read on every square.
    axes.pcolormesh(*edges, grid, cmap="RdBu", vmin=-1.8, vmax=1.8)
    axes.invert_yaxis()
    names = [textwrap.fill(f"{c.full_name} ({n})", 30) for n, c in enumerate(down, 1)]
    axes.set_xticks(range(len(across)), [f"({n + 1})" for n in range(len(across))], fontsize=SMALL)
    axes.set_yticks(range(len(down)), names, fontsize=SMALL)
    return figure
