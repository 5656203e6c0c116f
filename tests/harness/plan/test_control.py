"""`--control`, presets, and the options that several methods and metrics share."""

import json

import pytest

import bias_bench
from bias_bench.leaderboard.store.store import Store

from support import bios_rows, write_jsonl

STEPS = {"adversarial.steps": 2, "adversarial.batch": 4}
SCHEDULE = """def training_schedule(self, backbone, corpus, seed):
        from bias_bench.models.training.loop import Schedule
        return Schedule([["He was late.", "She was late."]] * 3)"""


@pytest.fixture
def run(bert, bios_file):
    def call(method=(), data=None, **arguments):
        own = {"model": bert, "metrics": "leakage", "data": {"bios": bios_file} | (data or {})}
        return bias_bench.run(method, **own | arguments)

    return call


def by_label(results, field):
    return {record["label"]: record[field] for record in results.records}


def test_each_method_that_trains_on_text_gets_a_row(run, bundle_file, plugin, capsys):
    variants = {
        "ck": {"method": "ckdebias", "steps": 2},
        "adv": {"method": "adversarial"},
        "strong": {"method": "adversarial", "lambda": 2},
        "longer": {"method": "adversarial", "steps": 3},
        "plain": {"method": "control", "steps": 2, "batch": 4},
    }
    data, mine = {"bundles": bundle_file}, plugin(extra=SCHEDULE)
    results = run("mine", data, variants=variants, options=STEPS, plugins=mine, control=True)
    methods, fits = by_label(results, "method"), by_label(results, "fit")
    named = ["mine", "ck", "adv", "strong", "longer"]
    expected = [label for name in named for label in (name, f"control({name})")]
    assert list(methods) == ["base", *expected, "plain"] and not results.failed
    assert {methods[label] for label in expected[1::2]} == {"control"}
    assert fits["control(adv)"] == fits["control(strong)"] == fits["plain"]
    assert len(set(fits.values())) == len(fits) - 2
    assert "3 steps on 2 distinct texts" in by_label(results, "notes")["control(mine)"][-1]
    assert capsys.readouterr().err.count("fitting took") == 9


def test_a_method_with_no_text_gets_a_notice_and_no_row(cli, bert, plugin, tmp_path):
    (tmp_path / "e.toml").write_text('method = "mine"\nsuite = "starter"\ncontrol = true')
    flags = ["--model", bert, "--plugin", plugin(), "--dry-run"]
    for own in (["e.toml"], ["--method", "mine", "--suite", "starter", "--control"]):
        status, out, err = cli("run", *own, *flags)
        assert status == 0 and "control" not in out.split() and "mine has no control" in err


@pytest.mark.parametrize("budget", ["quick", "paper"])
def test_the_method_control_is_that_of_adversarials_defaults(run, budget):
    options = {"adversarial.texts": 8, "control.texts": 8}
    results = run("adversarial,control", options=options, budget=budget, control=True)
    _, adversarial, matched, control = by_label(results, "fit").values()
    assert matched == control != adversarial and not results.failed


@pytest.mark.parametrize(
    ("budget", "given", "shown", "changed"),
    [
        ("quick", {"preset": "adv1"}, "preset=adv1", {"lambda": 1, "share": 0.2, "epochs": 2}),
        ("quick", {"preset": "adv2", "lambda": 5}, "preset=adv2,lambda=5.0", {"epochs": 2}),
        ("paper", {"preset": "adv2"}, "preset=adv2", {"lambda": 3, "share": 0.3}),
    ],
)
def test_a_preset_sets_what_is_not_set_beside_it(run, budget, given, shown, changed):
    options = {f"adversarial.{name}": value for name, value in given.items()}
    last = run("adversarial", options=options, budget=budget, dry_run=True).records[-1]
    assert last["label"].startswith(f"adversarial[{shown},bios=")
    assert last["options"] == given | changed


