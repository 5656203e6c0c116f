"""`Mean` and `Share`, against statsmodels and by simulation."""

import numpy as np
import pandas
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from statsmodels.stats.proportion import proportion_confint

from bias_bench import BiasBenchError
from bias_bench.metrics.stats.means import Mean, Share


def clustered(seed, templates=12, size=8):
    rng, template = np.random.default_rng(seed), np.repeat(range(templates), size)
    value = rng.normal(size=templates)[template] + rng.normal(size=len(template))
    return pandas.DataFrame({"id": range(len(value)), "template": template, "value": value})


def test_the_interval_is_that_of_a_cluster_robust_regression():
    rows = clustered(0, templates=30)
    model = sm.OLS(rows["value"], np.ones(len(rows)))
    fitted = model.fit(cov_type="cluster", cov_kwds={"groups": rows["template"]}, use_t=True)
    low, high = fitted.conf_int().iloc[0]
    score = Mean(rows["value"], unit="template").score(rows)
    assert score.value == pytest.approx(rows["value"].mean())
    assert score.high - score.low == pytest.approx(high - low, rel=0.06)


def test_the_interval_covers_the_truth_with_few_clusters():
    scores = (Mean(rows["value"], "template").score(rows) for rows in map(clustered, range(300)))
    assert 0.91 <= np.mean([score.low < 0 < score.high for score in scores]) <= 0.98


def test_a_difference_between_strata_does_not_widen_the_interval():
    rows = clustered(0).assign(group=lambda rows: rows["id"] % 2)
    plain, shifted = (
        Mean(rows["value"] + shift * rows["group"], strata=["group"]).score(rows)
        for shift in (0, 50)
    )
    assert shifted.high - shifted.low == pytest.approx(plain.high - plain.low)


@given(st.lists(st.booleans(), min_size=2, max_size=30))
def test_a_share_is_a_percentage_whose_interval_holds_wilsons(hits):
    rows = pandas.DataFrame({"id": range(len(hits)), "hit": hits})
    score, draws = Share(rows["hit"]).score(rows), Share(rows["hit"]).draws(rows)
    low, high = 100 * np.array(proportion_confint(sum(hits), len(hits), method="wilson"))
    assert score.value == draws.values[0] == pytest.approx(100 * np.mean(hits))
    assert 0 <= score.low <= low + 1e-9 and high - 1e-9 <= score.high <= 100


def test_a_subset_one_unit_and_no_rows():
    rows = clustered(0)
    first = rows[rows["template"] == 0]["value"]
    score = Mean(first, unit="template").score(rows)
    assert (score.value, score.low, score.n) == (pytest.approx(first.mean()), None, 8)
    assert Mean(first[:0]).score(rows).reason


def test_values_that_would_give_a_wrong_number_are_refused():
    rows = clustered(0)
    with pytest.raises(BiasBenchError, match="missing"):
        Mean(rows["value"].where(rows["id"] > 0)).score(rows)
    with pytest.raises(BiasBenchError, match="true and false"):
        Share(rows["value"]).score(rows)
