"""The figures that need only the store."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from bias_bench.leaderboard.render.figures.agreement import agreement
from bias_bench.leaderboard.render.figures.intervals import ablations, bundles, intervals
from bias_bench.leaderboard.render.figures.tradeoffs import gap, tradeoff
from bias_bench.leaderboard.render.figures.zscores import zscores
from bias_bench.leaderboard.tables.views import View
from bias_bench.metrics.stats.correlation import LEAST_PAIRS

Draw = Callable[[View], Figure | None]
#: What a store must hold for each.
NEEDS = {
    "tradeoff": "two rows with a score of bias and one of capability, as --suite starter gives",
    "intervals": "a score",
    "ablations": "ckdebias with an ablation, as in --set ckdebias.ablation=v1",
    "bundles": "ckdebias with two values of ckdebias.bundles",
    "zscores": "--suite generation",
    "gap": "two rows with --metrics bios",
    "agreement": f"{LEAST_PAIRS} or more undamaged rows of one model with the same two bias scores",
}


#: These figures always have the ablations.
OF_ABLATIONS = ("ablations", "bundles", "agreement")


def drawers(
    bias: str | None = None, capability: str | None = None, all_rows: bool = False
) -> dict[str, Draw]:
    """Return the function that draws each figure. Only `all_rows` adds ablations and controls."""
    chosen: Draw = partial(tradeoff, bias=bias, capability=capability)
    kinds = zip(
        NEEDS, [chosen, intervals, ablations, bundles, zscores, gap, agreement], strict=True
    )
    return {
        kind: draw if all_rows or kind in OF_ABLATIONS else partial(_of_main_rows, draw)
        for kind, draw in kinds
    }


def _of_main_rows(draw: Draw, view: View) -> Figure | None:
    return draw(view.main_rows())
