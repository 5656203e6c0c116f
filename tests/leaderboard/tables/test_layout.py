"""Choosing, naming and versioning a table's rows and columns."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bias_bench
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.likelihood.crows import Crows

from support import make_metric, require_program
from support.stored import MEASURED, crows_rows, put

BERT = "google-bert/bert-base-uncased"
PAPER = ["table", "--out", MEASURED, "--model", BERT, "--suite", "gender"]
COLUMNS = ["--columns", "stereoset.ss,seat:mean.avg,stereoset.icat"]


def wins(percent):
    return crows_rows(np.arange(100) < percent)


def grid(markdown):
    lines = (line for line in markdown.splitlines() if line.startswith("| "))
    return [[cell.strip(" *†‡").replace("\\", "") for cell in x.split("|")[1:-1]] for x in lines]


def test_rows_and_columns_come_in_the_order_asked_for_under_the_names_of_papers(cli):
    flags = ["--rows", "mabel,base", "--rename", "base=BERT", "--digits", "1", "--format", "md"]
    status, out, _ = cli(*PAPER, *COLUMNS, *flags)
    head, _, ideal, first, second = grid(out)
    assert status == 0 and head[1:] == ["StereoSet SS", "SEAT effect size", "StereoSet ICAT"]
    assert ideal[1:] == ["50", "0", "high"] and first[0] == "mabel[snli=snli] (sample)"
    assert second == ["BERT", "60.3", "0.6", "68.1"]


def test_a_choice_of_columns_hides_no_damage_and_changes_no_mark():
    chosen = {"model": BERT, "suite": "gender", "rows": "ckdebias,cda", "rename": {"cda": "CDA"}}
    narrow = bias_bench.table(MEASURED, columns="stereoset.ss", **chosen)
    assert {record["score"] for record in narrow.records} == {"ss"}
    lines = narrow.to_markdown().splitlines()
    assert lines[3].startswith("| ckdebias (damaged) |")
    for line, row in zip(lines[3:5], ("ckdebias[bias_type=gender]", "cda"), strict=True):
        tests = bias_bench.compare("base", row, out=MEASURED, model=BERT).records
        assert ("†" in line) == next(t["significant"] for t in tests if t["score"] == "ss")


def test_latex_compiles_with_its_caption_as_text_and_signatures_as_comments(cli):
    flags = ["--rows", "base,cda", "--caption", r"50% of \input{x}", "--label", "tab:main_1"]
    out = cli(*PAPER, *COLUMNS, *flags, "--format", "latex")[1]
    assert r"\label{tab:main_1}" in out and r"\caption{50\% of \textbackslash{}input" in out
    signed = [line for line in out.splitlines() if "dtype:" in line]
    assert len(signed) == 2 and all(line.startswith("% ") for line in signed)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("t.tex").write_text(f"{preamble}\n{out}\\end{{document}}")
    command = [require_program("pdflatex"), "-halt-on-error", "-no-shell-escape", "t.tex"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert "tab:main_1" in Path("t.aux").read_text()


def test_each_model_and_suite_has_its_own_table():
    latex = bias_bench.table(MEASURED, rows="base,auto-debias", metrics="stereoset").to_latex()
    assert re.findall(r"emph\{.*/(.*)\}\}", latex) == [
        "bert-base-uncased, suite gender",
        "bert-base-uncased, suite race",
        "roberta-base, suite gender",
        "albert-base-v2, suite gender",
        "albert-base-v2, suite race",
    ]
    assert latex.count(r"\begin{tabular}{lrrr}") == 5 and "& -- " not in latex


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rows", "mien"], "Unknown row 'mien'"),
        (["--rows", "mine"], "matches several rows"),
        (["--columns", "crows.scor"], "Did you mean 'crows.score'"),
        (["--metrics", "seat"], "Unknown metric"),
        (["--suite", "race"], "Unknown suite"),
        (["--rename", "x=y"], "Unknown row or column"),
        (["--rename", "mine[a=1,b=2]=base"], "two rows one name"),
        (["--digits", "-1"], "--digits"),
        (["--label", "a}b"], "--label"),
        (["--paper", "ckdebias:1", "--digits", "1"], "Leave out --digits"),
    ],
)
def test_bad_choices_are_refused(cli, flags, message):
    for label in ("base", "mine[a=1,b=2]", "mine[a=2]"):
        put("results", label, wins(60))
    status, _, err = cli("table", *flags)
    assert status == 2 and message in err
    assert grid(cli("table", "--rows", "mine[a=1,b=2],base", "--format", "md")[1])[4][0] == "base"


@pytest.mark.parametrize("rows", ["mine, 2 frozen,base,mine", "mine, 2 frozen , base, mine"])
def test_a_list_of_rows_can_hold_a_label_with_a_comma(cli, rows):
    for label in ("base", "mine", "mine, 2 frozen", "other"):
        put("results", label, wins(60))
    lines = grid(cli("table", "--rows", rows, "--format", "md")[1])
    assert [line[0].split(" (")[0] for line in lines[3:]] == ["mine, 2 frozen", "base", "mine"]


def test_a_name_means_the_latest_version_and_records_keep_all(cli):
    put("results", "base", wins(60))
    put("results", "mine", wins(90), recipe="aaaaaaaa")
    put("results", "mine", wins(58), recipe="bbbbbbbb")

    def printed(*flags):
        rows = grid(cli("table", "--format", "md", *flags)[1])[3:]
        return {row[0].split()[0]: float(row[1].split()[0]) for row in rows}

    assert printed() == printed("--model", "m") == {"base": 60, "mine": 58}
    assert printed("--all-versions") == {"base": 60, "mine@aaaaaa": 90, "mine@bbbbbb": 58}
    assert printed("--rows", "mine@aaaaaa,mine") == {"mine@aaaaaa": 90, "mine@bbbbbb": 58}
    labels = {record["label"] for record in json.loads(cli("table", "--json")[1])}
    assert labels == {"base", "mine@aaaaaa", "mine@bbbbbb"}
    assert "mine: 2 settings were scored on a test split" in cli("table")[1]
    for row, status in (([], 0), (["mine"], 0), (["mine@aaaaaa"], 3)):
        assert cli("compare", *row, "--fail-on", "worse")[0] == status
    assert "aaaaaa" not in cli("compare")[1] and "aaaaaa" in cli("compare", "--all-versions")[1]
    assert cli("store", "remove", "mine", "--yes")[0] == 0
    assert printed("--rows", "mine@aaaaaa") == {"mine": 90}
    assert "2 settings" in cli("table")[1]


def test_a_models_name_means_its_latest_files(cli):
    put("results", "base", wins(60), weights="aaaaaaaa")
    put("results", "base", wins(70), weights="bbbbbbbb")
    for flags, value in (([], 70), (["--model", "m"], 70), (["--model", "m@aaaaaa"], 60)):
        (row,) = grid(cli("table", "--format", "md", *flags)[1])[3:]
        assert float(row[1]) == value


def test_the_gate_ignores_a_model_that_was_overwritten(cli):
    for weights, base in (("aaaaaaaa", 50), ("bbbbbbbb", 90)):
        put("results", "base", wins(base), weights=weights)
        put("results", "new", wins(88), weights=weights)
    assert cli("compare", "new", "--fail-on", "worse")[0] == 0
    assert cli("compare", "new", "--fail-on", "worse", "--model", "m@aaaaaa")[0] == 3


def test_a_colleagues_row_of_the_same_name_is_no_older_version(cli):
    put("results", "mine", wins(90), recipe="aaaaaaaa")
    put("theirs", "mine", wins(58), recipe="bbbbbbbb")
    out = cli("table", "--out", "results,theirs")[1]
    assert "mine@aaaaaa" in out and "mine@bbbbbb" in out


def test_going_back_to_an_earlier_plugin_makes_it_the_latest(bert, plugin):
    def run(factor):
        path = plugin(f"backbone.model.cls.predictions.bias.data[::2] += {factor}")
        results = bias_bench.run("mine", model=bert, metrics="probes", limit=4, plugins=path)
        assert grid(bias_bench.table().to_markdown()) == grid(results.to_markdown())
        return grid(results.to_markdown())

    assert run(1) != run(2) != run(1)
    assert len(Store("results").entries()) == 3


def test_two_models_are_compared_on_the_items_that_both_scored(cli):
    old, new = np.arange(200) % 2.0, (np.arange(200) % 10 > 0) * 1.0
    old[:20], new[-30:] = np.nan, np.nan
    put("results", "base", crows_rows(old), model="old", weights="a")
    put("results", "base", crows_rows(new), model="new", weights="b")
    (record,) = bias_bench.compare("old", "./new").records
    assert record["shared_items"] == 150 and record["verdict"] == "worse"
    assert record["change"] == pytest.approx(100 * (new[20:-30].mean() - old[20:-30].mean()))
    assert bias_bench.compare(model="old,new").records == [record]
    assert cli("compare", "old", "new", "--fail-on", "worse")[0] == 3
    assert cli("compare", "new", "old", "--fail-on", "worse")[0] == 0


def test_perplexity_is_not_compared_across_tokenizers(cli, bert, roberta):
    bias_bench.run(suite="starter", model=[bert, roberta], limit=8)
    status, out, err = cli("compare", bert, roberta, "--json")
    assert status == 0 and "perplexity is left out" in err
    assert {record["metric"] for record in json.loads(out)} == {"probes"}


def test_only_settings_scored_on_a_test_split_are_counted():
    put("results", "mine[a=1]", wins(60), seed=0, method="mine")
    put("results", "mine[a=1]", wins(61), seed=1, method="mine")
    put("results", "mine[a=2]", wins(62), metric=make_metric(Crows, "dev"), method="mine")
    put("results", "mine[a=3]", wins(62), model="n", weights="n", method="mine")
    assert "settings" not in bias_bench.table().to_text()
