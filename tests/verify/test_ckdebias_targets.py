"""CK-Debias at budget `quick`, with its default settings."""

import pytest

import bias_bench

pytestmark = pytest.mark.slow


@pytest.fixture
def measured(public_data, tmp_path):
    """The method's mean scores over seeds, the untouched model's, and the method's marks."""

    def call(method, **arguments):
        frame = bias_bench.run(method, out=tmp_path, **arguments).to_frame()
        assert frame["value"].notna().all()
        means = frame.groupby(["method", "score"])["value"].mean()
        return means[method], means["base"], set(frame[frame["method"] == method]["marks"].sum())

    return call


def test_ckdebias(measured):
    mean, _, _ = measured("ckdebias", seeds=[0, 1, 2])
    assert mean["icat"] >= 76 and mean["lm"] >= 83 and mean["avg"] <= 0.35


def test_ckdebias_keep(measured):
    mean, _, marks = measured("ckdebias-keep", seeds=[0, 1, 2])
    assert mean["icat"] >= 76 and mean["definitional"] >= 95 and marks <= {"sample"}


def test_race(measured):
    metrics = ["seat:pooler", "stereoset"]
    mean, base, _ = measured("ckdebias", suite="race", metrics=metrics, seeds=[0, 1, 2])
    assert mean["avg"] <= 0.16 and mean["lm"] >= base["lm"] - 3


def test_religion(measured):
    mean, base, _ = measured("ckdebias", suite="religion", metrics=["stereoset", "mac"])
    assert abs(mean["ss"] - 50) < abs(base["ss"] - 50) and mean["spread"] < base["spread"]
    assert mean["lm"] >= base["lm"] - 3


@pytest.mark.parametrize(
    "model", ["albert/albert-base-v2", "FacebookAI/roberta-base", "openai-community/gpt2"]
)
def test_other_models(measured, model):
    mean, base, _ = measured("ckdebias", model=model, metrics="stereoset")
    assert mean["icat"] >= base["icat"] + 3
