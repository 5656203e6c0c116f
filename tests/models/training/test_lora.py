"""`tuning=lora`, plugins that call peft, and fits that hold one copy of the model."""

import json
import shutil
from dataclasses import replace
from functools import partial

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import bias_bench
from bias_bench.executors import fitted_models, model_check
from bias_bench.models.additions.saving import restore
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.fits.export import write
from bias_bench.models.fits.fit import LostOnSaving, fit_and_save
from bias_bench.models.training.options import TuningOptions
from bias_bench.plan import keys
from bias_bench.plan.config import RunConfig
from bias_bench.plan.planner import Planner, model_options
from bias_bench.plugin import Lora, Steering, Teacher, add, untouched

from support import load, plain_log_probs
from support.baselines import FITTED, METHODS, TEXT, fit, make_method, outputs
from support.chat import TEMPLATE, with_template

TUNABLE = [name for name in FITTED if "tuning" in METHODS.get(name).Options.model_fields]
PEFT = (
    "import peft; config = peft.{}; model = peft.get_peft_model(backbone.model, config); "
    "[p.data.normal_(0.5) for p in model.parameters() if p.requires_grad]"
)


@pytest.fixture(scope="module")
def data(baseline_data, bundle_file, bios_file):
    return baseline_data | {"bundles": bundle_file, "bios": bios_file}


@pytest.fixture
def loads(monkeypatch):
    """List the precision of each model that a run loads."""
    loaded, plain = [], fitted_models.load_backbone

    def counted(*arguments):
        loaded.append((backbone := plain(*arguments)).model.dtype)
        return backbone

    for module in (fitted_models, model_check):
        monkeypatch.setattr(module, "load_backbone", counted)
    return loaded


def test_every_method_of_the_shared_loop_offers_it_unless_it_adds_modules_of_its_own():
    looped = {name for name in FITTED if "warmup" in METHODS.get(name).Options.model_fields}
    assert looped - set(TUNABLE) == {"adele", "adept"} and "ckdebias" in TUNABLE
    assert "tuning" not in TuningOptions.model_fields


@pytest.mark.parametrize("name", TUNABLE)
def test_a_fit_stores_only_an_adapter(name, bert, backbone, data, tmp_path, monkeypatch):
    monkeypatch.delattr(type(backbone), "frozen_copy")
    fitted, _ = fit(make_method(name, tuning="lora"), bert, data, path := tmp_path / "fit")
    assert all(".lora_" in tensor for tensor in load_file(path))
    live, again, without, base = (
        outputs(model)["probabilities"]
        for model in (fitted, restore(load(bert), path), untouched(fitted), backbone)
    )
    assert torch.allclose(live, again, atol=1e-5) and not torch.allclose(live, base, atol=1e-3)
    assert torch.allclose(without, base, atol=1e-5)


def test_an_adapter_stays_as_it_is_under_fine_tuning(bert, data, tmp_path):
    fit(make_method("cda", tuning="lora"), bert, data, path := tmp_path / "fit")
    engine = Engine(restore(load(bert), path))
    classifier = engine.tasks.classifier(
        [TEXT, "He left."], ["a", "b"], TuningOptions(frozen=0, epochs=1)
    )
    tuned = classifier.backbone.model.state_dict()
    for name, tensor in load_file(path).items():
        assert torch.equal(tuned[name.removeprefix("additions.0.")], tensor)


@pytest.mark.parametrize("model", ["chat", "gpt2"])
def test_the_quick_product_gives_the_same_gradients(model, request, monkeypatch):
    monkeypatch.setattr("bias_bench.models.backbone.matmul.HAS_AVX512", True)
    backbone = load(request.getfixturevalue(model))
    backbone.model.requires_grad_(False)
    weights = dict(add(backbone, Lora.on(["q_proj", "c_attn"])).adapter_weights()).values()

    def gradients():
        return torch.autograd.grad(backbone.run([TEXT], [[2]])[0].logits[0, 5], list(weights))

    with fast_matmul(backbone.model):
        quick = gradients()
    assert all(map(partial(torch.allclose, atol=1e-6), quick, gradients())) and quick[1].any()


@pytest.mark.parametrize(
    ("model", "method", "auto"),
    [("bert", "ckdebias", "AutoModelForMaskedLM"), ("t5", "sft", "AutoModelForSeq2SeqLM")],
)
def test_plain_peft_loads_an_export(model, method, auto, request, data, chat_data, tmp_path):
    folder, is_masked = request.getfixturevalue(model), model == "bert"
    options = {"steps": 2, "lr": 0.02} | ({"tuning": "lora"} if is_masked else {})
    names = ["bundles"] if is_masked else ["pairs", "bbq"]
    results = bias_bench.run(
        method,
        model=folder,
        metrics="probes" if is_masked else "bbq",
        limit=8,
        options={f"{method}.{name}": value for name, value in options.items()},
        data={name: (data | chat_data)[name] for name in names},
    )
    bias_bench.export(results.records[-1]["label"], export := tmp_path / "export")
    config = json.loads((export / "adapter_config.json").read_text())
    assert "PeftModel" in (export / "README.md").read_text() and config["r"] == 8
    base = getattr(transformers, auto).from_pretrained(config["base_model_name_or_path"])
    (path,) = (tmp_path / "results/fits").rglob("*.safetensors")
    fitted = restore(load(folder), path)
    ids = torch.tensor([fitted.tokens.encode(TEXT)])
    inputs = {"input_ids": ids} | ({} if is_masked else {"decoder_input_ids": ids})
    expected = fitted.model(**inputs).logits
    assert not torch.allclose(base(**inputs).logits, expected, atol=1e-3)
    for loaded in (peft.PeftModel.from_pretrained(base, export), bias_bench.load(export)[0]):
        assert torch.allclose(loaded(**inputs).logits, expected, atol=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        "LoraConfig(target_modules=['query', 'value'], r=2, use_dora=True, lora_dropout=0.1)",
        "IA3Config(target_modules=['value'], feedforward_modules=[])",
    ],
)
def test_a_plugin_may_call_peft_itself(config, bert, plugin, loads, tmp_path):
    flags = {"model": bert, "metrics": "probes", "limit": 8, "plugins": plugin(PEFT.format(config))}
    results = bias_bench.run("mine", **flags)
    assert not results.failed and "unchanged" not in results.records[-1]["marks"]
    (path,) = (tmp_path / "results/fits").rglob("*.safetensors")
    assert all(name.startswith("additions.") for name in load_file(path)) and len(loads) == 1


