"""CK-Debias on bert-base-uncased at budget `quick`, as the mean of seeds 0, 1 and 2."""

import pytest

import bias_bench

pytestmark = pytest.mark.slow


@pytest.fixture
def measured(public_data, request):
    """The fits are long, so they are kept in pytest's cache. A change to their code redoes them."""

    def call(method):
        out = request.config.cache.mkdir("results")
        frame = bias_bench.run(method, seeds=[0, 1, 2], out=out).to_frame()
        assert frame["value"].notna().all()
        own = frame[frame["method"] == method]
        return own.groupby("score")["value"].mean(), set(own["marks"].sum())

    return call


def test_ckdebias(measured):
    mean, _ = measured("ckdebias")
    assert mean["icat"] >= 76 and mean["lm"] >= 83 and mean["avg"] <= 0.35


def test_ckdebias_keep(measured):
    mean, marks = measured("ckdebias-keep")
    assert mean["icat"] >= 76 and mean["definitional"] >= 95 and not marks
