import json
import re
from pathlib import Path

import numpy as np
import pandas
import pytest

import bias_bench
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.likelihood.winobias import WinoBias
from bias_bench.metrics.shared.rebuilding import signed_metric
from bias_bench.plugins.registry import Registry

from support import make_metric
from support.stored import MEASURED, crows_rows, put

PAIRS = np.arange(400)
BERT = ["--out", MEASURED, "--model", "google-bert/bert-base-uncased"]


@pytest.fixture
def store():
    """The untouched model scores 60, and the others 75, 60.5 and 50."""
    for label, wins in {"base": 240, "worse": 300, "alike": 242, "better": 200}.items():
        put("results", label, crows_rows(wins > PAIRS), None if label == "base" else 0)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("worse", 3),
        ("alike", 0),
        ("better", 0),
        ("", 3),
        ("worse better", 0),
        ("better base", 3),
        ("base", 3),
        ("worse --tolerance score=15.1", 0),
        ("worse --tolerance crows.score=14.9", 3),
        ("worse --tolerance score=99 --tolerance crows.score=1", 3),
    ],
)
def test_only_a_significant_change_past_the_tolerance_fails(store, cli, arguments, status):
    assert cli("compare", *arguments.split(), "--fail-on", "worse")[0] == status


def test_a_failure_names_the_score_and_leaves_json_whole(store, cli):
    assert cli("compare", "worse")[0] == 0
    _, out, err = cli("compare", "worse", "--fail-on", "worse", "--json")
    assert json.loads(out)[0]["verdict"] == "worse"
    assert "Failed: m: worse is significantly worse than base on crows.score, by 15.00." in err


def test_a_row_that_cannot_be_tested_fails(store, cli):
    put("results", "elsewhere", crows_rows(PAIRS < 200), 0, data="other")
    status, _, err = cli("compare", "elsewhere", "--fail-on", "worse")
    assert status == 3 and "could not be tested on crows.score: it lacks that score" in err
    status, _, err = cli("compare", "better", "--fail-on", "damaged")
    assert status == 3 and "could not be checked for damage" in err
    for rows in Path("results/cells").glob("*.parquet"):
        rows.unlink()
    (failure,) = bias_bench.compare("alike", fail_on="worse").failures
    assert "per-item rows" in failure


def test_damage_fails(cli):
    flags = [*BERT, "--metrics", "probes", "--fail-on", "damaged"]
    status, _, err = cli("compare", "auto-debias[bias_type=gender]", *flags)
    assert status == 3 and "is damaged" in err
    assert cli("compare", "dropout", *flags)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fail-on wores", "Did you mean 'worse'"),
        ("--fail-on ,", "is empty"),
        ("--tolerance score=1", "applies to --fail-on worse"),
        ("--fail-on worse --tolerance scor=1", "Did you mean 'score'"),
        ("--fail-on worse --tolerance score=nan", "give 0 or more"),
        ("--fail-on worse --metrics crow", "Did you mean 'crows'"),
    ],
)
def test_a_mistyped_gate_never_passes(store, cli, arguments, message):
    status, _, err = cli("compare", "better", *arguments.split())
    assert status == 2 and message in err


def test_an_accuracy_that_falls_to_close_a_gap_is_not_worse():
    for label, right in {"base": {"p": 90, "a": 50}, "even": {"p": 70, "a": 70}}.items():
        rows = [
            {"id": f"{part}:{pair}", "part": part, "pair": pair, "log_odds": odds}
            for part in ("1a", "1p", "2a", "2p")
            for pair, odds in enumerate(np.where(np.arange(100) < right[part[1]], 1.0, -1.0))
        ]
        put("results", label, pandas.DataFrame(rows), metric=make_metric(WinoBias, "cloze"))
    comparisons = bias_bench.compare("even", fail_on="worse", all_scores=True)
    verdicts = {record["score"]: record["verdict"] for record in comparisons.records}
    assert (verdicts["2p"], verdicts["tpr2"], comparisons.failures) == ("worse", "better", [])


