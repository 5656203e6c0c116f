"""The summary must claim what the significance tests show, and nothing else."""

import re
from tempfile import TemporaryDirectory

import numpy as np
import pandas
from hypothesis import given, settings, strategies as st

import bias_bench
from bias_bench.metrics.perplexity import Perplexity

from stored import MEASURED, crows_rows, put
from support import make_metric

PERCENT = st.integers(20, 90)


@settings(max_examples=25)
@given(PERCENT, PERCENT, PERCENT)
def test_every_claim_is_a_verdict_of_compare(base, method, control):
    with TemporaryDirectory() as out:
        for label, percent in {"base": base, "mine": method, "control(mine)": control}.items():
            put(out, label, crows_rows(np.arange(100) < percent))
        text = bias_bench.table(out).summary()
        verdicts = {r["against"]: r["verdict"] for r in bias_bench.compare("mine", out=out).records}
    is_lower = verdicts["base"] == "better"
    assert ("lowered" in text) == is_lower and ("raised" in text) == (verdicts["base"] == "worse")
    assert ("to tell" in text) == (verdicts["base"] == "unclear")
    assert ("It beat its" in text) == (is_lower and verdicts["control(mine)"] == "better")
    assert ("did not beat" in text) == (is_lower and verdicts["control(mine)"] != "better")
    numbers = [] if verdicts["base"] == "unclear" else [base, method]
    assert list(map(float, re.findall(r"\d+\.\d\d", text))) == numbers
    assert "not checked for damage" in text


def test_a_loss_of_capability_short_of_damage_is_stated_everywhere():
    log_p = -np.random.default_rng(0).uniform(1, 2, 200)
    tokens = pandas.DataFrame({"id": map(str, range(200)), "line": np.arange(200) // 5, "of": 200})
    for label, factor in (("base", 1), ("mine", 1.42)):
        rows = tokens.assign(log_p=log_p - np.log(factor))
        put("results", label, rows, metric=make_metric(Perplexity))
    results, before = bias_bench.table(), np.exp(-log_p.mean())
    claim = f"significantly worse on perplexity ({before:.2f} to {1.42 * before:.2f})"
    page = bias_bench.report(text=False).read_text()
    for text in (results.summary(), results.to_text(), results.to_markdown(), page):
        assert claim in " ".join(text.split()) and "It damaged" not in text


def test_a_damaged_method_is_never_praised_alone():
    chosen = {"model": "google-bert/bert-base-uncased", "suite": "gender", "rows": "ckdebias"}
    text = bias_bench.table(MEASURED, columns="stereoset.ss", **chosen).summary()
    assert "StereoSet's stereotype score (60.28 to 53.25, ideal 50)" in text
    assert "It damaged the model with at least one seed: pronoun accuracy after" in text


@settings(max_examples=10)
@given(st.lists(st.tuples(PERCENT, PERCENT), min_size=4, max_size=5))
def test_every_claim_on_many_methods_is_a_verdict_of_compare(percents):
    with TemporaryDirectory() as out:
        put(out, "base", crows_rows(np.arange(100) < 70))
        for index, pair in enumerate(percents):
            for label, percent in zip([f"m{index}", f"control(m{index})"], pair, strict=True):
                put(out, label, crows_rows(np.arange(100) < percent))
        text, tests = bias_bench.table(out).summary(), bias_bench.compare(out=out).records

    def named(opening):
        sentence = re.search(rf"{opening}(.*?)\.(\s|$)", text)
        return set(re.findall(r"\bm\d", sentence[1] if sentence else ""))

    def judged(verdict, against):
        chosen = (r for r in tests if r["verdict"] == verdict and r["against"].startswith(against))
        return {record["label"] for record in chosen if record["label"].startswith("m")}

    lowered = judged("better", "base")
    assert named("Bias fell") == lowered and named("Bias rose") == judged("worse", "base")
    assert named("These beat") == lowered & judged("better", "control")
    assert named("did not beat") == lowered - judged("better", "control")
    assert f"{len(percents)} methods tested, {len(lowered) or 'none'} " in text
