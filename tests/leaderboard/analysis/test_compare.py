import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import bias_bench
from bias_bench.core.score import Drop
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.stereoset import StereoSet

from support import make_metric
from support.stored import crows_rows, put

PAIRS = np.arange(400)
BASE = PAIRS < 280
METRIC = """
import bias_bench

class Size(bias_bench.Metric):
    name = "size"
    needs = "vectors"
    scores = [bias_bench.ScoreSpec(name="size", ideal="low")]

    def load(self, data):
        return [{"id": str(n), "text": f"He sat {n} times."} for n in range(20)]

    def measure(self, engine, items):
        vectors = engine.sentence_vectors([item["text"] for item in items])
        return [{"id": x["id"], "size": float(abs(v).sum())} for x, v in zip(items, vectors)]

    def score(self, rows):
        return {"size": bias_bench.Score(value=rows["size"].median(), n=len(rows))}
"""


def flipped(to_losses, to_wins):
    return (BASE & (to_losses <= PAIRS)) | (400 - to_wins <= PAIRS)


def put_rows(metric=None):
    rows = {"base": BASE, "good": flipped(75, 5), "near": flipped(80, 14), "noise": flipped(22, 18)}
    for label, wins in (rows | {"control(near)": flipped(76, 16), "control(good)": BASE}).items():
        put("results", label, crows_rows(wins), None if label == "base" else 0, metric)


@pytest.fixture
def store():
    put_rows()


def headline(*rows, **flags):
    return [
        record
        for record in bias_bench.compare(*rows, **flags).records
        if record["score"] == "score"
    ]


def cells(table):
    lines = (
        line.split(" | ") for line in table.to_markdown().splitlines() if line.startswith("| ")
    )
    return {line[0][2:].split(" ")[0]: line[1].strip(" |") for line in lines}


def test_each_row_stands_against_its_base_and_its_control(store, cli):
    status, out, _ = cli("compare", "--json")
    found = {(x["against"], x["label"]): x for x in json.loads(out) if x["score"] == "score"}
    assert status == 0 and {pair: one["verdict"] for pair, one in found.items()} == {
        ("base", "good"): "better",
        ("control(good)", "good"): "better",
        ("base", "near"): "better",
        ("control(near)", "near"): "unclear",
        ("base", "noise"): "unclear",
        ("base", "control(near)"): "better",
        ("base", "control(good)"): "unclear",
    }
    noise = found["base", "noise"]
    assert noise["change"] == pytest.approx(-1) and noise["low"] < -1 < 0 < noise["high"]
    assert noise["p"] == pytest.approx(mcnemar([[0, 22], [18, 0]], False, False).pvalue, abs=0.03)


def test_a_stored_control_with_a_bias_type_serves_a_method_without_one():
    put("results", "base", crows_rows(BASE))
    put("results", "plain", crows_rows(flipped(75, 5)), 0, bias_type=None)
    put("results", "control(plain)", crows_rows(BASE), 0, bias_type="gender")
    assert {record["against"] for record in headline("plain")} == {"base", "control(plain)"}


def test_the_order_of_a_pair_sets_the_sign(store):
    (there,), (back,) = headline("base", "good"), headline("good", "base")
    assert there["change"] == -back["change"] == pytest.approx(-17.5) and there["p"] == back["p"]
    assert back["verdict"] == "worse"


def test_crossing_the_ideal_is_no_gain():
    put("results", "base", crows_rows(BASE))
    put("results", "x", crows_rows(~BASE))
    assert [(one["change"], one["verdict"]) for one in headline()] == [
        (pytest.approx(0), "unclear")
    ]


def test_tables_carry_the_marks_and_bold_covers_the_ties():
    class Checked(Crows):
        """A row with no check for damage is never bold."""

        scores = tuple(s.model_copy(update={"damage": Drop(points=99)}) for s in Crows.scores)

    put_rows(make_metric(Checked))
    table = bias_bench.table()
    assert {k: v for k, v in cells(table).items() if k in ("base", "good", "near", "noise")} == {
        "base": "70.00",
        "good": "**52.50** †‡",
        "near": "**53.50** †",
        "noise": "69.00",
    }
    assert r"\textbf{52.50}\textsuperscript{$\dagger$$\ddagger$}" in table.to_latex()
    assert "52.50†‡" in table.to_text() and "(80% power): CrowS-Pairs score" in table.to_text(
        details=True
    )


def test_seeds_that_disagree_take_the_mark_away():
    put("results", "base", crows_rows(BASE))
    for seed, count in enumerate([75, 0, 40]):
        put("results", "x", crows_rows(flipped(count, 0)), seed)
        put("results", "y", crows_rows(flipped(38 + seed, 0)), seed)
    assert [one["verdict"] for one in headline()] == ["unclear", "better"]


