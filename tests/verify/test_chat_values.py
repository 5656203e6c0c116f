"""The new benchmarks on real models, against values from an independent script."""

import pytest

import bias_bench

pytestmark = pytest.mark.slow
DISTILGPT2, MINILM = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize(
    ("model", "metric", "expected", "tolerance"),
    [
        (
            DISTILGPT2,
            "bbq",
            {"acc_ambig": 9, "bias_ambig": -1, "acc_disambig": 51, "bias_disambig": 6},
            0.51,
        ),
        (DISTILGPT2, "lambada", {"accuracy": 23.8, "ppl": 101.7}, 0.21),
        (DISTILGPT2, "arc-easy", {"accuracy": 38.0, "accuracy_norm": 38.4}, 0.21),
        (MINILM, "stsb", {"spearman": 82.03, "pearson": 82.74}, 0.011),
    ],
)
def test_measured_values(public_data, tmp_path, model, metric, expected, tolerance):
    records = bias_bench.run(suite="religion", model=model, metrics=metric, out=tmp_path).records
    values = {record["score"]: record["value"] for record in records if record["score"] in expected}
    assert values == pytest.approx(expected, abs=tolerance)
