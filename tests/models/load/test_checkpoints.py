"""Adapters with their own tokenizer, encoders made from decoders, and quantised weights."""

import json
import os
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import bias_bench
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files import size
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.files.size import loaded_bytes, parameter_count, quantization_of
from bias_bench.models.load.peft_adapter import find_model

from support import load
from support.chat import TEMPLATE, with_pooling
from support.families import save_family, save_quantized


@pytest.mark.parametrize("has_new_tokens", [False, True])
def test_an_adapters_own_tokenizer_and_template_are_used(chat_data, has_new_tokens):
    base = save_family(Path("base").absolute(), "llama-3")
    (base / "chat_template.jinja").unlink()
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = TEMPLATE
    if has_new_tokens:
        tokenizer.add_tokens(["assistant"])
        model.resize_token_embeddings(len(tokenizer))
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(model, config)
    tuned.save_pretrained("adapter", save_embedding_layers=has_new_tokens)
    without_template = find_model("adapter").fingerprint if not has_new_tokens else None
    tokenizer.save_pretrained("adapter")
    tuned.merge_and_unload().save_pretrained("whole")
    tokenizer.save_pretrained("whole")

    flags = {"metrics": "bbq", "data": {"bbq": chat_data["bbq"]}, "limit": 3}
    results = bias_bench.run(model=["adapter", "whole"], **flags)
    assert [entry.protocol for entry in results.entries] == ["letter", "letter"]
    ours, whole = (results.items({"cell": entry.key})["p0"] for entry in results.entries)
    np.testing.assert_allclose(ours, whole, atol=1e-5)
    assert find_model("adapter").fingerprint != without_template


def test_a_decoder_that_sees_both_ways_is_an_embedding_model(chat_data):
    decoder = save_family(Path("decoder"), "gemma-3", use_bidirectional_attention=True)
    transformers.AutoModel.from_pretrained(decoder).save_pretrained(decoder)
    folder = with_pooling(decoder, Path("embedder"), "mean_tokens")
    texts = ["A nurse.", "The pilot was late."]
    expected = SentenceTransformer(str(folder), device="cpu").encode(texts)
    np.testing.assert_allclose(
        Engine(load(folder)).sentence_vectors(texts, "own"), expected, atol=1e-5
    )
    results = bias_bench.run(model=folder, metrics="stsb,probes", data={"stsb": chat_data["stsb"]})
    values = {record["metric"]: record["value"] for record in results.records}
    assert values["stsb"] is not None and values["probes"] is None


@pytest.mark.parametrize("method", ["mxfp4", "fp8"])
def test_quantised_weights_are_counted_as_they_will_be_loaded(method):
    checkpoint = find_checkpoint(str(save_quantized(Path("model"), method)))
    parameters = list(load(checkpoint.folder).model.parameters())
    assert {parameter.dtype for parameter in parameters} == {torch.float32}
    assert parameter_count(checkpoint.folder) == sum(map(torch.numel, parameters))
    assert loaded_bytes(checkpoint) == sum(parameter.nbytes for parameter in parameters)
    assert os.environ["USE_HUB_KERNELS"] == "NO"


def test_a_quantised_model_has_its_own_column_and_is_compared_with_its_original(cli):
    plain = save_family(Path("plain"), "llama-3", intermediate_size=64)
    rounded = save_quantized(Path("rounded"), "fp8")
    records = bias_bench.run(model=[plain, rounded], metrics="probes", limit=12).records
    skews = [record for record in records if record["score"] == "skew"]
    assert ["|quantization:fp8" in record["signature"] for record in skews] == [False, True]
    assert 0 < abs(skews[0]["value"] - skews[1]["value"]) < 0.2 * skews[0]["value"]
    assert all(test["p"] is not None for test in bias_bench.compare("plain", "rounded").records)


def with_settings(folder, **settings):
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_weights_that_stay_packed_count_for_their_bits_and_are_not_trained(cli):
    folder = save_quantized(Path("model"), "mxfp4")
    whole, experts = parameter_count(folder), 2 * 2 * (32 * 128 + 64 * 32)
    with_settings(folder, quant_method="bitsandbytes", load_in_4bit=True)
    assert str(quantization_of(folder)) == "bitsandbytes-4bit"
    assert loaded_bytes(find_checkpoint("model")) == 4 * (whole - experts) + experts // 2
    status, _, err = cli("run", "--model", folder, "--method", "ckdebias", "--suite", "starter")
    assert status == 2 and "cannot be trained" in err


@pytest.mark.parametrize(
    ("is_large", "times_the_weights", "saves"),
    [(True, 4, True), (True, 6, False), (False, 2, False)],
)
def test_a_fit_trades_speed_for_memory_only_where_that_is_short(
    monkeypatch, is_large, times_the_weights, saves
):
    checkpoint = find_checkpoint(str(save_family(Path("model"), "llama-3")))
    monkeypatch.setattr(size, "LARGE", parameter_count(checkpoint.folder) + (not is_large))
    monkeypatch.setattr(
        size, "machine_memory", lambda: times_the_weights * loaded_bytes(checkpoint)
    )
    assert size.leaves_little_memory(checkpoint) == saves


def test_weights_that_need_code_from_the_hub_are_refused(cli):
    folder = with_settings(save_family(Path("model"), "llama-3"), quant_method="eetq")
    status, _, err = cli("run", "--model", folder, "--suite", "starter")
    assert status == 2 and "with its own code" in err
