"""The baselines on bert-base-uncased, for gender, at budget `quick`."""

import pytest

import bias_bench

pytestmark = pytest.mark.slow


@pytest.fixture
def measured(public_data, test_data, kept_results):
    """The method's scores, and the untouched model's."""

    def call(method, metrics):
        data = {"snli": test_data / "stand-ins" / "snli"} if method == "mabel" else {}
        frame = bias_bench.run(method, metrics=metrics, data=data, out=kept_results).to_frame()
        scores = frame.set_index(["method", "score"])["value"]
        return scores[method], scores["base"]

    return call


def test_self_debias_gives_mcgills_values(measured):
    own, _ = measured("self-debias", "stereoset,crows")
    assert [own["ss"], own["score"], own["lm"]] == pytest.approx([59.34, 52.29, 85.97], abs=0.05)


@pytest.mark.parametrize("method", ["sent-debias", "inlp", "leace"])
def test_a_projection_lowers_seat(measured, method):
    own, base = measured(method, "seat")
    assert own["avg"] < base["avg"] - 0.05


@pytest.mark.parametrize("method", ["auto-debias", "mabel", "cda"])
def test_training_brings_ss_nearer_to_50(measured, method):
    own, base = measured(method, "stereoset")
    assert abs(own["ss"] - 50) < abs(base["ss"] - 50)