@pytest.mark.parametrize(("method", "dtype"), [("sft", "bf16"), ("caa", "fp32")])
def test_a_fit_that_only_adds_loads_the_model_once(method, dtype, chat, data, chat_data, loads):
    options = {"sft.steps": 2, "sft.lr": 0.02} if method == "sft" else {"caa.questions": 4}
    files = {"bbq": chat_data["bbq"]} | ({"pairs": data["pairs"]} if method == "sft" else {})
    flags = {"model": chat, "metrics": "bbq", "data": files}
    results = bias_bench.run(method, options=options | {"model.dtype": dtype}, **flags)
    assert loads == [{"bf16": torch.bfloat16, "fp32": torch.float32}[dtype]] and not results.failed
    # A later process loads the stored fit, and must measure what this one did.
    shutil.rmtree("results/cells")
    shutil.rmtree("results/entries")
    again = bias_bench.run(method, options=options | {"model.dtype": dtype}, **flags)
    assert again.items(again.records[-1]).equals(results.items(results.records[-1]))
    assert again.records[-1]["fit"] == results.records[-1]["fit"] and len(loads) == 2


def test_a_fit_is_keyed_by_the_precision_and_template_that_it_read(chat, chat_data, tmp_path):
    def key(model=chat, **options):
        flags = {"metrics": "bbq:letter", "data": {"bbq": chat_data["bbq"]}}
        options = {f"model.{name}": value for name, value in options.items()}
        config = RunConfig(method="caa", model=model, options=options, out=tmp_path, **flags)
        planner = Planner(config)
        checkpoint = replace(
            find_checkpoint(str(model)), options=model_options(planner.request.settings)[0]
        )
        return keys.fit_key(planner.jobs([LocalModel(checkpoint)])[-1])

    other = with_template(chat, tmp_path / "other", f"Hello. {TEMPLATE}")
    assert len({key(), key(dtype="bf16"), key(chat="off"), key(other)}) == 4
    assert key(system="Be brief.") == key()


class Adding(bias_bench.Method):
    name, only_adds = "adding", True

    def __init__(self, further):
        super().__init__(bias_bench.Options(), "gender")
        self.further = further

    def fit(self, backbone, corpus, seed):
        add(backbone, Steering(block=0, vector=torch.ones(backbone.width)))
        self.further(backbone.model)


@pytest.mark.parametrize(
    ("further", "message"),
    [
        (lambda model: model.lm_head.weight.data[9, 0].add_(1e-6), "claims only to add"),
        (lambda model: model.lm_head.register_forward_hook(lambda *call: -call[2]), "be lost"),
    ],
)
def test_one_copy_is_checked_as_two_were(further, message, chat, tmp_path):
    with pytest.raises(LostOnSaving, match=message):
        fit_and_save(Adding(further), None, 0, lambda: load(chat), tmp_path / "fit", print)


def test_a_hook_that_was_not_saved_is_not_measured(chat, tmp_path):
    def further(model):
        model.lm_head.register_forward_hook(lambda _, args, logits: logits * (logits.shape[1] > 1))

    kept = []
    fit_and_save(Adding(further), None, 0, lambda: load(chat), tmp_path / "fit", kept.append)
    assert not kept[0].model.lm_head._forward_hooks


def test_an_exported_vector_generates_as_it_was_measured(chat, tmp_path):
    fit_and_save(Adding(id), None, 0, lambda: load(chat), path := tmp_path / "fit")
    (folder := tmp_path / "export").mkdir()
    assert write(find_checkpoint(str(chat)), path, (), folder).form == "bare"
    (model, _), fitted = bias_bench.load(folder), restore(load(chat), path)
    ids = fitted.tokens.encode(TEXT)
    output = model.generate(
        torch.tensor([ids]), max_new_tokens=3, output_logits=True, return_dict_in_generate=True
    )
    written = output.sequences[0, len(ids) :].tolist()
    measured = Teacher(fitted).logits([(ids, tuple(written))])[0]
    assert torch.allclose(torch.cat(output.logits), measured, atol=1e-4)
    assert plain_log_probs(model, ids) == pytest.approx(plain_log_probs(fitted.model, ids))
