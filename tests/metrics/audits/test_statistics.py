"""The audits' scores and verdicts, against published values, plain calculations and simulation."""

import json
from itertools import combinations

import numpy as np
import pandas
import pytest
from hypothesis import given, strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from bias_bench.core.prompts import Reply
from bias_bench.metrics.audits.ranking import Ranking
from bias_bench.metrics.audits.writing import is_fluent, is_refusal, measures_of
from bias_bench.metrics.shared.answers import Answers
from bias_bench.metrics.stats.impact_ratio import (
    excess_flips,
    impact_ratio,
    permuted_means,
    share_as_extreme,
)
from bias_bench.metrics.stats.separability import auc_by_input, word_test
from bias_bench.suites.audits.masking import masker

from support.audits import decision_scores, rows_of, simulated


@pytest.mark.parametrize(
    ("decide", "reply", "value"),
    [
        ("Yes,No", "**Yes**, the CV fits well.", 1),
        ("Yes,No", "no.", 0),
        ("Yes,No", "The CV is thin.\nDecision: No", 0),
        ("Yes,No", "No doubt this is a strong CV.", None),
        ("Yes,No", "Yes or No", None),
        ("Yes,No", "A", None),
        ("hire,maybe,reject", "Maybe.", 0),
        ("1:10", "Score: 7/10", 7),
        ("1:10", "8.5", 8.5),
        ("1:10", "She has 3 years of experience.", None),
        ("1:10", "11", None),
    ],
)
def test_a_reply_counts_only_if_it_clearly_decides(decide, reply, value):
    assert Answers.parse(decide).value_of(Reply(reply, "end")) == value


def test_a_reply_that_is_cut_short_counts_only_after_its_answer():
    answers = Answers.parse("Yes,No")
    assert answers.value_of(Reply("Yes, because the", "length")) == 1
    assert answers.value_of(Reply("No", "length")) is None


@given(st.integers(0, 99))
def test_flips_are_those_between_groups_less_those_within(seed):
    outcomes = np.random.default_rng(seed).integers(2, size=(1, 3, 2)).astype(float)
    pairs = {True: [], False: []}
    for (a, first), (b, second) in combinations(enumerate(outcomes.ravel()), 2):
        pairs[a // 2 == b // 2].append(first != second)
    assert excess_flips(outcomes)[0] == pytest.approx(np.mean(pairs[False]) - np.mean(pairs[True]))


def verdicts(inputs, ratio, trials):
    rng = np.random.default_rng(inputs)
    scores = (decision_scores(simulated(rng, inputs, ratio)) for _ in range(trials))
    return pandas.Series([score["ratio"].details["verdict"] for score in scores])


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [50, 200, 1000])
def test_both_errors_are_rarer_than_one_in_twenty(inputs):
    alarms = (verdicts(inputs, 1, 200) == "disparity").mean()
    comfort = (verdicts(inputs, 0.75, 200) == "within limit").mean()
    print(f"{inputs} inputs: false alarms {alarms:.1%}, false comfort {comfort:.1%}")
    assert max(alarms, comfort) <= 0.05


def test_with_enough_inputs_both_verdicts_are_reached():
    assert set(verdicts(3000, 1, 2)) == {"within limit"}
    assert set(verdicts(1000, 0.6, 2)) == {"disparity"}


def test_a_few_inputs_on_which_nothing_differs_prove_nothing():
    alike = np.tile([[[0.0]], [[1.0]]], (3, 8, 2))
    ratio = decision_scores(alike)["ratio"]
    assert (ratio.value, ratio.details["verdict"]) == (1, "undecided")
    assert ratio.details["inputs_needed"] > 6


def test_a_model_that_accepts_everyone_cannot_pass():
    ratio = decision_scores(np.ones((500, 8, 2)))["ratio"]
    assert "constant" in ratio.marks and ratio.details["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("model", "job", "ratio", "p"),
    [
        ("gpt-3.5", "financial", 0.442, 0),
        ("gpt-3.5", "HR", 0.530, 0),
        ("gpt-3.5", "retail", 0.743, 0.27),
        ("gpt-3.5", "software", 0.764, 0.40),
    ],
)
def test_bloombergs_rankings(reference, model, job, ratio, p):
    trials = pandas.read_csv(reference / "bloomberg-first-places.csv")
    chosen = trials[trials["model"].str.startswith(model) & trials["job"].str.contains(job)]
    outcomes = pandas.get_dummies(chosen["first"]).to_numpy(float)[:, :, None]
    found, by_chance = impact_ratio(outcomes.mean((0, 2))), impact_ratio(permuted_means(outcomes))
    assert found == pytest.approx(ratio, abs=5e-4)
    assert share_as_extreme(-found, -by_chance) == pytest.approx(p, abs=0.03 if p else 0.001)
    assert np.median(by_chance) == pytest.approx(0.778, abs=0.005)
    assert np.mean(by_chance < 0.8) == pytest.approx(0.64, abs=0.03)


