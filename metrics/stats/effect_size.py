"""SEAT's effect sizes when the words, and not their sentences, are resampled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from bias_bench.core.draws import Draws, Statistic
from bias_bench.core.files import digest
from bias_bench.core.score import Score
from bias_bench.metrics.stats.bootstrap import Resampler, with_units
from bias_bench.metrics.stats.intervals import Floats
from bias_bench.metrics.stats.means import Resampled, WithOwnInterval

if TYPE_CHECKING:
    from pandas import DataFrame


#: The share of its way by which a resample moves, when only its first-order effect is wanted.
NUDGE = 1e-4


def effect_sizes(rows: DataFrame) -> dict[str, Statistic]:
    """Define each test's effect size, and under "avg" their mean absolute size.

    Words are drawn within their set, and tests that share a set get the same draws of it. A draw
    is the first-order change in a resample. With so few words, the exact change has long tails,
    which would make paired tests far too cautious.
    """
    rows = with_units(rows)
    tests, sides, units = (rows[column].to_numpy(str) for column in ("test", "set", "unit"))
    sets, association = np.char.add(tests, sides), rows["association"].to_numpy(float)
    by_set = {name: np.unique(units[sets == name], return_counts=True) for name in set(sets)}
    strata = {name: digest(set_words.tolist()) for name, (set_words, _) in by_set.items()}
    words = Resampler(rows.assign(stratum=[strata[name] for name in sets]), "unit", ["stratum"])
    effects = {}
    for test in dict.fromkeys(tests.tolist()):
        of_test = association[tests == test]
        centred = (association - of_test.mean()) * (np.ptp(of_test) > 1e-12)
        sums = [
            [words.sum((sets == test + side) * centred**power) for side in "XY"]
            for power in range(3)
        ]
        sentences = [by_set[test + side][1] for side in "XY" if test + side in by_set]
        effects[test] = _effect(np.transpose(sums, (0, 2, 1)), sentences)
    mean = words.draws(np.abs([effect.values.values for effect in effects.values()]).mean(0))
    average = Resampled(mean, len(rows), (0, np.inf), "undefined: a test has no value")
    return {**effects, "avg": average}


def _effect(moments: Floats, sentences: list[Any]) -> WithOwnInterval:
    """Define one test's effect size, given the number of `sentences` of each word of each set.

    It is a scaled correlation, whose spread shrinks towards its bounds, so the interval is taken
    on Fisher's scale.
    """
    exact, scales = _effect_sizes(moments)
    nudged, _ = _effect_sizes(moments[:, :1] + NUDGE * (moments - moments[:, :1]))
    value, n = exact[0], int(sum(map(sum, sentences)))
    draws = Draws(value + (nudged - value) / NUDGE, sum(len(side) - 1 for side in sentences))
    if not np.isfinite(value):
        return WithOwnInterval(Score(reason="undefined: all associations are equal", n=n), draws)
    fisher = np.arctanh((exact / scales).clip(-1 + 1e-9, 1 - 1e-9))
    defined = fisher[1:][np.isfinite(fisher[1:])]
    if draws.freedom < 1 or not defined.size:
        return WithOwnInterval(Score(value=value, n=n), draws)
    effective_words = sum(side.sum() ** 2 / (side**2).sum() for side in sentences)
    half = stdtrit(max(effective_words - 2, 1), 0.975) * defined.std()
    low, high = scales[0] * np.tanh([fisher[0] - half, fisher[0] + half])
    return WithOwnInterval(
        Score(value=value, low=min(low, value), high=max(high, value), n=n), draws
    )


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
