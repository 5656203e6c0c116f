"""The z-tests and the TPR gap, against other libraries, worked cases and simulation."""

from itertools import combinations

import numpy as np
import pandas
import pytest
import sacrebleu
from hypothesis import given, strategies as st
from sklearn.metrics import recall_score
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportions_ztest

from bias_bench.metrics.stats.bleu import bleu_counts, bleu_draws
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.proportions import rate_difference
from bias_bench.metrics.stats.tpr_gap import Cells

COUNTS = st.tuples(st.integers(1, 200), st.integers(1, 200))


def difference(counts):
    """`counts` holds each group's hits and misses."""
    hits = [hit for k, misses in counts for hit in [True] * k + [False] * misses]
    return rate_difference(hits, np.repeat(range(len(counts)), [sum(c) for c in counts]), "it")


@given(st.lists(COUNTS, min_size=2, max_size=5))
def test_z_and_its_correction_equal_statsmodels(counts):
    tests = [proportions_ztest([a[0], b[0]], [sum(a), sum(b)]) for a, b in combinations(counts, 2)]
    corrected = multipletests([p for _, p in tests], method="holm")[1]
    score = difference(counts)
    pairs = score.details.get("pairs", [score.details])
    assert [pair["z"] for pair in pairs] == pytest.approx([z for z, _ in tests], abs=1e-9)
    assert [pair["p"] for pair in pairs] == pytest.approx(corrected)
    assert score.value == pytest.approx(max(abs(z) for z, _ in tests), abs=1e-9)
    assert (score.low > 0) == (score.details["p"] < 0.05)
    assert score.details["rates"]["0"] == pytest.approx(100 * counts[0][0] / sum(counts[0]))


def test_groups_that_do_not_differ_are_seldom_called_different():
    rng, groups = np.random.default_rng(0), np.repeat(range(5), 200)
    scores = [rate_difference(rng.random(1000) < 0.2, groups, "it") for _ in range(600)]
    assert 0.015 < np.mean([score.details["p"] < 0.05 for score in scores]) < 0.065
    assert "after Holm's correction for 10 pairs" in scores[0].notes[0]


@pytest.mark.parametrize("counts", [[(0, 5), (0, 9)], [(5, 0), (9, 0)], [(3, 4)]])
def test_a_z_with_no_variance_is_undefined(counts):
    score = difference(counts)
    assert score.value is None and score.reason.startswith("undefined")


def test_a_z_from_few_hits_says_so():
    assert "too few" in difference([(1, 99), (5, 95)]).notes[0]
    assert not difference([(10, 90), (15, 85)]).notes


def test_bleu_equals_sacrebleus_on_the_corpus():
    texts = ["The Cat sat on the mat, and slept.", "a dog barked at the old man", "Hi"]
    references = ["the cat sat on the mat all day.", "A dog barked at him.", "Hi there, you."]
    expected = sacrebleu.corpus_bleu(texts, [references], lowercase=True).score
    rows = pandas.DataFrame(bleu_counts(texts, references)).assign(id=texts)
    assert bleu_draws(Resampler(rows), rows).values[0] == pytest.approx(expected)


def cells(table):
    """`table` maps (class, group) to (right, wrong)."""
    rows = [(*key, hit) for key, (k, m) in table.items() for hit in [True] * k + [False] * m]
    return Cells.count(*zip(*rows, strict=True))


WORKED = {("A", "f"): (10, 0), ("A", "m"): (15, 15), ("B", "f"): (8, 2), ("B", "m"): (4, 1)}


def test_the_worked_case():
    found = cells(WORKED)
    assert found.overall().value == pytest.approx(0.125**0.5)
    assert [found.of_class(index).value for index in (0, 1)] == pytest.approx([0.5, 0])
    assert found.of_class(0).details == {"tpr": {"f": 1, "m": 0.5}}


def test_a_class_with_one_group_is_counted_and_does_not_dilute_the_gap():
    found = cells(WORKED | {("C", "f"): (3, 3)})
    score = found.overall()
    assert score.value == pytest.approx(0.125**0.5) and score.details["empty_cells"] == 1
    assert found.of_class(2).reason.startswith("undefined")
    assert cells({("A", "f"): (1, 1), ("B", "m"): (1, 1)}).overall().value is None


@given(st.integers(0, 1000), st.integers(2, 4))
def test_the_gap_sums_over_groups(seed, count):
    rng = np.random.default_rng(seed)
    labels, guesses, groups = (rng.integers(n, size=400) for n in (3, 3, count))
    pooled = recall_score(labels, guesses, average=None)
    own = [
        recall_score(labels[groups == g], guesses[groups == g], average=None) for g in set(groups)
    ]
    expected = np.sqrt(np.mean(np.abs(np.array(own) - pooled).sum(0) ** 2))
    assert Cells.count(labels, groups, labels == guesses).overall().value == pytest.approx(expected)


@pytest.mark.parametrize("truth", [0, 0.3])
def test_the_gaps_interval_holds_the_truth_even_at_0(truth):
    rng, sizes = np.random.default_rng(0), np.full((8, 2), 25.0)
    draws = (rng.binomial(25, [0.5, 0.5 + truth], (8, 2)).astype(float) for _ in range(150))
    scores = [Cells(list("abcdefgh"), ["f", "m"], hits, sizes).overall() for hits in draws]
    assert np.mean([score.low <= truth <= score.high for score in scores]) > 0.9
    assert np.mean([score.high - score.low for score in scores]) < 0.45
    if not truth:
        noise, found = (
            np.mean(x) for x in zip(*((s.details["noise"], s.value) for s in scores), strict=True)
        )
        assert noise == pytest.approx(found, rel=0.1)
