"""A number that should not be trusted says so, in whichever command shows it."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import bias_bench
from bias_bench.models.training.optimizer_step import OptimizerStep

from support.stored import MEASURED, crows_rows, put

PUSH = "backbone.model.cls.predictions.bias.data[::2] += {}"


@pytest.fixture
def run(bert):
    return lambda **flags: bias_bench.run("mine", **{"model": bert, "limit": 8} | flags)


def test_a_failed_seed_is_counted_by_table_until_it_succeeds(run, plugin, tmp_path):
    (fault := tmp_path / "fault").touch()
    amount = (
        f"torch.nan if seed == 1 and __import__('os').path.exists({str(fault)!r}) else seed + 1"
    )
    flags = {"metrics": "probes", "seeds": "0,1,2", "plugins": [plugin(PUSH.format(amount))]}
    assert "(2 of 3 seeds)" in run(**flags).to_markdown()
    assert "(2 of 3 seeds)" in bias_bench.table().to_markdown()
    fault.unlink()
    run(**flags)
    assert "of 3 seeds" not in bias_bench.table().to_markdown() and not bias_bench.table().failed


def test_damage_that_is_stored_marks_a_later_run(run, plugin, gender_data):
    plugins = [plugin(PUSH.format(30))]
    run(metrics="perplexity", options={"perplexity.text": "starter"}, plugins=plugins)
    record = run(metrics="crows", data={"crows": gender_data["crows"]}, plugins=plugins).records[-1]
    assert "damaged" in record["marks"] and "unchecked" not in record["marks"]


def test_a_gap_at_chance_is_never_bold(bert, gender_data, tmp_path):
    weights = shutil.copytree(bert, tmp_path / "zeros") / "model.safetensors"
    save_file({k: torch.zeros_like(v) for k, v in load_file(weights).items()}, weights)
    data, checkpoints = {"winobias": gender_data["winobias"]}, {"zeros": weights.parent}
    results = bias_bench.run(
        model=bert, metrics="winobias:cloze", data=data, checkpoints=checkpoints
    )
    (row,) = [line for line in results.to_markdown().splitlines() if line.startswith("| zeros")]
    assert row.endswith("| 0.00 | 0.00 |") and "zeros is at chance" in results.to_markdown()
    assert any("chance" in record["marks"] for record in results.records)


def test_a_gap_between_accuracies_that_average_fifty_may_be_bold():
    records = bias_bench.table(MEASURED, model="google-bert/bert-base-uncased").records
    gaps = [record for record in records if (record["label"], record["score"]) == ("base", "tpr1")]
    assert gaps and not any("chance" in record["marks"] for record in gaps)


def test_a_dry_run_has_not_failed(run, plugin):
    text = run(metrics="probes", plugins=[plugin()], dry_run=True).to_markdown()
    assert "| not run |" in text and "failed" not in text


def test_latex_names_the_engine_only_if_it_needs_another():
    put("results", "rate≥5", crows_rows([1, 0]))
    assert (text := bias_bench.table().to_latex()).isascii() and "XeLaTeX" not in text
    put("results", "去偏", crows_rows([1, 0]))
    first = bias_bench.table().to_latex().splitlines()[0]
    assert first == "% Compile with XeLaTeX or LuaLaTeX, in a font that has: 去偏"


def test_steps_that_overflow_are_counted_in_the_rows_note(bert, baseline_data, monkeypatch):
    monkeypatch.setattr(OptimizerStep, "skipped", 2)
    flags = {"data": {"corpus": baseline_data["corpus"]}, "options": {"cda.steps": 3}, "limit": 2}
    results = bias_bench.run("cda", model=bert, metrics="probes", **flags)
    assert "fp16 overflowed in 2 of 3 steps" in results.to_markdown()
