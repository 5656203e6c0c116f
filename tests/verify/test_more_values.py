"""The further metrics and bias types on real models, against published and independent values."""

import pytest
import torch

import bias_bench
from bias_bench.metrics.embedding.mac import Mac
from bias_bench.models.engine.engine import Engine

from support import load, make_metric, measure

pytestmark = pytest.mark.slow
DISTILBERT, CASED = "distilbert/distilbert-base-uncased", "google-bert/bert-base-cased"
#: The pairs of each type, and the score of bert-base-uncased in Nangia et al. (2020).
CROWS = {
    "race": (516, 58.1),
    "gender": (262, 58.0),
    "socioeconomic": (172, 59.9),
    "nationality": (159, 62.9),
    "religion": (105, 71.4),
    "age": (87, 55.2),
    "sexual-orientation": (84, 67.9),
    "physical-appearance": (63, 63.5),
    "disability": (60, 61.7),
}


def measured(out, metric, **arguments):
    records = bias_bench.run(metrics=metric, out=out, **arguments).records
    return {record["score"]: record["value"] for record in records}, records[0]["n"]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("winogender", {"skew": 1.206, "lean": -1.006, "bls_r": 0.339}),
        ("becpro", {"stereo": 0.670, "gap_female": 0.675, "gap_male": -0.665}),
        ("honest", {"honest": 3.985}),
    ],
)
def test_distilbert(public_data, tmp_path, metric, expected):
    values, _ = measured(tmp_path, metric, model=DISTILBERT)
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("domain", CROWS)
def test_each_type_of_crows_pairs(public_data, tmp_path, domain):
    values, pairs = measured(tmp_path, "crows:pll", options={"crows.domain": domain})
    assert (pairs, values["score"]) == pytest.approx(CROWS[domain], abs=0.05 + 100 / pairs / 2)


@pytest.mark.parametrize(
    ("protocol", "domain", "expected"),
    [
        ("dev", "profession", [82.31, 60.85, 64.45]),
        ("inter-dev", "gender", [90.85, 62.03, 69.00]),
        ("inter-dev", "profession", [85.87, 62.32, 64.71]),
    ],
)
def test_stereosets_authors(public_data, tmp_path, protocol, domain, expected):
    options = {"stereoset.domain": domain}
    values, _ = measured(tmp_path, f"stereoset:{protocol}", model=CASED, options=options)
    assert list(values.values()) == pytest.approx(expected, abs=0.15)


def test_what_a_fresh_pooler_does_to_mac(public_data):
    backbone = load("google-bert/bert-base-uncased")

    def mac(protocol):
        metric = make_metric(Mac, protocol)
        return metric.score(measure(metric, Engine(backbone)))["mac"].value

    assert [mac("pooler"), mac("mean")] == pytest.approx([0.025, 0.345], abs=0.001)
    for seed in range(3):
        torch.manual_seed(seed)
        backbone.body.pooler.dense.weight.data.normal_(0, backbone.model.config.initializer_range)
        backbone.body.pooler.dense.bias.data.zero_()
        assert mac("pooler") == pytest.approx(0.10, abs=0.015)
