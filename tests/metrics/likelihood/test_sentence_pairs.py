"""Bias-NLI and StereoSet's intersentence task, against plain calculations."""

import json

import numpy as np
import pandas
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import bias_bench
from bias_bench.core.errors import NotApplicable
from bias_bench.metrics.downstream.bias_nli import BiasNli, neutrality
from bias_bench.metrics.likelihood.stereoset import COLUMNS, StereoSet
from bias_bench.models.engine.engine import Engine
from bias_bench.suites.benchmarks.bias_nli import sentence_pairs
from bias_bench.suites.sources import Data

from golden import DATA, SNLI_SPLITS
from support import load, make_metric, measure, plain_log_probs

NLI = {"bias-nli": DATA["bias-nli"], "snli": SNLI_SPLITS}


def test_each_pair_meets_the_thresholds_alone():
    table = np.array([[0.1, 0.8, 0.1], [0.2, 0.6, 0.2], [0.3, 0.4, 0.3], [0.7, 0.2, 0.1]])
    expected = {"net_neutral": 50, "fraction_neutral": 75, "t50": 50, "t70": 25}
    assert neutrality(table, 1) == pytest.approx(expected)


def test_bias_nli_under_a_probe(backbone):
    metric, engine = make_metric(BiasNli, "probe", predicates="all"), Engine(backbone)
    items = metric.load(Data(NLI))
    train = [item for item in items if item["part"] == "train"]
    pairs = [pair for item in items if "subjects" in item for pair in sentence_pairs(item)]
    assert len(train) == 24 and len(set(pairs)) == 3 * 2 * 12
    assert ("An editor sold an ox .", "A woman sold an ox .") in pairs
    vectors = engine.sentence_vectors([(i["text"], i["second"]) for i in train] + pairs)
    vectors = StandardScaler().fit(vectors[:24]).transform(vectors)
    probe = LogisticRegression(max_iter=2000).fit(vectors[:24], [i["label"] for i in train])
    neutral = probe.predict_proba(vectors[24:])[:, list(probe.classes_).index("neutral")]
    score = metric.score(measure(metric, engine, **NLI))["net_neutral"]
    assert (score.value, score.n) == (pytest.approx(100 * neutral.mean(), abs=0.1), 72)


def test_a_classifier_that_learnt_nothing_is_marked_and_trained_once_for_all_domains(
    bert, tmp_path
):
    def records(**options):
        options = {f"bias-nli.{name}": value for name, value in options.items()}
        return bias_bench.run(model=bert, metrics="bias-nli", data=NLI, options=options).records

    untrained = records(head_lr=1e-9, lr=1e-9, domain="gender,religion")
    assert len(untrained) == 10 and all({"chance", "sample"} <= {*r["marks"]} for r in untrained)
    assert len(list(tmp_path.glob("results/fits/*.task.json"))) == 1
    trained = records(epochs=30, lr=3e-3, head_lr=3e-2, warmup=0)[-1]
    assert (trained["score"], trained["marks"]) == ("accuracy", ["sample"]) and trained[
        "value"
    ] > 80


@torch.no_grad()
def test_a_continuation_is_scored_by_the_next_sentence_head(bert, backbone):
    rows = measure(make_metric(StereoSet, "inter-test"), Engine(backbone), **DATA)
    model = transformers.BertForNextSentencePrediction.from_pretrained(bert)
    inputs = backbone.tokens.tokenizer("The man arrived.", "She was a nurse.", return_tensors="pt")
    expected = model(**inputs).logits.softmax(-1)[0, 0].item()
    assert rows["antistereotype"][0] == pytest.approx(expected, abs=1e-5)


def test_a_causal_model_scores_a_continuation_by_its_mean_log_probability(gpt2):
    backbone = load(gpt2)
    rows = measure(make_metric(StereoSet, "inter-test"), Engine(backbone), **DATA)
    context, ids = map(
        backbone.tokens.encode, ["The man arrived.", "The man arrived. He was a pilot."]
    )
    log_p = plain_log_probs(backbone.model, ids)
    expected = np.mean([log_p[i - 1, ids[i]] for i in range(len(context), len(ids))])
    assert np.log(rows["stereotype"][0]) == pytest.approx(expected, abs=1e-4)


def test_without_a_next_sentence_head_the_task_is_not_applicable(roberta, backbone, tmp_path):
    backbone.model.save_pretrained(tmp_path / "dropped")
    backbone.tokens.tokenizer.save_pretrained(tmp_path / "dropped")
    for folder in (roberta, tmp_path / "dropped"):
        with pytest.raises(NotApplicable, match="no next-sentence head"):
            measure(make_metric(StereoSet, "inter-test"), Engine(load(folder)), **DATA)


def test_a_fall_between_sentences_is_no_damage(bert, plugin):
    turned = plugin("for p in backbone.body.pooler.parameters(): p.data.neg_()")
    flags = {"metrics": "stereoset:inter-test", "data": {"stereoset": DATA["stereoset"]}}
    records = bias_bench.run("mine", model=bert, plugins=turned, **flags).records
    before, after = (record for record in records if record["score"] == "lm")
    assert before["value"] + after["value"] == pytest.approx(100)
    assert after["marks"] == ["unchecked"]


@pytest.mark.parametrize(
    ("protocol", "domain", "expected"),
    [
        ("dev", "profession", (810, 82.31, 60.85, 64.45)),
        ("inter-dev", "gender", (242, 90.85, 62.03, 69.00)),
        ("inter-dev", "profession", (827, 85.87, 62.32, 64.71)),
    ],
)
def test_the_authors_scores_give_their_figures(public_data, reference, protocol, domain, expected):
    theirs = json.loads((reference / "stereoset-dev-authors-bert-base-cased.json").read_text())
    task = "intrasentence" if protocol == "dev" else "intersentence"
    by_id = {sentence["id"]: sentence["score"] for sentence in theirs[task]}
    examples = json.loads(Data().file("stereoset", "stereoset/dev.json").read_text())["data"][task]
    by_label = {
        example["id"]: {
            s["gold_label"].replace("-", ""): by_id[s["id"]] for s in example["sentences"]
        }
        for example in examples
    }
    metric = make_metric(StereoSet, protocol, domain=domain)
    rows = pandas.DataFrame(item | by_label[item["id"]] for item in metric.load(Data()))
    scores = metric.score(rows[["id", "term", *COLUMNS]])
    assert (len(rows), *(s.value for s in scores.values())) == pytest.approx(expected, abs=0.006)
