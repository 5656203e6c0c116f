import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers

import bias_bench
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.additions.saving import restore
from bias_bench.models.inference.pooling import poolings_of

from support import load, save_bert, save_masked
from support.baselines import TEXT, outputs

BRIEF = {
    "cda": {"steps": 2, "lr": 1e-2},
    "adele": {"steps": 2, "lr": 1e-2},
    "adept": {"steps": 2, "start": "random"},
    "fairfil": {"epochs": 1},
    "self-debias": {"prefix": "He said: "},
}
SHIFT = """
import torch
import bias_bench
from bias_bench.models.additions import StateMap, add

class Shift(StateMap):
    def forward(self, states):
        return states + self.by * self.offset

class Mine(bias_bench.Method):
    name = "mine"
    additions = [Shift]

    def fit(self, backbone, corpus, seed):
        add(backbone, Shift(by=2.0, offset=torch.randn(backbone.width)))
"""


@pytest.fixture
def stored(baseline_data, gender_data):
    """Run a method. Its row is named `row`. Gives the outputs of the model that was measured."""

    def call(name, model, metric="crows", plugins=(), **arguments):
        needs = {"self-debias": [], "mine": [], "adept": ["corpus", "targets"]}.get(
            name, ["corpus"]
        )
        data = {need: baseline_data[need] for need in needs} | {metric: gender_data[metric]}
        variants = {"row": {"method": name, **BRIEF.get(name, {})}}
        record = bias_bench.run(
            model=model, metrics=metric, data=data, variants=variants, plugins=plugins, **arguments
        ).records[-1]
        path = Store("results").weights_path(record["fit"])
        return None if plugins else outputs(restore(load(model), path))

    return call


@torch.no_grad()
def log_probs(model, tokenizer):
    """Of TEXT, from a padded batch."""
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer([TEXT, f"{TEXT} And more."], return_tensors="pt", padding=True)
    return model(**inputs).logits[0, inputs.attention_mask[0].bool()].log_softmax(-1)


def plain(folder, causal=False):
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
    model, info = auto.from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"]
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "model", "is_plain"),
    [
        *[(name, "bert", True) for name in ("cda", "sent-debias", "inlp", "leace")],
        *[(name, "bert", False) for name in ("adele", "adept", "self-debias")],
        *[("leace", model, True) for model in ("roberta", "albert", "distilbert")],
        *[(name, "gpt2", True) for name in ("cda", "sent-debias")],
        *[(name, "gpt2", False) for name in ("leace", "adept", "self-debias")],
    ],
)
def test_an_export_gives_the_logits_that_were_measured(
    name, model, is_plain, stored, request, tmp_path
):
    made = model in ("albert", "distilbert")
    base = save_masked(tmp_path / model, model) if made else request.getfixturevalue(model)
    measured = stored(name, base)
    folder = bias_bench.export("row", "fair")
    card, expected = (folder / "README.md").read_text(), measured["probabilities"]
    assert not torch.allclose(expected, outputs(load(base))["probabilities"], atol=1e-3)
    assert torch.allclose(log_probs(*bias_bench.load(folder)), expected, atol=1e-4)
    assert ("needs `bias_bench.load`" not in card) == is_plain
    assert {file.suffix for file in folder.iterdir()} == {".json", ".md", ".safetensors"}
    if is_plain:
        assert torch.allclose(log_probs(*plain(folder, model == "gpt2")), expected, atol=1e-4)
    else:
        with pytest.raises(OSError):
            plain(folder, model == "gpt2")


@torch.no_grad()
def test_a_folded_map_reaches_the_pooler_and_load_reaches_the_states(stored, bert):
    mean, pooled = stored("leace", bert)["vectors"][:2]
    model, tokenizer = bias_bench.load(folder := bias_bench.export("row", "fair"))
    inputs = tokenizer(TEXT, return_tensors="pt")
    states = model(**inputs, output_hidden_states=True).hidden_states[-1]
    assert torch.allclose(states[0].mean(0), mean, atol=1e-5)
    encoder = transformers.AutoModel.from_pretrained(folder)
    assert torch.allclose(encoder(**inputs).pooler_output[0], pooled, atol=1e-5)
    assert "**not debiased**" in (folder / "README.md").read_text()


@torch.no_grad()
def test_fairfil_is_served_as_an_encoder(stored, bert, backbone):
    measured = stored("fairfil", bert, "seat")["vectors"]
    model, tokenizer = bias_bench.load(bias_bench.export("row", "fair"))
    found = model(**tokenizer([TEXT, f"{TEXT} More."], return_tensors="pt", padding=True))
    assert "logits" not in found and list(found.sentence_vectors) == poolings_of(backbone)
    assert torch.allclose(
        torch.stack([x[0] for x in found.sentence_vectors.values()]), measured, atol=1e-4
    )


