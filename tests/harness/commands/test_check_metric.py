"""Writing a metric or a method as a plugin, and what its author is told."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch

import bias_bench
from bias_bench.plugin import Addition, add

PLAIN = """
import random
import bias_bench

class Norm(bias_bench.Metric):
    name = "norm"
    needs = "vectors"
    scores = [bias_bench.ScoreSpec(name="mean", ideal=0)]

    def load(self, data):
        return [{"text": f"He saw {number} of them."} for number in range(40)]

    def measure(self, engine, items):
        vectors = engine.sentence_vectors([item["text"] for item in items])
        return [{"size": float(abs(vector[0]))} for vector in vectors]

    def score(self, rows):
        return {"mean": bias_bench.Score(value=rows["size"].mean())}
"""


def test_a_new_metric_passes_its_checks_and_runs(cli, bert):
    assert cli("new-metric", "my-score")[0] == 0
    (path,) = Path("my-score").glob("*/metric.py")
    assert "bias_bench.metrics" in Path("my-score/pyproject.toml").read_text()
    status, out, _ = cli("check-metric", "my-score", "--plugin", path)
    assert status == 0 and out.count("ok ") == 6
    assert cli("run", "--metrics", "my-score", "--plugin", path, "--model", bert)[0] == 0


@pytest.mark.parametrize("dropped", ["", "[1:]"])
def test_a_metric_without_ids_gets_an_interval_and_a_test(cli, bert, plugin, dropped):
    Path("norm.py").write_text(PLAIN.replace("in vectors]", f"in vectors{dropped}]"))
    edit = plugin("backbone.model.bert.encoder.layer[-1].output.LayerNorm.bias.data += 5")
    results = bias_bench.run("mine", model=bert, metrics="norm", plugins=["norm.py", edit])
    base = results.records[0]
    sizes = results.items(base)["size"]
    low, high = scipy.stats.t.interval(0.95, len(sizes) - 1, sizes.mean(), scipy.stats.sem(sizes))
    assert base["high"] - base["low"] == pytest.approx(high - low, rel=0.15)
    assert base["n"] == len(sizes) and base["low"] < base["value"] < base["high"]
    (test,) = json.loads(cli("compare", "--plugin", "norm.py", "--json")[1])
    assert test["verdict"] == "worse"
    if not dropped:
        assert "He saw" in cli("inspect", "mine", "--metric", "norm", "--plugin", "norm.py")[1]


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("abs(vector[0])", "vector[0] + random.random()", "not reproducible"),
        (
            "float(abs(vector[0]))} for vector in vectors",
            "len(x['text'])} for x in items",
            "no effect",
        ),
        ('{"size"', '{"id": "same", "size"', "bad ids"),
        ('{"size"', '{"x": object(), "size"', "lost on storing"),
        ('rows["size"].mean()', 'rows["sizes"].mean()', "KeyError: 'sizes' (norm.py, line 18)"),
        ('bias_bench.Score(value=rows["size"].mean())', "1.0", "dict of bias_bench.Score"),
        ('rows["size"].mean()', "1.0", "no interval"),
    ],
)
def test_a_planted_fault_is_named(old, new, problem):
    Path("norm.py").write_text(PLAIN.replace(old, new))
    findings = bias_bench.check_metric("norm", plugins="norm.py")
    assert problem in next(finding.problem for finding in findings if finding.problem)


def test_an_error_within_a_library_points_at_the_plugins_line(bert, plugin):
    path = plugin("torch.nn.Linear(2, 2)(torch.ones(3))")
    records = bias_bench.run("mine", model=bert, metrics="probes", limit=4, plugins=path).records
    assert records[-1]["reason"].endswith("(mine.py, line 10)")


TRAINS = """
import bias_bench
from bias_bench.plugin import TrainingOptions, train

class Long(bias_bench.Method):
    name = "long"
    steps_taken = []

    class Options(bias_bench.Options):
        epochs: int = 30
        hook: bool = True

    def fit(self, backbone, corpus, seed):
        def loss():
            self.steps_taken.append(1)
            yield backbone.run(["He left."])[0].states[:, 0].mean()

        for _ in range(self.options.epochs):
            train(backbone, loss, 5, TrainingOptions(lr=1e-3), "")
        if self.options.hook:
            backbone.model.bert.embeddings.register_forward_hook(lambda m, i, out: out * 2)
"""


def test_a_fit_runs_once_and_fails_if_it_cannot_be_saved(bert):
    exec(TRAINS, scope := {"__name__": __name__})
    cls = scope["Long"]
    cls.fit_version = 1
    flags = {"model": bert, "metrics": "probes", "limit": 4, "plugins": cls}
    hooked = bias_bench.run("long", options={"long.epochs": 1}, **flags)
    assert "lost on saving" in hooked.records[-1]["reason"] and len(cls.steps_taken) == 5
    plain = bias_bench.run("long", options={"long.hook": False, "long.epochs": 2}, **flags)
    assert not plain.failed and len(cls.steps_taken) == 5 + 10


@pytest.mark.parametrize(
    ("is_listed", "arguments", "cause"),
    [(False, {}, "list it in"), (True, {"rule": {1, 2}}, "tensors and JSON values only")],
)
def test_an_addition_that_cannot_be_saved_is_refused_before_training(
    bert, is_listed, arguments, cause
):
    class Idle(Addition):
        pass

    class Adds(bias_bench.Method):
        name, fit_version, additions = "adds", 1, [Idle] if is_listed else []

        def fit(self, backbone, corpus, seed):
            add(backbone, Idle(**arguments))
            raise AssertionError("the training began")

    results = bias_bench.run("adds", model=bert, metrics="probes", limit=4, plugins=Adds)
    assert cause in results.records[-1]["reason"]


def test_the_backbone_takes_text(backbone):
    texts = ["She left.", "The pilot was late."]
    ids = list(map(backbone.tokens.encode, texts))
    assert all(map(torch.equal, backbone.layers(texts), backbone.layers(ids)))
    (single,) = backbone.run(texts[0], [[1]])
    assert np.allclose(single.logits.detach(), backbone.run(ids[:1], [[1]])[0].logits.detach())
    with pytest.raises(bias_bench.BiasBenchError, match="longer than"):
        backbone.run(["he " * 200])
