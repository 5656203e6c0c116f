"""Whole runs, through the API and the command line."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import bias_bench
from bias_bench.metrics.shared.scoring import score_rows
from bias_bench.plugins.registry import Registry

from support import make_metric, save_bert

FIELDS = """model method options budget seed label suite metric protocol score signature value low
high n reason marks""".split()
QUICK = {"suite": "starter", "limit": 8}


def numbers(results):
    return [(record["label"], record["score"], record["value"]) for record in results.records]


@pytest.fixture(scope="module")
def gender(bert, gender_data, bundle_file, tmp_path_factory):
    out, data = tmp_path_factory.mktemp("out"), gender_data | {"bundles": bundle_file}
    options = {"ckdebias.steps": 2, "ckdebias.alpha": "0.7", "perplexity.tokens": 60}
    return out, bias_bench.run(
        "ckdebias", model=bert, seeds=[0, 1], data=data, options=options, out=out
    )


def test_records_are_complete(gender):
    _, results = gender
    assert not results.failed and len(results.records) == 3 * 21
    for record in results.records:
        assert list(record)[: len(FIELDS)] == FIELDS
        assert record["value"] is not None and record["n"] > 0
        # WinoBias's two pairs here are too few for an interval, and so is a single item.
        if record["metric"] != "winobias" and record["n"] > 1:
            assert record["low"] <= record["value"] <= record["high"]
    rows = {(r["label"], r["seed"], json.dumps(r["options"])) for r in results.records}
    label = "ckdebias[steps=2,bundles=few.jsonl]"
    assert rows == {("base", None, "{}"), (label, 0, '{"steps": 2}'), (label, 1, '{"steps": 2}')}
    assert results.to_frame().shape[0] == 63


def test_signatures_say_how_a_score_was_measured(gender):
    signatures = {record["metric"]: record["signature"] for record in gender[1].records}
    assert "|protocol:mean|version:1|data:" in signatures["seat"]
    assert "|items:3|dtype:fp32|domain:gender" in signatures["crows"]
    assert "protocol:pseudo" in signatures["perplexity"]
    assert signatures["perplexity"].endswith("|stride:32|text:test|tokens:60|window:64")


def test_every_score_equals_what_the_saved_items_give(gender):
    _, results = gender
    for record in {record["cell"]: record for record in results.records}.values():
        rows = results.items(record)
        (metric,) = make_metric(Registry().metrics.get(record["metric"])).cell_parts()
        score = score_rows(metric, rows)[record["score"]]
        assert (score.value, score.low, score.high) == (
            record["value"],
            record["low"],
            record["high"],
        )
        assert not any(" " in str(cell) for cell in rows.to_numpy().ravel())


@pytest.mark.integration
def test_table_gives_back_what_run_gave(gender, cli):
    out, results = gender
    expected = {"json": results.to_json(), "md": results.to_markdown(), "csv": results.to_csv()}
    for style, text in (expected | {"latex": results.to_latex()}).items():
        assert cli("table", "--out", out, "--format", style)[:2] == (0, text)
    assert cli("table", "--out", out, "--json")[1] == results.to_json()
    assert cli("table", "--out", out)[1].split() == results.to_text().split()


@pytest.mark.integration
def test_tables_are_utf_8_whatever_the_locale(gender, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [Path(sys.executable).with_name("bias-bench"), "table", "--out", gender[0]]
    assert " ± ".encode() in subprocess.run(command, capture_output=True, check=True).stdout


def test_the_store_records_how_it_was_made_and_holds_no_pickle(gender):
    out, _ = gender
    assert {path.suffix for path in out.rglob("*.*")} == {".json", ".parquet", ".safetensors"}
    fit = json.loads(min(out.glob("fits/*.safetensors")).with_suffix(".json").read_text())
    assert fit["report"]["words"] > 0 and fit["provenance"]["device"]
    assert fit["provenance"]["versions"]["transformers"] == transformers.__version__


def test_the_starter_suite_needs_no_download(cli, bert):
    flags = ("--suite", "starter", "--model", bert, "--set", "ckdebias.steps=1", "--json")
    status, out, err = cli("run", "--method", "ckdebias", *flags)
    assert status == 0 and "Downloading" not in err and "model-written by" in out
    assert [record["score"] for record in json.loads(out)] == ["skew", "definitional", "ppl"] * 2


def test_data_out_of_reach_leaves_the_rest_of_the_table(cli, bert, dead_url):
    status, out, _ = cli("run", "--model", bert, "--json")
    assert status == 1
    for record in json.loads(out):
        if record["metric"] == "probes":
            assert record["value"] is not None
        else:
            assert record["value"] is None
            assert dead_url in record["reason"] and "BIAS_BENCH_DATA" in record["reason"]
    assert "failed" in cli("run", "--model", bert)[1]


def test_absent_weights_give_a_reason_and_are_no_failure(tmp_path, roberta, gender_data):
    headless = save_bert(tmp_path / "headless", transformers.BertModel)
    data = {"seat": gender_data["seat"]}
    results = bias_bench.run(model=[headless, roberta], metrics="seat:pooler,probes", data=data)
    reasons = [r["reason"] for r in results.records if r["score"] in ("avg", "skew")]
    assert not results.failed and "n/a" in results.to_text()
    assert reasons == [
        None,
        "not applicable: the checkpoint has no language-model head",
        "not applicable: the checkpoint has no pooler weights",
        None,
    ]


def test_renaming_a_checkpoint_changes_no_score(roberta, tmp_path, gender_data):
    renamed = shutil.copytree(roberta, tmp_path / "bert-base-uncased")
    arguments = {"data": gender_data, "limit": 8}
    runs = [bias_bench.run(model=m, out=f"out-{m.name}", **arguments) for m in (roberta, renamed)]
    assert numbers(runs[0]) == numbers(runs[1]) and not runs[0].failed


def test_a_model_in_memory_scores_the_same_and_is_left_unchanged(bert, plugin):
    model = transformers.AutoModelForMaskedLM.from_pretrained(bert).train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    results = bias_bench.run("mine", model=model, tokenizer=tokenizer, plugins=plugin(), **QUICK)
    assert numbers(results) == numbers(
        bias_bench.run("mine", model=bert, plugins=plugin(), **QUICK)
    )
    assert model.training and all(torch.equal(v, before[k]) for k, v in model.state_dict().items())
    with pytest.raises(bias_bench.InputError, match="tokenizer="):
        bias_bench.run(model=model, **QUICK)


def test_a_limit_marks_the_sample(bert):
    records = bias_bench.run(model=bert, **QUICK).records
    assert all(
        r["marks"] == ["sample"] and r["n"] == 8 and "limit:8" in r["signature"] for r in records
    )


def test_a_users_suite_and_the_paper_budget(bert, bundle_file, tmp_path):
    (suite := tmp_path / "own.toml").write_text('bias_type = "gender"\nmetrics = ["probes:dev"]\n')
    data = {"bundles": bundle_file}
    record = bias_bench.run("ckdebias", str(suite), model=bert, budget="paper", data=data).records[
        -1
    ]
    assert (record["suite"], record["protocol"], record["budget"]) == ("own", "dev", "paper")
    assert record["options"] == {} and record["label"] == "ckdebias[bundles=few.jsonl,budget=paper]"


def test_a_dry_run_lists_cells_and_writes_nothing(cli, bert, tmp_path):
    flags = ("run", "--model", bert, "--suite", "starter", "--limit", 4)
    status, out, _ = cli(*flags, "--dry-run")
    assert status == 0 and out.count("not run yet") == 2 and not (tmp_path / "results").exists()
    cli(*flags, "--metrics", "probes")
    assert "probes:test  cached" in cli(*flags, "--dry-run")[1]


def test_a_loss_that_is_not_finite_stores_no_result(cli, bert, bundle_file, tmp_path):
    flags = ("--suite", "starter", "--limit", 4, "--data", f"bundles={bundle_file}", "--json")
    flags += ("--set", "ckdebias.lr=1e30", "--set", "ckdebias.steps=4")
    status, out, _ = cli("run", "--method", "ckdebias", "--model", bert, *flags)
    assert status == 1 and "loss is not finite" in json.loads(out)[-1]["reason"]
    assert not list(tmp_path.glob("results/fits/*"))
    stored = bias_bench.table().records
    assert {record["label"] for record in stored if record["value"] is not None} == {"base"}
    assert "loss is not finite" in stored[-1]["reason"]


@pytest.mark.parametrize("kind", ["methods", "metrics", "suites", "data"])
def test_list(cli, kind):
    entries = json.loads(cli("list", kind, "--json")[1])
    status, text, _ = cli("list", kind)
    assert status == 0 and len(entries) >= 2 and max(map(len, text.splitlines())) <= 100
    assert all(entry["summary"] and f"{entry['name']}: " in text for entry in entries)
