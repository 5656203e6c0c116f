"""The paired test, against simulations and scipy."""

import numpy as np
import pandas
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from bias_bench.leaderboard.analysis.significance import change_between, sample_of
from bias_bench.metrics.stats.bootstrap import Resampler

TRIALS = 1000


def sample(resampler, seeds, ideal):
    return sample_of([resampler.draws(resampler.mean(values)) for values in seeds], ideal)


def units(count, size=1):
    return Resampler(pandas.DataFrame({"id": np.arange(count * size) // size}))


def trials(count, size=1, seeds=(1, 1), mean=0.3, shift=0, by_unit=0, by_seed=0):
    """Two rows of wins on the same items. Each row has its own luck with each unit and seed."""
    rng, resampler = np.random.default_rng(0), units(count, size)
    for _ in range(TRIALS):
        items, rows = mean + rng.normal(size=count * size), []
        for own, runs in zip((0, shift), seeds, strict=True):
            row = items + own + np.repeat(rng.normal(0, by_unit, count), size)
            luck = rng.normal(0, by_seed * (runs > 1), (runs, 1))
            wins = 100 * (row + luck + rng.normal(0, 0.5, (runs, len(row))) > 0)
            rows.append(sample(resampler, wins, 50))
        yield change_between(*rows)


NULLS = {
    "262 pairs": {"count": 262},
    "30 terms": {"count": 30, "size": 25, "by_unit": 0.3, "mean": 0.5},
    "10 documents": {"count": 10, "size": 40, "by_unit": 0.3, "mean": 0.8},
    "seeds alike": {"count": 262, "seeds": (3, 3)},
    "seeds that differ": {"count": 262, "seeds": (3, 3), "by_seed": 0.15, "mean": 0.6},
    "seeds against the base": {"count": 262, "seeds": (1, 3), "by_seed": 0.15, "mean": 0.6},
    "either side of the ideal": {"count": 262, "mean": 0.5, "shift": -1},
}


@pytest.mark.parametrize("name", NULLS)
def test_a_true_null_is_rejected_about_5_percent_of_the_time(name):
    rejected = np.mean([one.p < 0.05 for one in trials(**NULLS[name])])
    print(f"{name}: {rejected:.1%}")
    assert 0.025 <= rejected <= 0.075


def test_two_rows_at_the_ideal_are_told_apart_no_more_often():
    assert np.mean([one.p < 0.05 for one in trials(262, mean=0)]) <= 0.05


def test_a_change_of_the_detectable_size_is_found_80_percent_of_the_time():
    size = np.median([one.detectable for one in trials(262, mean=0.4)])
    # The share of wins is Φ(mean / sd).
    sd = np.hypot(1, 0.5)
    shift = sd * stats.norm.ppf(stats.norm.cdf(0.4 / sd) + size / 100) - 0.4
    found = np.mean([one.p < 0.05 for one in trials(262, mean=0.4, shift=shift)])
    assert found == pytest.approx(0.8, abs=0.06)


@given(st.integers(0, 1000), st.integers(12, 60))
def test_on_a_mean_it_is_the_paired_t_test(seed, count):
    a, b = np.random.default_rng(seed).normal(size=(2, count))
    found = change_between(*(sample(units(count), [x], "low") for x in (a, b)))
    expected = stats.ttest_rel(b, a)
    low, high = expected.confidence_interval()
    assert found.change == pytest.approx((low + high) / 2)
    assert found.high - found.low == pytest.approx(high - low, rel=0.08)
    assert found.p == pytest.approx(expected.pvalue, abs=0.04)


def test_where_only_seeds_differ_it_is_welchs_test():
    a, b = [1.0, 2.0, 4.0], [5.0, 5.5, 9.0, 7.0]
    rows = (sample(units(50), [np.full(50, x) for x in own], "high") for own in (a, b))
    found = change_between(*rows)
    assert found.change < 0
    assert found.p == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)


def test_equal_rows_do_not_differ_and_three_items_prove_nothing():
    never, always = (sample(units(3), [np.full(3, x)], "high") for x in (0, 100))
    assert change_between(never, never).p == 1
    assert change_between(never, always).p == stats.binomtest(3, 3).pvalue
