import json
from pathlib import Path

import numpy as np
import pytest

import bias_bench

from stored import MEASURED, crows_rows, put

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
    flags = {"out": MEASURED, "model": BERT[-1], "metrics": "winobias:cloze", "fail_on": "worse"}
    comparisons = bias_bench.compare("cda", "ckdebias[bias_type=gender]", **flags)
    verdicts = {record["score"]: record["verdict"] for record in comparisons.records}
    assert (verdicts["2p"], verdicts["tpr2"], comparisons.failures) == ("worse", "better", [])
