"""SEAT's effect sizes when the words, and not their sentences, are resampled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from bias_bench.core.draws import Draws
from bias_bench.core.files import digest
from bias_bench.metrics.stats.bootstrap import Resampler, with_units
from bias_bench.metrics.stats.intervals import Floats

if TYPE_CHECKING:
    from pandas import DataFrame


#: The share of its way by which a resample moves, when only its first-order effect is wanted.
NUDGE = 1e-4


class Effect(NamedTuple):
    """One test's effect size under resampling.

    Attributes:
        draws: Its first-order change in each resample. With so few words, the exact change has
            long tails, which would make paired tests far too cautious.
        correlations: The correlation of set and association in each resample.
        scale: The effect size of a perfect correlation.
        words: The number of words to which their uneven numbers of sentences amount.
    """

    draws: Draws
    correlations: Floats
    scale: float
    words: float

    def interval(self) -> dict[str, Any]:
        """Return the 95% interval, if there are words enough.

        It is taken on Fisher's scale, since a correlation's spread shrinks towards its bounds.
        """
        fisher = np.arctanh(self.correlations.clip(-1 + 1e-9, 1 - 1e-9))
        defined = fisher[1:][np.isfinite(fisher[1:])]
        if self.draws.freedom < 1 or not defined.size:
            return {}
        half = stdtrit(max(self.words - 2, 1), 0.975) * defined.std()
        low, high = self.scale * np.tanh([fisher[0] - half, fisher[0] + half])
        return {"low": min(low, self.draws.values[0]), "high": max(high, self.draws.values[0])}


def resampled_effects(rows: DataFrame) -> tuple[dict[str, Effect], Draws]:
    """Return each test's `Effect`, and the draws of their mean absolute size.

    Words are drawn within their set, and tests that share a set get the same draws of it.
    """
    rows = with_units(rows)
    tests, sides, units = (rows[column].to_numpy(str) for column in ("test", "set", "unit"))
    sets, association = np.char.add(tests, sides), rows["association"].to_numpy(float)
    by_set = {name: np.unique(units[sets == name], return_counts=True) for name in set(sets)}
    strata = {name: digest(set_words.tolist()) for name, (set_words, _) in by_set.items()}
    words, effects = (
        Resampler(rows.assign(stratum=[strata[s] for s in sets]), "unit", ["stratum"]),
        {},
    )
    for test in dict.fromkeys(tests.tolist()):
        centred = association - association[tests == test].mean()
        sums = [
            [words.sum((sets == test + side) * centred**power) for side in "XY"]
            for power in range(3)
        ]
        moments = np.transpose(sums, (0, 2, 1))
        exact, scales = _effect_sizes(moments)
        nudged, _ = _effect_sizes(moments[:, :1] + NUDGE * (moments - moments[:, :1]))
        sizes = [by_set[test + side][1] for side in "XY" if test + side in by_set]
        draws = Draws(exact[0] + (nudged - exact[0]) / NUDGE, sum(len(side) - 1 for side in sizes))
        effective = sum(side.sum() ** 2 / (side**2).sum() for side in sizes)
        effects[test] = Effect(draws, exact / scales, scales[0], effective)
    return effects, words.draws(np.abs([e.draws.values for e in effects.values()]).mean(0))


def _effect_sizes(moments: Floats) -> tuple[Floats, Floats]:
    """Return each resample's effect size, and the largest that it could be.

    `moments` holds the counts, sums and sums of squares, each by resample and by set.
    """
    n, sums, squares = moments
    total = n.sum(1)
    with np.errstate(all="ignore"):
        variance = (squares.sum(1) - sums.sum(1) ** 2 / total) / (total - 1)
        effects = np.subtract(*(sums / n).T) / np.sqrt(variance)
        return effects, np.sqrt(total * (total - 1) / n.prod(1))