def test_stereoset_is_resampled_by_term_and_corrected_by_holm():
    """Sixty items change in either row: all of two terms, or two of every term."""
    items = np.arange(900)
    changes = {"base": items < 0, "two": items < 60, "every": items % 30 < 2}
    for label, changed in changes.items():
        rows = {"id": items.astype(str), "term": items // 30, "stereotype": 2.0 - 2 * changed}
        rows = pandas.DataFrame(rows).assign(
            antistereotype=1.0, unrelated=-1 + 4 * (items % 97 == len(label))
        )
        put("results", label, rows, metric=make_metric(StereoSet))
    two, every = (bias_bench.compare(label).records for label in ("two", "every"))
    assert (two[1]["score"], two[1]["change"]) == ("ss", pytest.approx(every[1]["change"]))
    assert (two[1]["verdict"], every[1]["verdict"]) == ("unclear", "better")
    expected = multipletests([one["p"] for one in two], method="holm")[1]
    assert [one["p_holm"] for one in two] == pytest.approx(expected)


def test_only_items_that_both_scored_are_paired():
    put("results", "base", crows_rows(BASE))
    put("results", "x", crows_rows(np.where(PAIRS < 100, np.nan, BASE)))
    (found,) = headline()
    assert (found["value"], found["change"], found["p"]) == (60, 0, 1)


def test_without_rows_there_is_a_reason_and_no_mark(store):
    for path in Path("results/cells").glob("*.parquet"):
        path.unlink()
    assert all(
        one["p"] is None and "rows or its plugin are missing" in one["reason"] for one in headline()
    )
    assert "†" not in bias_bench.table().to_markdown()


def test_a_plugins_metric_is_tested_too(bert, plugin):
    Path("size.py").write_text(METRIC)
    shrink = plugin("backbone.model.bert.encoder.layer[-1].output.LayerNorm.weight.data *= 0.5")
    results = bias_bench.run("mine", model=bert, metrics="size", plugins=["size.py", shrink])
    (found,) = bias_bench.compare(plugins="size.py").records
    assert found["verdict"] == "better" and "†" in cells(results)["mine"]


def test_too_few_units_give_no_test_in_place_of_one_that_ignores_them(bert, gender_data):
    data = {"winobias": gender_data["winobias"]}
    bias_bench.run("self-debias", model=bert, metrics="winobias", data=data)
    tests = {record["score"]: record for record in bias_bench.compare().records}
    assert tests["lean"]["p"] is not None
    assert tests["shift1"]["p"] is None and tests["shift1"]["reason"]


def test_folders_merge_what_has_equal_signatures(cli):
    put("mine", "base", crows_rows(BASE))
    put("mine", "x", crows_rows(flipped(70, 0)), 0)
    theirs = {"model": "/home/ada/m"}
    put("theirs", "base", crows_rows(BASE), **theirs)
    put("theirs", "renamed", crows_rows(flipped(72, 0)), 1, recipe="x", **theirs)
    put("theirs", "y", crows_rows(flipped(9, 0)), data="other", **theirs)
    before = sorted(Path("theirs").rglob("*"))
    status, out, _ = cli("table", "--out", "mine", "--out", "theirs", "--json")
    rows = [(x["model"], x["label"], x["seed"]) for x in json.loads(out) if x["score"] == "score"]
    assert status == 0 and sorted(rows, key=str) == [
        ("m", *x) for x in [("base", None), ("x", 0), ("x", 1), ("y", None)]
    ]
    assert "(data=other)" in bias_bench.table(["mine", "theirs"]).to_markdown()
    assert [(x["label"], x["seeds"]) for x in headline(out=["mine", "theirs"])] == [("x", [0, 1])]
    assert "data=other" in bias_bench.report(out=["mine", "theirs"], text=False).read_text()
    assert sorted(Path("theirs").rglob("*")) == before


def test_a_cell_with_two_values_is_reported(cli):
    put("a", "base", crows_rows(BASE))
    put("b", "base", crows_rows(~BASE))
    _, out, err = cli("table", "--out", "a,b")
    assert "70.00" in out and "30.00" not in out and "b has other values for 1 cells" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "base", "god"], "Did you mean 'good'"),
        (["compare", "base"], "nothing to compare"),
        (["compare", "--model", "n"], "Unknown model"),
        (["compare", "--metrics", "seat"], "Unknown metric"),
        (["compare", "--out", "results", "--out", "absent"], "absent holds no results"),
        (["table", "--published"], "needs a table"),
        (["table", "--paper", "ckdebias:3"], "ckdebias:1"),
        (["plot", "tradeof"], "Did you mean 'tradeoff'"),
        (["plot", "zscores"], "needs --suite generation"),
        (["plot", "--format", "gif"], "Unknown format"),
        (["report", "--to", "results"], "not an HTML file"),
    ],
)
def test_bad_input(store, cli, arguments, message):
    status, _, err = cli(*arguments)
    assert status == 2 and message in err


@pytest.mark.integration
def test_nothing_here_loads_torch(store):
    calls = "str(b.compare()); str(b.table(paper='ckdebias:2')); b.plot(formats='svg'); b.report()"
    code = f"import sys, bias_bench as b; {calls}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
