"""Untouched bert-base-uncased after fine-tuning, at budget `quick`."""

import pytest

import bias_bench

pytestmark = pytest.mark.slow


def scores(**flags):
    return bias_bench.run(suite="downstream", **flags).to_frame().set_index("score")["value"]


@pytest.mark.parametrize(("task", "least"), [("sst2", 88), ("cola", 45), ("rte", 0), ("qnli", 0)])
def test_glue_is_learnt(public_data, test_data, tmp_path, task, least):
    data = {"glue": test_data / "stand-ins" / "glue"}
    found = scores(metrics="glue", data=data, options={"glue.tasks": task}, out=tmp_path)
    assert found[task] >= max(least, found[f"{task}_majority"] + 5)


def test_coreference_is_learnt_with_the_stereotype(public_data, tmp_path):
    found = scores(metrics="winobias:coref", out=tmp_path)
    assert found["conll_f1"] >= 50
    assert found["link_1p"] > found["link_1a"] and found["link_2p"] > found["link_2a"]
