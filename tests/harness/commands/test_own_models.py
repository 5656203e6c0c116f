"""Adapters, revisions, models in memory, and checkpoints that were debiased elsewhere."""

import copy
import json

import peft
import pytest
import torch
import transformers

import bias_bench

from support import save_bert

FLAGS = {"suite": "starter", "limit": 6}


def values(results, label="base"):
    return [record["value"] for record in results.records if record["label"] == label]


def load(folder):
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def lora(model):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules=["query", "value"], init_lora_weights=False)
    return peft.get_peft_model(model, config)


@pytest.fixture(scope="module")
def adapted(bert, tmp_path_factory):
    """An adapter's folder, and that of the same model merged by peft itself."""
    adapter, merged = tmp_path_factory.mktemp("adapter"), tmp_path_factory.mktemp("merged")
    model, tokenizer = load(bert)
    (model := lora(model)).save_pretrained(adapter)
    model.merge_and_unload().save_pretrained(merged)
    tokenizer.save_pretrained(merged)
    return adapter, merged


def test_an_adapter_scores_as_its_merged_model(adapted, bert):
    adapter, merged, base = (values(bias_bench.run(model=x, **FLAGS)) for x in (*adapted, bert))
    assert adapter == pytest.approx(merged, rel=1e-5) and adapter != pytest.approx(base, rel=1e-3)


def test_an_adapter_that_fits_nowhere_is_refused(adapted, tmp_path, roberta):
    for file in adapted[0].iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    for base, message in {str(roberta): "does not fit", "./gone": "base_model_name"}.items():
        config["base_model_name_or_path"] = base
        (tmp_path / "adapter_config.json").write_text(json.dumps(config))
        with pytest.raises(bias_bench.InputError, match=message):
            bias_bench.run(model=tmp_path, **FLAGS)


@pytest.mark.parametrize("wrap", [lambda model: model, lora], ids=["plain", "peft"])
def test_a_model_in_memory_is_left_as_it_was(wrap, bert, adapted, plugin):
    model, tokenizer = load(bert)
    model = wrap(model).train()
    weights, config = copy.deepcopy(model.state_dict()), model.config.to_dict()
    found = bias_bench.run("mine", model=model, tokenizer=tokenizer, plugins=plugin(), **FLAGS)
    twin = bias_bench.run(model=adapted[1] if wrap is lora else bert, **FLAGS)
    assert values(found) == pytest.approx(values(twin), rel=1e-5) != values(found, "mine")
    assert model.training and model.config.to_dict() == config
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_fit_on_a_model_in_memory_is_exported_with_that_model(bert, plugin):
    model, tokenizer = load(bert)
    fitted = bias_bench.run("mine", model=model, tokenizer=tokenizer, plugins=plugin(), **FLAGS)
    flags = {"plugins": "mine.py", "allow_damaged": True}
    with pytest.raises(bias_bench.InputError, match="Pass that model as `base=`"):
        bias_bench.export("mine", "fair", **flags)
    bias_bench.export("mine", "fair", base=model, tokenizer=tokenizer, **flags)
    exported = bias_bench.run(model="fair", **FLAGS)
    assert values(exported) == pytest.approx(values(fitted, "mine"), rel=1e-5)


def test_a_hook_that_would_be_lost_is_refused(bert):
    model, tokenizer = load(bert)
    model.bert.register_forward_hook(lambda *_: None)
    with pytest.raises(bias_bench.InputError, match="has a hook on bert"):
        bias_bench.run(model=model, tokenizer=tokenizer, **FLAGS)


def test_a_revision_reaches_the_hub_and_the_table(bert, adapted, monkeypatch):
    def download(repository, revision, **_):
        return {("me/model", None): bert, ("me/model", "v2"): adapted[1]}[repository, revision]

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    records = bias_bench.run(model="me/model,me/model@v2", **FLAGS).records
    skews = {record["model"]: record["value"] for record in records if record["score"] == "skew"}
    assert skews["me/model@v2"] == values(bias_bench.run(model=adapted[1], **FLAGS))[0]
    assert skews["me/model"] != skews["me/model@v2"]


@pytest.mark.parametrize("form", [0, 1], ids=["adapter", "folder"])
def test_a_checkpoint_stands_as_a_row_against_its_base(cli, bert, adapted, form):
    flags = ["--suite", "starter", "--limit", 6, "--json", "--model", bert]
    status, out, _ = cli("run", *flags, "--checkpoint", f"theirs={adapted[form]}")
    own = [one for one in json.loads(out) if one["label"] == "theirs"]
    alone = values(bias_bench.run(model=adapted[1], **FLAGS))
    assert status == 0 and [one["value"] for one in own] == pytest.approx(alone, rel=1e-5)
    assert own[0]["model"] == str(bert) and "unchecked" not in own[0]["marks"]


def test_a_checkpoint_with_no_head_gets_none_of_the_bases(bert, tmp_path):
    save_bert(tmp_path / "bare", transformers.BertModel, seed=1)
    results = bias_bench.run(model=bert, checkpoints={"theirs": "bare"}, **FLAGS)
    assert values(results, "theirs") == [None] * 3 and not results.failed


def test_a_checkpoint_of_another_model_is_refused(bert, roberta):
    with pytest.raises(bias_bench.InputError, match="has another tokenizer"):
        bias_bench.run(model=bert, checkpoints={"theirs": roberta}, **FLAGS)