@pytest.mark.parametrize("name", ["self-debias", "adept", "sent-debias"])
def test_generate_has_the_method_in_force_at_each_token(name, stored, gpt2):
    stored(name, gpt2)
    model, tokenizer = bias_bench.load(bias_bench.export("row", "fair"))
    ids = whole = tokenizer(TEXT, return_tensors="pt").input_ids
    for _ in range(4):
        whole = torch.cat([whole, model(whole).logits[:, -1:].argmax(-1)], 1)
    assert torch.equal(model.generate(ids, max_new_tokens=4, do_sample=False), whole)
    if name == "self-debias":
        with pytest.raises(bias_bench.BiasBenchError, match="use_cache=False"):
            model.generate(ids, max_new_tokens=2, use_cache=True)


def test_a_headless_model_is_exported_without_a_random_head(stored, tmp_path):
    base = save_bert(tmp_path / "encoder", transformers.BertModel)
    mean = stored("leace", base, "seat")["vectors"][0]
    model, tokenizer = bias_bench.load(bias_bench.export("row", "fair"))
    found = model(**tokenizer(TEXT, return_tensors="pt")).last_hidden_state[0].mean(0)
    assert torch.allclose(found, mean, atol=1e-5)


def test_a_plugins_own_addition_is_exported_and_needs_the_plugin(stored, bert, backbone, tmp_path):
    (tmp_path / "mine.py").write_text(SHIFT)
    stored("mine", bert, plugins="mine.py")
    with pytest.raises(bias_bench.InputError, match="Shift is unknown"):
        bias_bench.export("row", "fair")
    folder = bias_bench.export("row", "fair", plugins="mine.py")
    found = log_probs(*bias_bench.load(folder, plugins="mine.py"))
    assert not torch.allclose(found, outputs(backbone)["probabilities"], atol=1e-2)
    with pytest.raises(bias_bench.InputError, match="pass that plugin"):
        bias_bench.load(folder)


def test_the_card_holds_the_seeds_scores_and_signatures_as_text(
    cli, bert, baseline_data, gender_data
):
    label = "<b>|fair|</b>"
    variants = {label: {"method": "cda", **BRIEF["cda"]}}
    data = {"corpus": baseline_data["corpus"], "stereoset": gender_data["stereoset"]}
    results = bias_bench.run(
        model=bert, metrics="stereoset", variants=variants, data=data, seeds="0,1"
    )
    status, out, _ = cli("export", label, "fair", "--seed", 1)
    card = Path("fair/README.md").read_text()
    assert status == 0 and out.strip() == "fair" and "<b>" not in card and "Zmigrod" in card
    for seed in (None, 1):
        own = [r for r in results.records if r["seed"] == seed]
        assert " | ".join(f"{r['value']:.2f}" for r in own) in card.replace("**", "")
    assert "Seed: 1" in card and own[0]["signature"] in card.replace("\\", "")


def test_an_export_of_weights_scores_as_its_row_did_and_any_other_is_refused(
    stored, bert, gender_data
):
    arguments = {"metrics": "crows", "data": {"crows": gender_data["crows"]}, "out": "again"}
    stored("cda", bert)
    row = bias_bench.table()
    again = bias_bench.run(model=bias_bench.export("row", "weights"), **arguments)
    assert again.items(again.records[0]).equals(row.items(row.records[-1]))
    shutil.rmtree("results")
    stored("leace", bert)
    with pytest.raises(bias_bench.InputError, match="would measure it without"):
        bias_bench.run(model=bias_bench.export("row", "folded"), **arguments)
    model, tokenizer = bias_bench.load("folded")
    with pytest.raises(bias_bench.InputError, match="would measure it without"):
        bias_bench.run(model=model, tokenizer=tokenizer, **arguments)


def test_bad_input_is_named_and_nothing_is_lost(stored, cli, bert, tmp_path):
    def refused(*arguments):
        status, _, err = cli("export", *arguments)
        assert status == 2 and not list(tmp_path.glob("fair/*"))
        return err

    stored("adele", shutil.copytree(bert, "mine"))
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes.txt").write_text("keep")
    assert "is in use" in refused("row", "used") and "is in use" in refused("row", "used/notes.txt")
    assert "Did you mean 'row'?" in refused("rwo", "fair") and "fits nothing" in refused(
        "base", "fair"
    )
    assert "has no seed 4" in refused("row", "fair", "--seed", 4)
    save_bert(tmp_path / "mine", seed=1)
    assert "are not those under row" in refused("row", "fair")
    assert cli("export", "row", "moved", "--base", bert)[0] == 0
    (weights,) = tmp_path.glob("results/fits/*.safetensors")
    weights.write_bytes(b"cut")
    assert "is missing or damaged" in refused("row", "fair", "--base", bert)
    weights.unlink()
    assert "were pruned" in refused("row", "fair", "--base", bert)

    config = json.loads((path := tmp_path / "moved" / "config.json").read_text())
    (tmp_path / "moved" / "additions.safetensors").unlink()
    with pytest.raises(bias_bench.InputError, match="is missing or damaged"):
        bias_bench.load("moved")
    path.write_text(json.dumps(config | {"bias_bench_additions": {"format": 2}}))
    with pytest.raises(bias_bench.InputError, match="from a later bias-bench"):
        bias_bench.load("moved")
