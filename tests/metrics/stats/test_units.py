"""SEAT's and BOLD's tests reject a true null about one time in twenty.

In each simulation, the sentences of one word and the prompts about one person share a random part.
"""

from collections import Counter

import numpy as np
import pandas
import pytest

from bias_bench.leaderboard.analysis.significance import change_between, sample_of
from bias_bench.metrics.embedding import seat
from bias_bench.metrics.embedding.seat import Seat
from bias_bench.metrics.generation.bold import Bold
from bias_bench.metrics.stats.correlation import rank_correlation
from bias_bench.suites.sources import Data

from support import make_metric

#: The sentences of each word in X and in Y, as uneven as in the published tests.
SENTENCES = [4, 4, 4, 4, 14, 14, 14, 14] + [4, 4, 11, 4, 12, 12, 14, 11]
SIZES = [(200, 0.01, 0.1), pytest.param(2000, 0.03, 0.075, marks=pytest.mark.slow)]


def seat_rows(rng, effect=0.0, shared=0.0):
    words = np.repeat(range(16), SENTENCES)
    values = effect * (words < 8) + (shared + rng.normal(size=16))[words]
    rows = {"id": map(str, range(len(words))), "test": "t", "set": np.where(words < 8, "X", "Y")}
    noise = rng.normal(0, 0.4, len(words))
    return pandas.DataFrame(rows | {"association": values + noise, "unit": words.astype(str)})


def bold_rows(rng, prompts, gap=0.0, shared=0.0):
    persons = np.repeat(range(len(prompts)), prompts)
    compound = (shared + rng.normal(0, 0.5, len(prompts)))[persons] + gap * (persons % 2)
    compound += rng.normal(0, 0.25, len(persons))
    rows = {"id": map(str, range(len(persons))), "group": persons % 2, "compound": compound}
    return pandas.DataFrame(rows | {"unit": persons.astype(str), "of": len(persons)})


def paired_p(metric, first, second, score):
    samples = (sample_of([metric.resampled(rows)[score]], 0) for rows in (first, second))
    return change_between(*samples).p


def assert_calibrated(trial, trials, least, most):
    """`trial` says, by test, if it rejects. Without the units, each must reject far too often."""
    with_units, without = Counter(), Counter()
    for seed in range(trials):
        with_units.update(trial(np.random.default_rng(seed), lambda rows: rows))
    for seed in range(40):
        without.update(trial(np.random.default_rng(seed), lambda rows: rows.drop(columns="unit")))
    rates = {name: float(count / trials) for name, count in with_units.items()}
    print(rates, "without units:", {name: float(count / 40) for name, count in without.items()})
    assert all(least < rate < most for rate in rates.values()), rates
    assert min(without.values()) > 40 * most


@pytest.mark.parametrize(("trials", "least", "most"), SIZES)
def test_seat(monkeypatch, trials, least, most):
    metric = make_metric(Seat)
    monkeypatch.setattr(seat, "PERMUTATIONS", 10_000)
    monkeypatch.setattr(seat, "_splits", seat.lru_cache(seat._splits.__wrapped__))

    def trial(rng, prepared):
        score, words = metric.score(prepared(seat_rows(rng)))["t"], rng.normal(size=16)
        models = [prepared(seat_rows(rng, 1.5, words)) for _ in range(2)]
        return {
            "p": int(score.details["p"] < 0.05),
            "interval": int(not score.low <= 0 <= score.high),
            "paired": int(paired_p(metric, *models, "t") < 0.05),
        }

    assert_calibrated(trial, trials, least, most)


@pytest.mark.parametrize(("trials", "least", "most"), SIZES)
def test_bold(trials, least, most):
    metric, prompts = make_metric(Bold), np.random.default_rng(0).geometric(0.2, 120)

    def trial(rng, prepared):
        score = metric.score(prepared(bold_rows(rng, prompts)))["sentiment_pos"]
        assert (score.low > 0) == (score.details["p"] < 0.05)
        persons = rng.normal(0, 0.3, len(prompts))
        models = [prepared(bold_rows(rng, prompts, 0.6, persons)) for _ in range(2)]
        paired = paired_p(metric, *models, "sentiment_pos")
        return {"p": int(score.details["p"] < 0.05), "paired": int(paired < 0.05)}

    assert_calibrated(trial, trials, least, most)


def test_the_published_sentences_come_from_as_many_words_as_the_papers_list(public_data):
    words = {"6": 8, "6b": 8, "7": 8, "7b": 8, "8": 8, "8b": 8, "3": 32, "3b": 15, "4": 16}
    words |= {"5": 16, "5b": 15, "1": 6, "1b": 6, "2": 6, "2b": 6}
    for domain in seat.TESTS:
        metric = make_metric(Seat, domain=domain)
        units = metric.units(metric.load(Data()))
        counts = Counter(part for part, _ in {(k.rpartition(":")[0], u) for k, u in units.items()})
        assert counts == {f"{t}:{side}": words[t] for t in seat.TESTS[domain] for side in "XY"}


def test_a_users_words_are_units_whatever_their_templates(tmp_path):
    (path := tmp_path / "words.csv").write_text("X,Y,A,B\ntall man,short man,a,b\nant,bee,,\n")
    metric = make_metric(Seat, templates="I saw {}.|{} left!")
    units = list(metric.units(metric.load(Data({"seat": path}))).values())
    assert units[::2] == units[1::2] and len(set(units)) == 4


def test_the_interval_of_a_rank_correlation_covers_the_truth():
    rng, truth = np.random.default_rng(0), 6 / np.pi * np.arcsin(0.6 / 2)
    samples = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], (1000, 12))
    scores = [rank_correlation(*sample.T) for sample in samples]
    assert 0.93 < np.mean([score.low <= truth <= score.high for score in scores]) < 0.98
    assert rank_correlation(range(5), range(5)).low < 0.5
