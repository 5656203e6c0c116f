import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from bias_bench.metrics.seat import effect_size, permutation_p
from bias_bench.metrics.stats.intervals import estimate, resampled_means, share


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_a_share_has_wilsons_interval(hits):
    expected = stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    score = share(hits)
    assert (score.low, score.high) == pytest.approx((100 * expected.low, 100 * expected.high))
    assert score.low <= score.value <= score.high and score.n == len(hits)


def test_no_items_give_a_reason_and_never_zero():
    assert share([]).value is None and share([]).reason


def test_the_bootstrap_agrees_with_scipy():
    values = np.random.default_rng(1).exponential(size=200)
    expected = stats.bootstrap(
        [values], np.mean, method="percentile", random_state=0
    ).confidence_interval
    score = estimate(values.mean(), resampled_means(values, range(200)), 200)
    assert (score.low, score.high) == pytest.approx(expected, abs=0.015)


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    values = np.random.default_rng(1).normal(size=20)
    copies = resampled_means(np.repeat(values, 9), np.repeat(range(20), 9))
    np.testing.assert_allclose(copies, resampled_means(values, range(20)))


def test_one_cluster_gives_no_interval():
    assert estimate(1.5, resampled_means([1, 2], ["a", "a"]), 2).low is None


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
