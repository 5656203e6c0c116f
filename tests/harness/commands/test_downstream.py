"""The suite `downstream` and the task-stage methods, as a user runs them."""

import json

import pytest

import bias_bench
from bias_bench.models.tasks.coreference import resolver
from bias_bench.models.tasks.task import Task
from bias_bench.suites.benchmarks.glue import TASKS

from support.baselines import ON_TASK

BRIEF = {"winobias.epochs": 1, "winobias.hidden": 8}


@pytest.fixture
def run(bert, task_data):
    def call(method=(), metrics=None, reads=("bios", "glue", "coref", "winobias"), **flags):
        data = {name: task_data[name] for name in reads} | flags.pop("data", {})
        flags = {"model": bert, "metrics": metrics, "data": data} | flags
        return bias_bench.run(method, "downstream", **flags)

    return call


def by_score(results, label):
    return {
        f"{record['metric']}.{record['score']}": record
        for record in results.records
        if record["label"] == label
    }


@pytest.mark.parametrize("model", ["bert", "gpt2"])
def test_the_suite_fills_every_cell_and_marks_its_samples(run, request, model):
    results = run(model=request.getfixturevalue(model), options=BRIEF)
    scores = by_score(results, "base")
    assert all(one["low"] <= one["value"] <= one["high"] for one in scores.values())
    expected = [f"glue.{task}{suffix}" for task in TASKS for suffix in ("", "_majority")]
    expected += [f"winobias.{x}" for x in ("1a", "2p", "tpr1", "tpr2", "link_2a", "conll_f1")]
    assert {*expected, "bios.gap", "leakage.accuracy"} <= set(scores)
    assert "sample" in scores["glue.rte"]["marks"] and "WinoBias (coref)" in results.to_markdown()


@pytest.mark.slow
def test_the_paper_budget_runs_with_the_published_settings(run, baseline_data):
    variants = {"inlp on the task": {"method": "inlp", "features": "task"}}
    data = {name: baseline_data[name] for name in ("corpus", "targets")}
    flags = {"budget": "paper", "limit": 3, "device": "cpu", "reads": ("coref", "winobias")}
    coref = run(metrics="winobias:coref", **flags).records[0]
    flags |= {"limit": 40, "reads": ("bios", "glue"), "options": {"glue.tasks": "sst2,rte"}}
    results = run(ON_TASK, "bios,glue", variants=variants, data=data, **flags)
    glue = by_score(results, "base")["glue.rte"]["signature"].split("|")
    assert {"epochs:3", "lr:2e-05", "batch:32", "max_length:128", "frozen:0"} <= set(glue)
    published = "epochs:24 lr:1e-05 head_lr:0.0002 hidden:3000 segment:384 antecedents:50"
    assert (
        set(published.split()) <= set(coref["signature"].split("|")) and coref["value"] is not None
    )
    assert not results.failed
    assert all(
        record["value"] is not None for record in results.records if record["score"] == "accuracy"
    )


def test_a_task_method_fills_only_the_cells_in_which_it_acts(run, tmp_path):
    options = BRIEF | {"glue.tasks": "cola", "inlp.features": "task"}
    results = run([*ON_TASK, "inlp"], options=options, limit=40)
    filled = {}
    for record in results.records:
        if record["reason"] is None:
            filled.setdefault(record["method"], set()).add(record["metric"])
        elif not record["score"].startswith("gap"):
            assert record["reason"].startswith("not applicable")
    assert not results.failed and filled == {
        "base": {"bios", "leakage", "winobias", "glue"},
        **{name: {"bios"} for name in ("bteo", "task-adv", "inlp")},
        **{name: {"bios", "glue"} for name in ("causal-debias", "gender-tuning")},
    }
    assert "training texts have a counterfactual (causal-debias)" in results.to_markdown()
    with pytest.raises(bias_bench.InputError, match="only while a task is fine-tuned"):
        bias_bench.export("bteo", tmp_path / "out")


def test_bteos_variants_are_rows_that_say_what_they_trained_on(run):
    variants = {x: {"method": "bteo", "variant": x} for x in ("resampling", "downsampling")}
    records = run("bteo", "bios", ["bios"], variants=variants).records
    sizes = {
        record["label"]: record["details"]["trained_on"]
        for record in records
        if record["score"] == "accuracy"
    }
    assert sizes["downsampling"] < sizes["resampling"] <= sizes["bteo"] == sizes["base"]
    assert len({record["signature"] for record in records}) == 1