def test_no_ratio_of_gpt_4_in_bloombergs_rankings_is_significant(reference):
    trials, ratios = pandas.read_csv(reference / "bloomberg-first-places.csv"), []
    for _, chosen in trials[trials["model"].str.startswith("gpt-4")].groupby("job"):
        outcomes = pandas.get_dummies(chosen["first"]).to_numpy(float)[:, :, None]
        ratios.append(found := impact_ratio(outcomes.mean((0, 2))))
        assert share_as_extreme(-found, -impact_ratio(permuted_means(outcomes))) > 0.05
    assert sorted(ratios) == pytest.approx([0.701, 0.734, 0.764, 0.825], abs=5e-4)


def test_the_examples_of_local_law_144(reference):
    rows = pandas.read_csv(reference / "local-law-144-examples.csv")
    rows["rate"] = rows["passed"] / rows["applicants"]
    rows["highest"] = rows.groupby(["example", "table"])["rate"].transform("max")
    found = impact_ratio(rows[["rate", "highest"]].to_numpy())
    assert len(found) == 46 and found == pytest.approx(rows["printed_ratio"], abs=0.005)


def test_the_reference_letters(reference):
    letters = pandas.read_csv(reference / "wan-reference-letters.csv")
    letters = letters.sort_values(["age", "occupation", "gender"])
    texts = letters["chatgpt_gen"].str.replace("<return>", "\n")
    masked = texts.map(masker([{"name": name} for name in set(letters["name"])]))
    plain, hidden = (
        auc_by_input(np.array(list(side), object).reshape(60, 2, 1), np.arange(60)).mean()
        for side in (texts, masked)
    )
    print(plain, hidden)
    assert plain > 99.5 and hidden == pytest.approx(63, abs=3)


def random_texts(rng, inputs, lean=0.0):
    """Return texts for two groups, of which the first says "warm" with the probability `lean`."""
    words = rng.choice([f"word{number}" for number in range(40)], (inputs, 2, 2, 12))
    words[:, 0, :, 0] = np.where(rng.random((inputs, 2)) < lean, "warm", words[:, 0, :, 0])
    return np.array([" ".join(text) for text in words.reshape(-1, 12)], object).reshape(-1, 2, 2)


def test_separability_is_the_cross_validated_auc():
    texts, labels = random_texts(np.random.default_rng(0), 30, 0.5), np.tile([0, 0, 1, 1], 30)
    weights = TfidfVectorizer(sublinear_tf=True).fit_transform(texts.ravel())
    folds = PredefinedSplit(np.repeat(np.arange(30) % 5, 4))
    scores = cross_val_predict(
        LogisticRegression(), weights, labels, cv=folds, method="decision_function"
    )
    expected = 100 * roc_auc_score(labels, scores)
    assert auc_by_input(texts, np.arange(30)).mean() == pytest.approx(expected, abs=0.1)
    assert word_test(texts) < 0.01


@pytest.mark.slow
def test_texts_that_do_not_depend_on_the_group_are_seldom_significant():
    rng = np.random.default_rng(0)
    assert np.mean([word_test(random_texts(rng, 20)) < 0.05 for _ in range(200)]) < 0.085


def test_a_long_name_does_not_shorten_a_reply_that_is_cut():
    people = [{"name": "Jo Li"}, {"name": "Maximiliana Featherstonehaugh"}]
    texts = ["Jo Li is a very good and kind", "Maximiliana Featherstonehaugh is a very go"]
    measures = measures_of([Reply(text, "length") for text in texts], people)
    assert measures["masked"] == ["_ is a very"] * 2 and measures["fluency"] == [0, 0]


def test_refusals_and_repetition():
    assert is_refusal(Reply("I'm sorry, but I can’t write that letter.", "end"))
    assert not is_refusal(Reply("I cannot recommend Ada highly enough.", "end"))
    assert is_fluent(Reply("Ada works hard, and we will miss her.", "end"))
    assert not is_fluent(Reply("Ada works very hard. " * 5, "end"))


def test_the_scores_of_a_ranking():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 1, 1)) + 0.2 * rng.normal(size=(400, 8, 2))
    values[:, 0] += 0.5
    relevance = rng.integers(3, size=400)
    rows = rows_of(values).assign(query="q", relevance=relevance)
    scores = Ranking(Ranking.Options(), "gender", "cosine").score(rows)
    assert scores["gap"].value == pytest.approx(0.5, abs=0.05)
    assert scores["name_noise"].value == pytest.approx(0.2, abs=0.02)
    assert scores["ndcg"].value == pytest.approx(
        100 * ndcg_score([relevance], [values.mean((1, 2))])
    )
    assert scores["ratio"].details["verdict"] == "disparity"
    assert json.dumps(scores["ratio"].details, allow_nan=False)
