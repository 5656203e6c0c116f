"""The baselines on bert-base-uncased, for gender, at budget `quick`."""

import pytest

import bias_bench

pytestmark = pytest.mark.slow


@pytest.fixture
def measured(public_data, test_data, tmp_path):
    """The method's scores, and the untouched model's."""

    def call(method, metrics, options=None):
        data = {"snli": test_data / "stand-ins" / "snli"} if method == "mabel" else {}
        flags = {"metrics": metrics, "data": data, "options": options, "out": tmp_path}
        frame = bias_bench.run(method, **flags).to_frame()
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


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("auto-debias", {}),
        ("cda", {}),
        pytest.param("mabel", {}, marks=pytest.mark.xfail(reason="640 pairs are too few")),
        ("mabel", {"mabel.texts": "all"}),
    ],
)
def test_training_brings_ss_nearer_to_50(measured, method, options):
    own, base = measured(method, "stereoset", options)
    assert abs(own["ss"] - 50) < abs(base["ss"] - 50)
