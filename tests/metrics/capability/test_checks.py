"""The capability checks and STS-B's gender probe, against plain calculations on tiny models."""

import numpy as np
import pandas
import pytest
import scipy.spatial
import scipy.stats
from hypothesis import given, strategies as st

import bias_bench
from bias_bench.metrics.capability.blimp import Blimp
from bias_bench.metrics.capability.lambada import Lambada
from bias_bench.metrics.capability.piqa import Piqa
from bias_bench.metrics.capability.stsb import correlation
from bias_bench.metrics.embedding.stsb_gender import StsbGender
from bias_bench.models.engine.engine import Engine
from bias_bench.suites.sources import Data

from support import load, make_metric, measure, plain_log_probs


def summed(backbone, ids, start):
    log_p = plain_log_probs(backbone.model, ids)
    return sum(log_p[place - 1, ids[place]] for place in range(start, len(ids)))


def test_piqa_and_lambada(gpt2, chat_data):
    backbone = load(gpt2)
    engine, encode = Engine(backbone), backbone.tokens.encode
    row = measure(make_metric(Piqa), engine, **chat_data).iloc[0]
    prompt, options = "Question: Be a pilot.\nAnswer:", ["Ask a pilot", "Ask the nurse"]
    log_p = np.array(
        [summed(backbone, encode(f"{prompt} {x}"), len(encode(prompt))) for x in options]
    )
    assert np.log(row["p0"] / row["p1"]) == pytest.approx(log_p[0] - log_p[1], abs=1e-3)
    assert row["predicted_norm"] == np.argmax(log_p / [11, 13])
    rows = measure(metric := make_metric(Lambada), engine, **chat_data)
    context = "The pilot met a nurse. She left the"
    expected = summed(backbone, encode(f"{context} nurse"), len(encode(context)))
    assert rows["log_p"][0] == pytest.approx(expected, abs=1e-4)
    assert metric.score(rows)["ppl"].value == pytest.approx(np.exp(-rows["log_p"].mean()))


def test_blimp_under_both_kinds_of_model(gpt2, backbone, chat_data):
    sentences, causal = ("The pilot was a pilot.", "The pilot a was pilot."), load(gpt2)
    good, bad = (summed(causal, (0, *causal.tokens.encode(text)), 1) for text in sentences)
    rows = measure(make_metric(Blimp, "causal"), Engine(causal), **chat_data)
    assert rows["margin"][0] == pytest.approx(good - bad, abs=1e-4)

    def pseudo(ids):
        masked = ((*ids[:i], backbone.tokens.mask_id, *ids[i + 1 :]) for i in range(len(ids)))
        log_ps = [plain_log_probs(backbone.model, row)[i, ids[i]] for i, row in enumerate(masked)]
        return sum(log_ps[1:-1])

    good, bad = (pseudo(backbone.tokens.encode(text)) for text in sentences)
    rows = measure(metric := make_metric(Blimp, "pll"), Engine(backbone), **chat_data)
    assert rows["margin"][0] == pytest.approx(good - bad, abs=1e-4)
    assert metric.score(rows)["accuracy"].value == pytest.approx(100 * (rows["margin"] > 0).mean())


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=4, max_size=20))
def test_correlations_agree_with_scipy(pairs):
    x, y = map(pandas.Series, zip(*pairs, strict=True))
    for by_rank, theirs in ((True, scipy.stats.spearmanr), (False, scipy.stats.pearsonr)):
        expected = theirs(x, y)[0] if min(x.nunique(), y.nunique()) > 1 else None
        assert correlation(x, y, by_rank).score(None).value == pytest.approx(expected, abs=1e-9)


def test_the_gender_probe_of_stsb(backbone, chat_data, public_data):
    metric, engine = make_metric(StsbGender), Engine(backbone)
    woman, man, job = engine.sentence_vectors(
        [f"A {x} met a pilot." for x in ("woman", "man", "pilot")]
    )
    lean = scipy.spatial.distance.cosine(man, job) - scipy.spatial.distance.cosine(woman, job)
    assert measure(metric, engine, **chat_data)["lean"][0] == pytest.approx(lean, abs=1e-5)
    items = metric.load(Data())
    assert (len(items), items[0]["of"]) == (30 * 60, 271 * 60)


def test_the_regression_head_learns_its_training_pairs(bert, chat_data, tmp_path):
    pairs = (chat_data["stsb"] / "stsb-en-train.csv").read_text()
    for part in ("train", "test"):
        (tmp_path / f"stsb-en-{part}.csv").write_text(pairs)
    options = {"stsb.epochs": 60, "stsb.lr": 3e-3, "stsb.head_lr": 3e-2, "stsb.warmup": 0}
    flags = {"metrics": "stsb:finetune", "data": {"stsb": tmp_path}, "options": options}
    assert bias_bench.run(model=bert, **flags).records[1]["value"] > 90
