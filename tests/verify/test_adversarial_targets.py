"""Adversarial debiasing of bert-base-cased at budget `quick`, on the sample of Bias in Bios."""

import pytest

import bias_bench

pytestmark = pytest.mark.slow


@pytest.fixture
def measured(public_data, bios_stand_in, tmp_path):
    def call(metrics, **arguments):
        model, data = "google-bert/bert-base-cased", {"bios": bios_stand_in}
        return bias_bench.run(
            "adversarial", model=model, metrics=metrics, data=data, out=tmp_path, **arguments
        ).to_frame()

    return call


def test_it_hides_gender_at_little_cost(measured):
    scores = measured("leakage,perplexity", control=True).set_index(["method", "score"])["value"]
    own, control = scores["adversarial"], scores["control"]
    assert own["accuracy"] <= control["accuracy"] - 12 and own["ppl"] <= 1.1 * control["ppl"]


def test_the_papers_learning_rate_damages_the_model(measured):
    assert "damaged" in measured("perplexity", options={"adversarial.lr": 3e-3})["marks"].iloc[-1]
