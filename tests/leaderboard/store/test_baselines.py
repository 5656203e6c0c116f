"""`--baselines`, with a folder of tiny rows in place of the one that ships."""

import json
from pathlib import Path

import pytest

import bias_bench
from bias_bench.executors.worker import Worker
from bias_bench.leaderboard.store.baselines import Baselines
from bias_bench.leaderboard.store.folders import Folders

from support.stored import MEASURED


class Shift(bias_bench.Method):
    name = "shift"
    random = False

    class Options(bias_bench.Options):
        by: float = 9

    def fit(self, backbone, corpus, seed):
        backbone.model.cls.predictions.bias.data[::2] += self.options.by


@pytest.fixture(scope="module")
def shipped(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    variants = {"ablation": {"method": "shift", "by": 1}}
    flags = {"model": bert, "limit": 8, "plugins": Shift, "out": folder}
    bias_bench.run("shift", "starter", variants=variants, **flags)
    return folder


@pytest.fixture
def run(cli, bert, plugin, shipped, monkeypatch):
    monkeypatch.setattr("bias_bench.leaderboard.store.baselines.FOLDER", shipped)
    Path("renamed").symlink_to(bert)
    usual = ["--model", "renamed", "--suite", "starter", "--limit", 8, "--plugin", plugin()]
    return lambda *flags: cli("run", "--method", "mine", *usual, "--baselines", "--json", *flags)


def test_only_the_users_method_is_measured_and_the_tests_are_those_of_a_whole_run(
    run, cli, bert, monkeypatch
):
    measured, measure = [], Worker.measure
    monkeypatch.setattr(
        Worker, "measure", lambda *a: measured.append(a[1].row.label) or measure(*a)
    )
    status, out, _ = run()
    marks = {record["label"]: "baseline" in record["marks"] for record in json.loads(out)}
    assert status == 0 and set(measured) == {"mine"}
    assert marks == {"base": True, "mine": False, "shift": True}
    flags = {"model": "renamed", "limit": 8, "plugins": [Shift, "mine.py"], "out": "whole"}
    bias_bench.run("shift,mine", "starter", **flags)
    ours = bias_bench.compare("shift", "mine", baselines=True).to_frame()
    whole = bias_bench.compare("shift", "mine", out="whole").to_frame()
    assert len(ours) == 3 and ours[["change", "p"]].equals(whole[["change", "p"]])
    assert "shift" not in cli("table")[1]
    for command in ("table", "compare"):
        out = " ".join(cli(command, "--baselines")[1].split())
        assert "shift" in out and "measured by the bias-bench project" in out
    page = bias_bench.report(baselines=True, text=False).read_text()
    assert "shift" in page and "measured by the bias-bench project" in page
    (figure,) = bias_bench.plot("intervals", baselines=True, formats="svg")
    assert "shift" in figure.read_text()


def test_a_baseline_keeps_damage_that_the_users_metrics_cannot_show(run):
    (shift, *_) = (r for r in json.loads(run("--metrics", "probes")[1]) if r["label"] == "shift")
    assert any(note.startswith("damaged: perplexity") for note in shift["notes"])


def test_nothing_joins_other_files_or_another_signature(run, roberta):
    for flags, cause in ((["--limit", 6], "other signatures"), (["--model", roberta], "its files")):
        _, out, err = run("--metrics", "probes", *flags)
        records = [r for r in json.loads(out) if r["model"] != "renamed" or "--limit" in flags]
        assert cause in err and records
        assert not any("baseline" in record["marks"] for record in records)


def test_the_shipped_rows_join_only_their_own_bias_type():
    bases = [e for e in Folders(MEASURED).entries if (e.row.label, e.suite) == ("base", "race")]
    joining = Baselines().beside(bases)
    assert {entry.row.bias_type for entry in joining} == {"race"}
    assert "perplexity" in {entry.metric for entry in joining}
