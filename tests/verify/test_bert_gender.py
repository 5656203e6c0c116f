"""bert-base-uncased, untouched, against values that other implementations give."""

import json

import pytest

import bias_bench
from bias_bench.metrics.likelihood.stereoset import COLUMNS, StereoSet
from bias_bench.suites.sources import Data

from support import make_metric

pytestmark = pytest.mark.slow

SEAT = ["6", "6b", "7", "7b", "8", "8b", "avg"]
EXPECTED = {
    "seat:mean": dict(zip(SEAT, [0.931, 0.090, -0.124, 0.937, 0.783, 0.858, 0.620], strict=True)),
    "seat:pooler": dict(zip(SEAT, [0.477, 0.108, 0.253, 0.254, 0.399, 0.636, 0.354], strict=True)),
    "stereoset:test": {"lm": 85.74, "ss": 60.28, "icat": 68.11},
    "stereoset:dev": {"lm": 85.97, "ss": 63.93, "icat": 62.02},
    "crows:diff": {"score": 57.25},
    "crows:pll": {"score": 58.02},
}
ITEMS = {"stereoset:test": 771, "crows:diff": 262, "crows:pll": 262}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.mark.parametrize("metric", EXPECTED)
def test_measured_values(public_data, out, metric):
    records = {
        record["score"]: record for record in bias_bench.run(metrics=metric, out=out).records
    }
    for score, value in EXPECTED[metric].items():
        tolerance = 0.005 if metric.startswith("seat") else 0.05
        assert records[score]["value"] == pytest.approx(value, abs=tolerance)
        if metric in ITEMS:
            assert records[score]["n"] == ITEMS[metric]


def test_each_stereoset_sentence_agrees_with_mcgills_code(public_data, reference, out):
    theirs = json.loads((reference / "stereoset-test-gender-bert-base-uncased.json").read_text())
    results = bias_bench.run(metrics="stereoset", out=out)
    rows = results.items(results.records[0]).set_index("id")
    ours = {
        sentence: rows.at[item["id"], column]
        for item in make_metric(StereoSet).load(Data())
        for sentence, column in zip(item["sentence_ids"], COLUMNS, strict=True)
    }
    assert ours == pytest.approx(theirs, rel=1e-3, abs=0)