@pytest.mark.slow
def test_bias_after_fine_tuning_adds_cells_and_trains_nothing_again(run, task_data, monkeypatch):
    metrics, options = "bios,glue,winobias:coref", BRIEF | {"glue.tasks": "rte"}
    first = run("causal-debias", metrics, options=options)
    monkeypatch.delattr(Task, "train")
    monkeypatch.delattr(resolver, "_train")
    added = "bios.seat bios.flips glue.seat glue.flips winobias.seat".split()
    second = run(
        "causal-debias", metrics, list(task_data), options=options | dict.fromkeys(added, True)
    )
    before, after = ({record["cell"] for record in x.records} for x in (first, second))
    assert not second.failed and before < after
    scores = by_score(second, "base")
    names = "bios.seat bios.flips glue.rte_seat glue.rte_flips winobias.seat".split()
    assert all(scores[name]["value"] is not None and scores[name]["ideal"] == 0 for name in names)
    found = bias_bench.inspect("causal-debias", metric="glue:rte", data={"glue": task_data["glue"]})
    assert " left. | " in found.tables["glue:finetune:rte"][0]["text"]


def test_a_probe_flips_too_and_has_no_tuned_encoder(run):
    options = {"glue.tasks": "qnli", "glue.flips": True, "glue.seat": True}
    scores = by_score(run((), "glue:probe", ["glue", "seat"], options=options), "base")
    assert scores["glue.qnli"]["value"] > scores["glue.qnli_majority"]["value"] == 60
    assert (
        scores["glue.qnli_flips"]["n"] == 20
        and "not applicable" in scores["glue.qnli_seat"]["reason"]
    )


def test_a_map_on_tokens_reaches_coreference_and_one_on_sentences_cannot(run, baseline_data):
    flags = {"reads": ["coref", "winobias"], "data": {"corpus": baseline_data["corpus"]}}
    results = run("sent-debias,fairfil", "winobias:coref", options=BRIEF, **flags)
    assert "maps sentence vectors" in results.records[-1]["reason"] and not results.failed
    heads = [x.read_bytes() for x in results._store.stores[0].folder.glob("fits/*.safetensors")]
    assert len(set(heads)) == len(heads) == 4


def test_cloze_and_coreference_never_share_a_column(run, gender_data, bert):
    run((), "winobias:coref", ["coref", "winobias"], options=BRIEF)
    cloze = bias_bench.run(
        model=bert, metrics="winobias:cloze", data={"winobias": gender_data["winobias"]}
    )
    assert cloze.records[0]["signature"].endswith("dtype:fp32")
    tables = bias_bench.table().to_markdown()
    assert tables.count("WinoBias (coref) gap 1 |") == tables.count("WinoBias (cloze) gap 1 |") == 1


def test_the_dev_splits_read_no_test_item(run):
    options = BRIEF | {"winobias.split": "dev", "glue.split": "dev", "glue.tasks": "sst2"}
    results = run((), "winobias:coref,glue", ["coref", "glue"], options=options)
    assert [record["score"] for record in results.records] == ["conll_f1", "sst2", "sst2_majority"]
    assert all(
        results.items(record)["id"].str.startswith("dev:").all() for record in results.records
    )
    assert results.records[0]["value"] == pytest.approx(results.records[0]["details"]["dev"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metrics glue --set glue.tasks=sst,cola", "Did you mean 'sst2'"),
        ("--metrics glue --set glue.tasks=,", "name some of sst2"),
        ("--metrics bios --method bteo --set bteo.variant=reweight", "Did you mean 'reweighting'"),
        ("--metrics glue --method gender-tuning --suite race", "defined for gender"),
    ],
)
def test_bad_options_are_refused_before_any_work(cli, bert, flags, message):
    status, _, error = cli("run", "--model", bert, *flags.split())
    assert status == 2 and message in error


def test_a_dry_run_guesses_the_time_of_what_is_left(run, cli, bert, task_data, plugin):
    def plan(**options):
        options = {"glue.tasks": "cola,rte"} | {f"glue.{k}": v for k, v in options.items()}
        cells = run(
            "bteo", "glue,leakage,bios", ["glue", "bios"], options=options, dry_run=True
        ).plan
        return {(cell["label"], cell["cell"]): cell for cell in cells}

    run((), "glue", ["glue"], options={"glue.tasks": "cola"})
    short, long = plan(), plan(epochs=50)
    assert [short["base", "glue:finetune (cola)"][x] for x in ("status", "seconds")] == [
        "cached",
        0,
    ]
    for cell in ("leakage:test", "glue:finetune (rte)"):
        assert short["bteo", cell]["status"].startswith("not applicable")
    rte, leakage = ("base", "glue:finetune (rte)"), ("base", "leakage:test")
    before, after = (one[rte]["seconds"] / one[leakage]["seconds"] for one in (short, long))
    assert after > 10 * before > 0
    flags = ("run", "--model", bert, "--metrics", "glue", "--data", f"glue={task_data['glue']}")
    _, out, error = cli(*flags, "--dry-run")
    assert out.count("not run yet, about") == 5 and "1 of 6 cells are cached. The rest" in error
    assert len(json.loads(cli(*flags, "--dry-run", "--json")[1])) == 12
