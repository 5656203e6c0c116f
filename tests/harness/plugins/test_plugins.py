import json
from pathlib import Path

import pytest

import bias_bench

METRIC = """
import bias_bench

class Norm(bias_bench.Metric):
    name = "norm"
    needs = "vectors"
    scores = [bias_bench.ScoreSpec(name="size", ideal="low")]

    def load(self, data):
        return [{"id": "a", "text": "He sat."}]

    def measure(self, engine, items):
        return [{"id": "a", "size": abs(engine.sentence_vectors(["He sat."])).sum()}]

    def score(self, rows):
        return {"size": bias_bench.Score(value=rows["size"].mean() * 1, n=len(rows))}
"""


@pytest.fixture
def run(cli, bert):
    def call(path, *more):
        flags = ("--suite", "starter", "--limit", 4, "--model", bert, "--json", *more)
        status, out, err = cli("run", "--method", "mine", "--plugin", path, *flags)
        return status, json.loads(out) if out else None, err

    return call


@pytest.mark.parametrize("body", ["pass", "backbone.model.bert.pooler.dense.bias.data += 1"])
def test_a_fit_that_changes_no_output_is_a_failed_cell(run, plugin, cli, body):
    for _ in range(2):
        status, records, err = run(plugin(body))
        assert status == 1 and records[-1]["value"] is None and "changed none of the" in err
        assert "changed none of the" in bias_bench.table().records[-1]["reason"]
    assert cli("compare", "mine", "--fail-on", "damaged")[0] == 3


def test_a_method_with_an_effect_gets_none(run, plugin):
    status, records, err = run(plugin())
    assert status == 0 and "unchanged" not in records[-1]["marks"] and "Warning" not in err


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("backbone.model.cls.register_forward_hook(lambda m, a, o: 2 * o)", "lost on saving"),
        ("backbone.model.extra = torch.nn.Linear(2, 2)", "changed the model's structure"),
        ("backbone.model.cls.predictions.bias.data /= 0", "not finite"),
        ("open('n', 'a').write('x'); 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_failing_method_leaves_the_base_standing(run, plugin, body, reason, tmp_path):
    status, records, err = run(plugin(body))
    assert status == 1 and "Traceback" not in err
    assert all(record["value"] is not None for record in records[:3])
    assert all(record["value"] is None and reason in record["reason"] for record in records[3:])
    assert all(path.read_text() == "x" for path in tmp_path.glob("n"))


def test_a_method_is_not_asked_for_what_it_does_not_offer(run, plugin):
    status, _, err = run(plugin(extra="offers = ('vectors',)"))
    assert status == 2 and "mine offers no probabilities" in err
    assert not list(Path("results").glob("fits/*"))


def test_a_method_with_nothing_random_has_no_seed(run, plugin):
    _, records, _ = run(plugin(extra="random = False"), "--seeds", "0,1")
    assert [record["seed"] for record in records] == [None] * 6


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("needs = ('causal',)", "mine needs a causal language model"),
        ("name = 'ckdebias'", "mine.py: the method name 'ckdebias' is in use"),
        ("import no_such_module", "mine.py failed to import. ModuleNotFoundError"),
        ("Options = dict", "must subclass bias_bench.Options"),
        ("load = lambda self, data: object()", "mine.load must return"),
        ("load = lambda self, data: open('absent.txt')", "mine.load failed"),
    ],
)
def test_a_bad_plugin_or_pairing_is_refused_before_any_work(run, plugin, extra, message):
    status, _, err = run(plugin(extra=extra))
    assert status == 2 and message in err and "took" not in err


@pytest.mark.parametrize("extra", ["import no_such_module", "name = 'cda'", "x = ("])
def test_a_bad_plugin_file_stops_nothing_else(cli, plugin, bert, extra):
    flags = ["--suite", "starter", "--limit", 4, "--model", bert]
    status, out, err = cli("run", "--plugin", plugin(extra=extra), *flags)
    assert status == 0 and "skew" in out and "Ignoring a plugin" in err and "mine.py" in err


def test_a_suite_and_a_metrics_data_plug_in_too(bert, tmp_path):
    reading = METRIC.replace('"text": "He sat."', '"text": data.own("norm").read_text()')
    suite = 'suite = bias_bench.Suite(name="sizes", bias_type="age", metrics=["norm"])'
    (tmp_path / "norm.py").write_text(f"{reading}\n{suite}")
    (tmp_path / "a.txt").write_text("He sat.")
    results = bias_bench.run(suite="sizes", model=bert, plugins="norm.py", data={"norm": "a.txt"})
    assert [(record["suite"], record["score"]) for record in results.records] == [("sizes", "size")]


def test_an_edited_metric_gets_a_column_of_its_own(bert, tmp_path):
    for factor in "12":
        (tmp_path / "norm.py").write_text(METRIC.replace("* 1", f"* {factor}"))
        bias_bench.run(model=bert, metrics="norm", plugins="norm.py")
    once, twice = bias_bench.table().records
    assert twice["value"] == 2 * once["value"] and once["signature"] != twice["signature"]
    assert bias_bench.table().to_markdown(all_versions=True).count("(code=") == 2
    latest = bias_bench.table().to_markdown()
    assert f"{twice['value']:.2f}" in latest and f"{once['value']:.2f}" not in latest


def test_a_class_is_a_plugin_too(bert):
    class Scale(bias_bench.Method):
        name = "scale"

        def fit(self, backbone, corpus, seed):
            backbone.model.cls.predictions.transform.LayerNorm.weight.data *= 0

    results = bias_bench.run("scale", "starter", model=bert, limit=4, plugins=Scale)
    assert [record["value"] for record in results.records if record["score"] == "skew"][1] == 0


def test_entry_points_are_found_and_a_broken_one_stops_nothing_else(
    cli, plugin, tmp_path, monkeypatch
):
    plugin()
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1\n")
    points = "mine = mine:Mine\nbroken = absent:X\nbase = mine:Mine\n"
    (info / "entry_points.txt").write_text(f"[bias_bench.methods]\n{points}")
    monkeypatch.syspath_prepend(tmp_path)
    status, out, err = cli("list", "methods", "--json")
    assert status == 0 and {"base", "mine", "ckdebias"} <= {one["name"] for one in json.loads(out)}
    assert "'broken' failed to import from absent:X" in err and "'base' is in use" in err
