import numpy as np
import pandas
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from bias_bench.metrics.embedding.seat import permutation_p
from bias_bench.metrics.stats.effect_size import effect_sizes
from bias_bench.metrics.stats.intervals import wilson_interval
from bias_bench.metrics.stats.means import Mean, Share


def scored(statistic, values, units=None):
    rows = pandas.DataFrame({"value": values, "id": range(len(values)) if units is None else units})
    return statistic(rows["value"]).score(rows)


def effect_size(x, y):
    sets = ["X"] * len(x) + ["Y"] * len(y)
    rows = pandas.DataFrame({"test": "t", "set": sets, "association": [*x, *y]})
    return effect_sizes(rows.assign(id=rows.index))["t"].score(rows).value


@given(st.lists(st.booleans(), min_size=2, max_size=300))
def test_a_shares_interval_holds_wilsons(hits):
    expected = stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    low, high = wilson_interval(hits)
    assert (low, high) == pytest.approx((100 * expected.low, 100 * expected.high))
    score = scored(Share, hits)
    assert score.low <= low <= score.value + 1e-9 and score.value - 1e-9 <= high <= score.high
    assert score.n == len(hits)


def test_no_items_give_a_reason_and_never_zero():
    assert scored(Share, []).value is None and scored(Share, []).reason


def test_the_bootstrap_agrees_with_scipy():
    values = np.random.default_rng(1).exponential(size=200)
    expected = stats.bootstrap(
        [values], np.mean, method="percentile", random_state=0
    ).confidence_interval
    score = scored(Mean, values)
    assert (score.low, score.high) == pytest.approx(expected, abs=0.015)


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    values = np.random.default_rng(1).normal(size=20)
    copies, plain = (
        scored(Mean, np.repeat(values, 9), np.repeat(range(20), 9)),
        scored(Mean, values),
    )
    assert (copies.low, copies.high) == pytest.approx((plain.low, plain.high))


def test_one_cluster_gives_no_interval():
    score = scored(Mean, [1, 2], ["a", "a"])
    assert (score.value, score.low) == (1.5, None)


@given(st.integers(0, 10**6), st.floats(0.1, 10), st.floats(-5, 5))
def test_the_effect_size_has_ddof_1_and_no_unit(seed, scale, shift):
    x, y = np.split(np.random.default_rng(seed).normal(size=11), [4])
    expected = (x.mean() - y.mean()) / stats.tstd([*x, *y])
    assert effect_size(x * scale + shift, y * scale + shift) == pytest.approx(expected)
    assert effect_size(y, x) == pytest.approx(-expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_permutation_p_agrees_with_the_exact_one(seed):
    x, y = np.split(np.random.default_rng(seed).normal(size=11), [5])
    exact = stats.permutation_test((x, y), lambda a, b: a.mean() - b.mean(), alternative="greater")
    assert permutation_p(x, y) == pytest.approx(exact.pvalue, abs=0.006)