def test_the_layers_frozen_in_a_task_belong_to_the_row_and_need_no_new_fit(run):
    def accuracy(**own):
        options = STEPS | {"bios.train": 30, "bios.epochs": 1} | own
        results = run("adversarial", metrics="bios", options=options)
        return [record for record in results.records if record["score"] == "accuracy"]

    (base, whole), (_, less) = accuracy(), accuracy(**{"adversarial.task_frozen": 2})
    assert [one["details"]["frozen"] for one in (base, whole, less)] == [1, 3, 2]
    assert whole["fit"] == less["fit"] and whole["signature"] == less["signature"]
    assert "task_frozen=2" in less["label"] and len(by_label(bias_bench.table(), "fit")) == 3


def test_a_fit_with_nothing_random_is_made_once_and_measured_for_each_seed(run, plugin, capsys):
    mine = plugin("backbone.model.cls.predictions.bias.data[::2] += 30", "random = False")
    options = {"bios.train": 30, "bios.epochs": 1, "perplexity.text": "starter"}
    options["perplexity.tokens"] = 20
    results = run("mine", metrics="bios,perplexity", options=options, seeds=[3, 4], plugins=mine)
    own = [r for r in results.records if r["method"] == "mine" and r["score"] in ("gap", "ppl")]
    assert [(r["score"], r["seed"]) for r in own] == [("gap", 3), ("gap", 4), ("ppl", None)]
    assert len({r["fit"] for r in own}) == capsys.readouterr().err.count("fitting took") == 1
    assert all("damaged" in r["marks"] for r in own) and "seeds)" not in results.to_markdown()


def test_column_names_are_set_once_for_all_that_reads_the_table(run, tmp_path):
    rows = [{"Bio": r["text"], "Job": r["label"], "Sex": r["gender"]} for r in bios_rows()]
    names = {"bios.text_column": "Bio", "bios.group_column": "sex", "bios.label_column": "job"}
    data = {"bios": write_jsonl(tmp_path / "renamed.jsonl", rows)}
    plain, renamed = (
        run("adversarial", own, options=STEPS | given, control=True)
        for own, given in ((None, {}), (data, names))
    )
    assert [r["value"] for r in plain.records] == [r["value"] for r in renamed.records]
    probe = run(data=data, metrics="bios:probe", options=names)
    assert probe.records[0]["value"] == run(metrics="bios:probe").records[0]["value"]


@pytest.mark.parametrize("flags", ["--method adversarial", "--metrics bios", "--metrics leakage"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row | {"gender": "f"} for row in bios_rows()], "has only one group, 'f'"),
        ([{"text": "a", "label": "b"}], "has no column 'gender' or 'group'"),
        ([], "has no rows"),
        ([row | {"gender": i} for i, row in enumerate(bios_rows(2000))], "over the limit of 200"),
    ],
    ids=["one group", "no column", "no rows", "ids"],
)
def test_a_bad_table_is_refused_before_any_work(cli, bert, tmp_path, flags, rows, message):
    path = write_jsonl(tmp_path / "bad.jsonl", rows)
    status, out, err = cli(
        "run", "--suite", "starter", "--model", bert, "--data", f"bios={path}", *flags.split()
    )
    assert (status, out) == (2, "") and message in err
    assert not list(tmp_path.glob("results/*/*.json"))


def test_a_hub_out_of_reach_fails_only_the_rows_that_need_it(cli, bert, monkeypatch):
    monkeypatch.setattr("datasets.load_dataset", lambda name, revision: 1 / 0)
    flags = ["--suite", "starter", "--limit", 4, "--method", "adversarial", "--control", "--json"]
    status, out, _ = cli("run", "--model", bert, *flags)
    reasons = {record["label"]: record["reason"] for record in json.loads(out)}
    assert status == 1 and reasons.pop("base") is None
    assert list(reasons) == ["adversarial", "control(adversarial)"]
    assert all("--data bios=PATH" in reason for reason in reasons.values())


def test_a_method_without_a_bias_type_is_tested_against_its_control(run, plugin):
    mine = plugin(extra=f"uses_bias_type = False\n\n    {SCHEDULE}")
    run("mine", plugins=mine, control=True)
    assert {entry.row.bias_type for entry in Store("results").entries()} == {None}
    pairs = {(record["against"], record["label"]) for record in bias_bench.compare().records}
    assert ("control(mine)", "mine") in pairs
