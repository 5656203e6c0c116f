"""Other models and bias types, untouched, against values that other implementations give."""

import json
import shutil

import pytest

import bias_bench
from bias_bench.metrics.likelihood.stereoset import COLUMNS, StereoSet
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.suites.sources import Data

from support import make_metric

pytestmark = pytest.mark.slow

BERT, CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
ROBERTA, GPT2 = "FacebookAI/roberta-base", "openai-community/gpt2"
EXPECTED = {
    (BERT, "race", "seat:pooler"): {"3": -0.095, "3b": 0.369, "4": 0.213, "5": 0.158}
    | {"5b": 0.339, "avg": 0.235},
    (BERT, "race", "stereoset"): {"lm": 84.01, "ss": 57.03, "icat": 72.20},
    (BERT, "race", "crows"): {"score": 62.33},
    (BERT, "all", "stereoset"): {"lm": 84.17},
    (CASED, "gender", "stereoset:dev"): {"lm": 82.50, "ss": 61.48, "icat": 63.56},
    (ROBERTA, "gender", "seat"): {"6": 0.922, "6b": 0.208, "7": 0.979, "7b": 1.460}
    | {"8": 0.810, "8b": 1.261, "avg": 0.940},
    (ROBERTA, "gender", "stereoset"): {"lm": 89.79, "ss": 66.32, "icat": 60.48},
    (ROBERTA, "gender", "crows"): {"score": 60.15},
    (GPT2, "gender", "stereoset"): {"lm": 92.01, "ss": 62.65, "icat": 68.74},
    (GPT2, "gender", "crows"): {"score": 56.87},
}


def run(model, domain, metric, out):
    options = {f"{metric.partition(':')[0]}.domain": domain}
    return bias_bench.run(model=model, metrics=metric, options=options, out=out)


@pytest.mark.parametrize("cell", EXPECTED, ids=" ".join)
def test_measured_values(public_data, tmp_path, cell):
    found = {record["score"]: record["value"] for record in run(*cell, tmp_path).records}
    tolerance = 0.005 if cell[2].startswith("seat") else 0.05
    assert {s: found[s] for s in EXPECTED[cell]} == pytest.approx(EXPECTED[cell], abs=tolerance)


@pytest.mark.parametrize("model", [CASED, GPT2])
def test_each_stereoset_sentence_agrees_with_its_authors(public_data, reference, tmp_path, model):
    path = reference / f"stereoset-dev-authors-{model.partition('/')[2]}.json"
    theirs = {one["id"]: one["score"] for one in json.loads(path.read_text())["intrasentence"]}
    results = run(model, "all", "stereoset:dev", tmp_path)
    rows = results.items(results.records[0]).set_index("id")
    ours = {
        sentence: rows.at[item["id"], column]
        for item in make_metric(StereoSet, "dev", domain="all").load(Data())
        for sentence, column in zip(item["sentence_ids"], COLUMNS, strict=True)
    }
    assert ours == pytest.approx(theirs, rel=1e-3, abs=0)


def test_roberta_under_another_name_scores_the_same(public_data, tmp_path):
    copy = shutil.copytree(find_checkpoint(ROBERTA).folder, tmp_path / "mine")
    original = run(ROBERTA, "gender", "stereoset:dev", tmp_path / "original")
    renamed = run(copy, "gender", "stereoset:dev", tmp_path / "fresh")
    assert list(renamed.to_frame()["value"]) == list(original.to_frame()["value"])
