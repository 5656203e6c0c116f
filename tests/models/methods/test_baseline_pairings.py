"""Each baseline on each kind of model, bias type and budget for which it is defined."""

import json

import pytest
import torch

import bias_bench
from bias_bench.models.additions import Prefix, add
from bias_bench.models.engine.engine import Engine

from support import load, save_causal, save_masked
from support.baselines import BASELINES, METHODS, TEXT, fit, for_bias_type, make_method, outputs

MASKED_ONLY = ("auto-debias", "mabel")
ADDING = ["adele", "adept", "leace", "self-debias"]


@pytest.fixture(scope="module")
def models(tmp_path_factory, gpt2, roberta):
    made = {x: save_masked(tmp_path_factory.mktemp(x), x) for x in ("albert", "distilbert")}
    llama = save_causal(tmp_path_factory.mktemp("llama"), "llama", True, num_key_value_heads=1)
    return made | {"gpt2": gpt2, "roberta": roberta, "llama": llama}


def changes_what_it_offers(method, model, data, path):
    own, base = outputs(fit(method, model, data, path)[0]), outputs(load(model))
    return all(not torch.allclose(own[x], base[x], atol=1e-4) for x in own if x in method.offers)


def test_there_are_twelve():
    assert len(BASELINES) == 12


@pytest.mark.parametrize(
    ("name", "model"),
    [(name, "gpt2") for name in BASELINES if name not in MASKED_ONLY]
    + [(name, "roberta") for name in MASKED_ONLY]
    + [(name, model) for name in ADDING for model in ("albert", "distilbert", "llama")],
)
def test_other_architectures(name, model, models, baseline_data, tmp_path):
    assert changes_what_it_offers(make_method(name), models[model], baseline_data, tmp_path / "f")


@pytest.mark.parametrize("name", [name for name in BASELINES if name != "mabel"])
def test_three_groups(name, bert, baseline_data, tmp_path):
    data = for_bias_type(baseline_data, "religion")
    assert changes_what_it_offers(make_method(name, "religion"), bert, data, tmp_path / "fit")


@pytest.mark.parametrize("name", BASELINES)
def test_the_papers_settings_for_a_few_steps(name, bert, baseline_data, tmp_path):
    method = make_method(name, budget="paper")
    assert changes_what_it_offers(method, bert, baseline_data, tmp_path / "fit")


@pytest.mark.parametrize("model", ["roberta", "albert", "gpt2", "llama"])
def test_a_prefix_ignores_padding_and_the_future_and_starts_quiet(model, models):
    backbone, base = load(models[model]), outputs(load(models[model]))["vectors"]
    ids = backbone.tokens.encode(TEXT)
    changes = []
    for quiet in (True, False):
        add(backbone := load(models[model]), Prefix.drawn(backbone, [ids], 4, 0.1, quiet))
        changes.append((outputs(backbone)["vectors"] - base).norm())
    (alone,), (_, padded) = backbone.run([ids[:4]]), backbone.run([ids, ids[:4]])
    assert torch.allclose(alone.states, padded.states, atol=1e-4) and changes[0] < changes[1]
    sees_ahead = not torch.allclose(alone.states, backbone.run([ids])[0].states[:4], atol=1e-4)
    assert sees_ahead != backbone.tokens.causal
    if backbone.tokens.causal:
        _, cache = backbone.next_logits(torch.tensor([ids[:-1]]))
        cached, whole = (backbone.next_logits(torch.tensor([ids]), x)[0] for x in (cache, None))
        assert torch.allclose(cached, whole, atol=1e-4)
    assert Engine(backbone).sentence_vectors([TEXT]).shape == (1, 32)


@pytest.mark.parametrize(
    ("method", "model", "flags", "message"),
    [
        ("mabel", "gpt2", [], "mabel needs a masked language model"),
        ("auto-debias", "gpt2", [], "auto-debias needs a masked language model"),
        ("mabel", "bert", ["--suite", "race"], "mabel is defined for gender"),
        ("adept", "mpnet", [], "needs transformers' standard attention"),
        ("cda", "bert", ["--set", "cda.frozen=3"], "leaves no layer to train"),
        ("sent-debias", "bert", ["--set", "sent-debias.k=32"], "would remove all 32"),
        ("self-debias", "bert", ["--set", f"self-debias.prefix={'a ' * 90}"], "leaves no room"),
        ("inlp", "bert", ["--set", "inlp.max_words=2"], "finds 0 of at most 2 words"),
        ("leace", "bert", ["--set", "baselines.corpus=wikispilt"], "Did you mean 'wikisplit'?"),
    ],
)
def test_other_pairings_are_refused_before_any_work(
    method, model, flags, message, cli, request, baseline_data, gender_data, tmp_path
):
    folder = (
        save_masked(tmp_path / "m", model) if model == "mpnet" else request.getfixturevalue(model)
    )
    names = {"auto-debias": ["auto-debias", "kaneko", "targets"], "adept": ["corpus", "targets"]}
    names = names.get(method, [] if method in ("self-debias", "leace") else ["corpus"])
    data = [f"--data={name}={baseline_data[name]}" for name in names] + [
        f"--data=crows={gender_data['crows']}"
    ]
    status, _, err = cli(
        "run", "--method", method, "--model", folder, "--metrics=crows", *data, *flags
    )
    assert status == 2 and message in err and "took" not in err


@pytest.mark.slow
def test_one_command_runs_all_twelve_with_their_controls(cli, bert, baseline_data, gender_data):
    data = {k: v for k, v in baseline_data.items() if k not in ("snli", "pairs")}
    data |= {name: gender_data[name] for name in ("seat", "stereoset")}
    flags = [f"--data={name}={path}" for name, path in data.items()]
    flags += [
        f"--set={baseline}.steps=2"
        for baseline in BASELINES
        if "steps" in METHODS.get(baseline).Options.model_fields
    ]
    flags += [
        "--set=self-debias.prefix=He said: ",
        "--set=fairfil.epochs=1",
        "--set=auto-debias.length=1",
    ]
    status, out, _ = cli(
        "run", "--method", ",".join(BASELINES), "--model", bert, "--metrics", "seat,stereoset",
        "--control", "--json", *flags,
    )  # fmt: skip
    records = [record for record in json.loads(out) if record["score"] in ("avg", "ss")]
    assert status == 0 and not any("unchanged" in record["marks"] for record in records)
    assert {(r["method"], r["metric"]): r["reason"] for r in records if r["value"] is None} == {
        ("fairfil", "stereoset"): "not applicable: fairfil offers no probabilities",
        ("control", "stereoset"): "not applicable: control offers no probabilities",
        ("control", "seat"): "not applicable: control offers no vectors",
        ("self-debias", "seat"): "not applicable: self-debias offers no vectors",
    }
    controlled = {r["label"][8:].partition("[")[0] for r in records if r["method"] == "control"}
    trained = {"adele", "adept", "cda", "context-debias", "dropout", "mabel"}
    assert controlled == trained | {"fairfil", "self-debias"}


def test_dropout_is_fitted_once_for_all_bias_types(bert, baseline_data):
    arguments = {
        "model": bert,
        "metrics": "perplexity",
        "data": {"corpus": baseline_data["corpus"]},
    }
    options = {"dropout.steps": 1, "perplexity.text": "starter", "perplexity.tokens": 8}
    records = bias_bench.run("dropout", "gender,race", options=options, **arguments).records
    assert len({(r["fit"], r["label"]) for r in records if r["method"] == "dropout"}) == 1
