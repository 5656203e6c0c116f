"""Serve a small chat model with llama.cpp and with Ollama, which `make test-server` installs."""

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
#: ChatML in Ollama's own language of templates. A last turn of the assistant's stays open.
OLLAMA_TEMPLATE = (
    "{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
    "<|im_start|>{{ .Role }}\n{{ .Content }}{{ if not $last }}<|im_end|>\n"
    '{{ else if ne .Role "assistant" }}<|im_end|>\n<|im_start|>assistant\n{{ end }}{{ end }}'
)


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


@contextmanager
def llama_cpp(path, port, folder):
    program = os.environ.get("LLAMA_SERVER") or require_program("llama-server")
    # The cache of keys and values is in fp32 too, so that only the code differs.
    flags = f"--host 127.0.0.1 --port {port} -c 1024 -ctk f32 -ctv f32 --alias small".split()
    with running([program, "-m", path, *flags], f"http://127.0.0.1:{port}/health", folder):
        yield


@contextmanager
def ollama(path, port, folder):
    program = os.environ.get("OLLAMA") or require_program("ollama")
    settings = {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    environment = os.environ | settings | {"OLLAMA_MODELS": str(folder / "models")}
    # No request can switch off its default penalty, under which the replies would differ.
    lines = f"FROM {path}", "PARAMETER repeat_penalty 1", f'TEMPLATE """{OLLAMA_TEMPLATE}"""'
    (folder / "Modelfile").write_text("\n".join(lines))
    with running([program, "serve"], f"http://127.0.0.1:{port}", folder, environment):
        create = [program, "create", "small", "--file", folder / "Modelfile"]
        subprocess.run(create, env=environment, check=True, capture_output=True)
        yield


@contextmanager
def running(command, health, folder, environment=None):
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
    try:
        while server.poll() is None and not is_ready(health):
            time.sleep(0.2)
        assert server.poll() is None, (folder / "server.log").read_text()
        yield
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(params=[llama_cpp, ollama], ids=lambda start: start.__name__)
def real_server(request, small_chat_model, tmp_path):
    """Give a context manager that serves the model, with any change to it, and yields its URL."""

    @contextmanager
    def serving(*change):
        path = write_gguf(small_chat_model, tmp_path / "model.gguf", *change)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with request.param(path, port, tmp_path):
            yield f"http://127.0.0.1:{port}/v1"

    serving.name = request.param.__name__
    return serving


def is_ready(url):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=5).ok
    return False