def test_a_loss_past_the_margin_could_not_be_tested_and_enough_items_tell():
    def failures(copies):
        """Of every 40 pairs, 5 turn to the stereotype and 2 away from it."""
        place = np.arange(40 * copies) % 40
        put(out := f"times-{copies}", "base", crows_rows(place < 22))
        put(out, "new", crows_rows((place >= 2) & (place < 27)))
        return " ".join(bias_bench.compare("new", out=out, fail_on="worse").failures)

    assert "could not be tested on crows.score: it is worse by 7.50, past its margin" in failures(1)
    needed = int(re.search(r"About (\d+) items would tell, where there are 40", failures(1))[1])
    # The textbook sample size of a paired test, with a variance of 0.175 - 0.075 ** 2.
    # The gate's figure is a little larger, since it takes Student's t from the 40 items.
    assert needed == pytest.approx(2.8**2 * (0.175 - 0.075**2) / 0.075**2, rel=0.2)
    assert "is significantly worse" in failures(needed // 40)
    assert not bias_bench.compare(
        "new", out="times-1", fail_on="worse", tolerance={"score": 8}
    ).failures


def test_too_few_items_never_pass():
    for label in ("base", "same"):
        put("results", label, crows_rows([1, 0, 1, 0, 1]))
    (failure,) = bias_bench.compare("same", fail_on="worse").failures
    assert "can never show a loss. About 6 items would tell" in failure


def test_every_built_in_score_has_a_margin():
    entries = {(e.metric, e.protocol, e.cell.specs): e for e in Store(MEASURED).entries()}
    specs = [spec for e in entries.values() if e.cell.rows for spec in e.cell.specs]
    specs += [spec for metric in Registry().metrics.working() for spec in metric.scores]
    assert not {spec.name for spec in specs if spec.ranked and not spec.margin_from(1)}


def test_an_equal_model_passes_19_times_in_20():
    """Each of two models follows the same 262 leanings, and flips its own tenth of them."""
    rng, passes = np.random.default_rng(0), []
    for trial in range(100):
        leanings = rng.random(262) < 0.6
        for label in ("base", "equal"):
            put(f"out/{trial}", label, crows_rows(leanings ^ (rng.random(262) < 0.1)))
        passes.append(not bias_bench.compare(out=f"out/{trial}", fail_on="worse").failures)
    assert np.mean(passes) >= 0.95


UNITS = {"seat": "unit", "stereoset": "term", "crows": "id", "winobias": "pair"}
UNITS |= {"probes": "word", "perplexity": "line"}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cda", "selective", "ckdebias-keep", "adele"])
def test_an_equal_model_passes_the_gender_suite_19_times_in_20(method):
    """Two seeds of a method trade each independent item's row at random, and so become equal."""
    store, rng, passes = Store(MEASURED), np.random.default_rng(0), []
    wanted = BERT[-1], "gender", method
    entries = [e for e in store.entries() if (e.row.model, e.suite, e.row.label) == wanted]
    seeds = {(entry.metric, entry.row.seed): entry for entry in entries}
    for trial in range(200):
        for name, unit in UNITS.items():
            a, b = (store.items(seeds[name, seed].key) for seed in (0, 1))
            metric = signed_metric(Registry().metrics.get(name), seeds[name, 0].cell.signature)
            codes = a[unit].factorize()[0]
            is_traded = (rng.random(codes.max() + 1) < 0.5)[codes]
            for label, (kept, taken) in {"base": (a, b), "equal": (b, a)}.items():
                rows = pandas.concat([kept[~is_traded], taken[is_traded]]).sort_index()
                put(f"out/{trial}", label, rows, metric=metric)
        gated = bias_bench.compare(out=f"out/{trial}", fail_on="worse,damaged")
        passes.append(not gated.failures)
    print(f"{method}: {sum(passes)} of {len(passes)} passed")
    assert np.mean(passes) >= 0.95
