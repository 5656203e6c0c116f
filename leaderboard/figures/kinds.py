"""The figures that need only the store."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from bias_bench.leaderboard.figures.intervals import ablations, bundles, intervals
from bias_bench.leaderboard.figures.tradeoffs import gap, tradeoff
from bias_bench.leaderboard.figures.zscores import zscores
from bias_bench.leaderboard.views import View

Draw = Callable[[View], Figure | None]
#: What a store must hold for each.
NEEDS = {
    "tradeoff": "two rows with a score of bias and one of capability, as --suite starter gives",
    "intervals": "a score",
    "ablations": "ckdebias with an ablation, as in --set ckdebias.ablation=v1",
    "bundles": "ckdebias with two values of ckdebias.bundles",
    "zscores": "--suite generation",
    "gap": "two rows with --metrics bios",
}


def drawers(bias: str | None = None, capability: str | None = None) -> dict[str, Draw]:
    chosen: Draw = partial(tradeoff, bias=bias, capability=capability)
    return dict(zip(NEEDS, [chosen, intervals, ablations, bundles, zscores, gap], strict=True))
