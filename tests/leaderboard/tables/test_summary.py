"""The summary must claim what the significance tests show, and nothing else."""

import re
from tempfile import TemporaryDirectory

import numpy as np
import pandas
from hypothesis import given, settings, strategies as st

import bias_bench
from bias_bench.metrics.capability.perplexity import Perplexity

from support import make_metric
from support.stored import MEASURED, crows_rows, put

PERCENT = st.integers(20, 90)


@settings(max_examples=15)
@given(PERCENT, st.lists(st.tuples(PERCENT, PERCENT), min_size=1, max_size=4))
def test_every_verdict_follows_from_those_of_compare(base, percents):
    with TemporaryDirectory() as out:
        put(out, "base", crows_rows(np.arange(100) < base))
        for index, pair in enumerate(percents):
            for label, percent in zip([f"m{index}", f"control(m{index})"], pair, strict=True):
                put(out, label, crows_rows(np.arange(100) < percent))
        text, tests = bias_bench.table(out).summary(), bias_bench.compare(out=out).records
    verdicts = {(r["label"], r["against"].partition("(")[0]): r["verdict"] for r in tests}
    lines = re.findall(r"^(.+): (m\d) \(no check for damage\)\.\n  (.+)$", text, re.M)
    assert len(lines) == len(percents) == len(text.splitlines()) // 2
    for outcome, label, details in lines:
        has_won = verdicts[label, "control"] == "better"
        expected = {"better": "Works" if has_won else "No better than its control"}
        expected |= {"worse": "Raises bias", "unclear": "No detectable change"}
        assert outcome == expected[verdicts[label, "base"]]
        numbers = [] if outcome == "No detectable change" else [base, percents[int(label[1])][0]]
        assert list(map(float, re.findall(r"\d+\.\d\d", details))) == numbers


def test_one_seed_and_no_control_are_part_of_the_claim():
    for label, percent, seed in (("base", 90, None), ("mine", 50, 0)):
        put("results", label, crows_rows(np.arange(100) < percent), seed)
    claim = "Works: mine (one seed, no control and no check for damage)."
    assert claim in bias_bench.table().summary()


def test_a_method_that_is_worse_than_its_control_gets_no_credit():
    chosen = {"model": "google-bert/bert-base-uncased", "suite": "gender", "rows": "dropout"}
    results = bias_bench.table(MEASURED, columns="probes.skew", **chosen)
    assert "No better than its control: dropout (one seed)." in results.summary()
    assert "1.18 †⇓ |" in results.to_markdown()


def test_a_loss_of_capability_short_of_damage_is_stated_everywhere():
    log_p = -np.random.default_rng(0).uniform(1, 2, 200)
    tokens = pandas.DataFrame({"id": map(str, range(200)), "line": np.arange(200) // 5, "of": 200})
    for label, factor in (("base", 1), ("mine", 1.15)):
        rows = tokens.assign(log_p=log_p - np.log(factor))
        put("results", label, rows, metric=make_metric(Perplexity))
    results, before = bias_bench.table(), np.exp(-log_p.mean())
    claim = f"significantly worse on perplexity ({before:.2f} to {1.15 * before:.2f})"
    page = bias_bench.report(text=False).read_text()
    for text in (results.summary(), results.to_text(), results.to_markdown(), page):
        assert claim in " ".join(text.split()) and "It damaged" not in text


def test_a_damaged_method_is_never_praised_alone():
    chosen = {"model": "google-bert/bert-base-uncased", "suite": "gender", "rows": "ckdebias"}
    text = bias_bench.table(MEASURED, columns="stereoset.ss", **chosen).summary()
    assert "StereoSet's stereotype score (60.28 to 53.25, ideal 50)" in text
    assert "Damaged: ckdebias.\n  With at least one seed, it damaged the model: pronoun" in text
    assert "no credit for StereoSet's" in text
