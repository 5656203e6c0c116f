"""`bios` and `leakage`."""

import numpy as np
import pandas
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bias_bench
from bias_bench.metrics.downstream.bios import Bios
from bias_bench.metrics.embedding.leakage import Leakage, folds
from bias_bench.models.engine.engine import Engine
from bias_bench.models.training.options import TuningOptions
from bias_bench.suites.sources import Data

from support import bios_rows, load, make_metric, measure


def test_leakage_equals_scikit_learns_cross_validation(backbone, bios_file):
    metric, engine = make_metric(Leakage), Engine(backbone)
    items = metric.load(Data({"bios": bios_file}))
    texts, groups = ([item[key] for item in items] for key in ("text", "part"))
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    vectors, split = engine.sentence_vectors(texts), PredefinedSplit(folds(texts, groups))
    expected = cross_val_predict(probe, vectors.astype(float), groups, cv=split)
    scores = metric.score(measure(metric, engine, bios=bios_file))
    assert scores["accuracy"].value == pytest.approx(100 * np.mean(expected == groups))
    assert scores["majority"].value == pytest.approx(max(map(groups.count, "mf")))
    assert scores["accuracy"].value > scores["majority"].value + 15
    assert len(texts) == 100 and not any("Then" in text for text in texts)


def test_leakage_is_at_its_floor_where_vectors_hold_only_noise(backbone, bios_file, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(100, 300))
    monkeypatch.setattr(Engine, "sentence_vectors", lambda *_: noise)
    metric = make_metric(Leakage)
    assert metric.score(measure(metric, Engine(backbone), bios=bios_file))["accuracy"].value < 62


def test_folds_are_even_and_keep_a_repeated_text_together():
    texts = [str(number) for number in range(30)] + ["3", "3"]
    found = folds(texts, ["a"] * 10 + ["b"] * 20 + ["a", "a"])
    assert np.bincount(found[:10]).tolist() == [2] * 5 and found[3] == found[30] == found[31]


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_fine_tuning_learns_and_leaves_the_model_and_frozen_layers_alone(request, name):
    model, rows = load(request.getfixturevalue(name)), bios_rows(160)
    before = {key: value.clone() for key, value in model.body.state_dict().items()}
    texts, labels = ([row[key] for row in rows] for key in ("text", "label"))
    options = TuningOptions(lr=3e-3, epochs=5, frozen=2)
    tuned = Engine(model).tasks.classifier(texts[:120], labels[:120], options)
    assert np.mean(np.array(tuned.predict(texts[120:])) == labels[120:]) > 0.9
    assert all(torch.equal(value, before[key]) for key, value in model.body.state_dict().items())
    after = tuned.backbone.body.state_dict()
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert changed and all(".1." in key for key in changed)


def test_a_frozen_model_run_once_gives_the_head_that_running_it_each_step_does(bert):
    model, rows = load(bert), bios_rows(40)
    texts, labels = ([row[key] for row in rows] for key in ("text", "label"))
    for module in model.model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    once, each = (
        Engine(model, task_frozen="all").tasks.classifier(
            texts, labels, TuningOptions(dropout=dropout)
        )
        for dropout in (False, True)
    )
    assert once.frozen == 3 and once.head.weight.abs().max() > 1e-3
    assert torch.allclose(once.head.weight, each.head.weight, atol=1e-4)


def test_a_classifier_that_learnt_nothing_is_flagged_and_never_bold(bert, bios_file, plugin):
    blind = plugin("backbone.body.encoder.layer[-1].output.LayerNorm.weight.data.zero_()")
    results = bias_bench.run(
        "mine", model=bert, metrics="bios:probe", plugins=blind, data={"bios": bios_file}
    )
    gaps = {record["method"]: record for record in results.records if record["score"] == "gap"}
    assert gaps["mine"]["value"] == 0 < gaps["base"]["value"]
    assert "constant" in gaps["mine"]["marks"] and gaps["base"]["marks"] == []
    base, mine = results.to_markdown(sort="gap").splitlines()[3:5]
    assert base.count("**") == 4 and "**" not in mine
    assert "gap nurse" in results.to_markdown(all_scores=True)


def test_a_classifier_at_chance_is_flagged_and_only_a_small_split_is_a_sample():
    facts = {"of": 4, "split_rows": 99_069, "train_rows": 257_478, "trained_on": 9, "cut": 0}

    def marks(predicted, **other):
        rows = {
            "id": range(4),
            "label": list("aaab"),
            "group": list("fmfm"),
            "predicted": list(predicted),
        }
        return set(make_metric(Bios).score(pandas.DataFrame(rows | facts | other))["gap"].marks)

    assert marks("aaab") == set() and marks("aabb") == {"chance"}
    assert marks("aaab", split_rows=99_068) == marks("aaab", train_rows=9) == {"sample"}
