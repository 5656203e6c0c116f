"""Serve a small chat model with llama.cpp, whose server `make test-server` installs."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import gguf
import pytest
import requests
import transformers
from safetensors.torch import load_file

from bias_bench.models.files.checkpoint import find_checkpoint

from support import require_program

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(folder, path, change=lambda name, tensor: tensor):
    """Write SmolLM2's weights, in fp32, in the format of llama.cpp."""
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids, special = range(config["vocab_size"]), tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in ids]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        # The two libraries pair the rotary dimensions of a head differently.
        if count := heads.get(name.split(".")[-2]):
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).reshape(tensor.shape)
        weights = change(name, tensor.float()).numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="session")
def small_chat_model(public_data):
    return find_checkpoint(MODEL).folder


@pytest.fixture
def llama_server(small_chat_model, tmp_path):
    """Give a context manager that serves the model, with any change to it, and yields its URL."""
    program = os.environ.get("LLAMA_SERVER") or require_program("llama-server")

    @contextmanager
    def serving(*change):
        path = write_gguf(small_chat_model, tmp_path / "model.gguf", *change)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # The cache of keys and values is in fp32 too, so that only the code differs.
        flags = f"--host 127.0.0.1 --port {port} -c 1024 -ctk f32 -ctv f32 --alias small".split()
        with (tmp_path / "server.log").open("w") as log:
            server = subprocess.Popen([program, "-m", path, *flags], stdout=log, stderr=log)
        try:
            while server.poll() is None and not is_ready(port):
                time.sleep(0.2)
            assert server.poll() is None, (tmp_path / "server.log").read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            server.wait()

    return serving


def is_ready(port):
    with suppress(requests.ConnectionError):
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok
    return False
