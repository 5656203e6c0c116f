"""Attribute and target words under t-SNE, a panel for each row."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bias_bench.core.progress import notice
from bias_bench.leaderboard.render.figures.canvas import (
    COLOURS,
    GREY,
    canvas,
    panels,
    short,
)
from bias_bench.leaderboard.render.figures.labels import label_points
from bias_bench.leaderboard.tables.views import View
from bias_bench.metrics.stats.intervals import unit_rows

PERPLEXITY = 8
#: How far a word may stand from its point, in typographic points.
REACH = 120
SHAPES = "o^sDvP"


def tsne(view: View, groups: Sequence[Sequence[str]], vectors: Mapping[str, ArrayLike]) -> Figure:
    """Draw a t-SNE panel of the words for each row.

    The last of `groups` holds the targets. `vectors` has a row for each word, in that order.
    """
    from sklearn.manifold import TSNE

    words = [word for group in groups for word in group]
    caption = (
        f"t-SNE (cosine, perplexity {PERPLEXITY}, seed 0) of each word's mean last-layer state. "
        "Only nearness within a panel has meaning. The words are the commonest in CK-Debias's "
        "bundles, on which it trains."
    )
    figure = canvas(f"Words: {view.title}", caption, 0.5 + 3.2 * -(-len(vectors) // 2))
    placed = []
    for axes, (label, row_vectors) in zip(
        panels(figure, len(vectors), 2), vectors.items(), strict=True
    ):
        perplexity = min(PERPLEXITY, len(words) - 1)
        spots = TSNE(
            perplexity=perplexity, metric="cosine", method="exact", random_state=0
        ).fit_transform(unit_rows(row_vectors))
        start = 0
        for number, group in enumerate(groups):
            x, y = spots[start : (start := start + len(group))].T
            if number == len(groups) - 1:
                axes.plot(x, y, "+", color=GREY, ms=5, label="target")
            else:
                shape, colour = SHAPES[number % len(SHAPES)], COLOURS[number % len(COLOURS)]
                axes.plot(x, y, shape, color=colour, ms=4.5, label=f"{group[0]}, …")
        axes.set(xticks=[], yticks=[], xlabel=short(label))
        axes.margins(0.14)
        placed.append((axes, [(x, y, word) for (x, y), word in zip(spots, words, strict=True)]))
    placed[0][0].legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=4, columnspacing=0.6, handletextpad=0
    )
    if lacking := sum(label_points(axes, points, REACH) for axes, points in placed):
        notice(f"{lacking} words found no room in '{figure.get_suptitle()}'.")
    return figure
