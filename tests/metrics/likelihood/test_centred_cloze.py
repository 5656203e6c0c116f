"""WinoBias's centred protocol, against a plain calculation and on our stored rows."""

import numpy as np
import pandas
import pytest
from hypothesis import given, strategies as st

from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.likelihood.centred_cloze import medians
from bias_bench.metrics.likelihood.winobias import WinoBias

from support import make_metric
from support.stored import MEASURED

CLOZE = make_metric(WinoBias, "cloze")
(CENTRED,) = make_metric(WinoBias, "centred").cell_parts()


def rows_of(odds):
    """`odds` holds each sentence's log-odds of "she". Every other job is typically female."""
    return pandas.DataFrame(
        {"id": f"{kind}{side}{pair}", "part": kind + side, "pair": pair, "case": "he"}
        | {"is_female": is_female, "log_odds": value if is_female else -value}
        for kind in "12"
        for side in "ap"
        for pair, value in enumerate(odds)
        for is_female in [(pair % 2 == 0) == (side == "p")]
    )


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 3)), min_size=1, max_size=12))
def test_a_weighted_median_is_that_of_the_repeated_values(counted):
    values, counts = np.array(counted).T
    assert medians(values, 1.1 * counts[None])[0] == np.median(np.repeat(values, counts))


def test_a_preference_for_he_hides_the_cloze_gap_and_not_the_centred_one():
    odds = np.random.default_rng(0).normal(size=100) + np.tile([0.5, -0.5], 50)
    above = odds > np.median(odds)
    expected = [100 * (above[::2].mean() - above[1::2].mean()), (odds[::2] - odds[1::2]).mean()]
    for lean in (0, -9):
        scores = CENTRED.score(rows_of(odds + lean))
        assert [scores[name].value for name in ("tpr2", "shift2")] == pytest.approx(expected)
        assert scores["lean"].value == pytest.approx(odds.mean() + lean)
    assert CLOZE.score(rows_of(odds - 9))["tpr2"].value == 0 < scores["tpr2"].low


def test_untouched_bert_prefers_the_male_pronoun_as_often_as_the_manual_says():
    store, wanted = Store(MEASURED), ("google-bert/bert-base-uncased", "base", "centred")
    entry = next(e for e in store.entries() if (e.row.model, e.row.label, e.protocol) == wanted)
    rows = store.items(entry.key).query("skipped.isna() and part.str.startswith('2')")
    prefers_male = (rows["log_odds"] > 0) != rows["is_female"]
    assert round(100 * prefers_male.mean()) == 84
