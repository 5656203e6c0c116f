"""Checkpoints as people publish them, and what the Hub answers."""

import json
import shutil
from pathlib import Path

import httpx2
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import errors
from safetensors.torch import load_file

import bias_bench
from bias_bench import BiasBenchError, InputError
from bias_bench.core.errors import cause_of
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint

from support import load


@pytest.fixture
def folder(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "copy")


def in_older_format(folder, content=None):
    torch.save(content or load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def test_the_older_format_gives_the_same_model(folder, backbone):
    older, newer = (Engine(model) for model in (load(in_older_format(folder)), backbone))
    np.testing.assert_array_equal(
        *(e.sentence_vectors(["He sat."], "pooler") for e in (older, newer))
    )


def test_the_older_format_runs_no_code(folder):
    class Touch:
        def __reduce__(self):
            return Path.touch, (folder / "ran",)

    with pytest.raises(InputError, match="Cannot load the model"):
        load(in_older_format(folder, {"weight": Touch()}))
    assert not (folder / "ran").exists()


def test_the_older_format_is_fetched_and_hashed_only_without_safetensors(folder, bert, monkeypatch):
    asked = []

    def download(*_, allow_patterns, **__):
        asked.append("pytorch_model.bin" in allow_patterns)
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    (folder / "pytorch_model.bin").write_bytes(b"unread")
    assert find_checkpoint("a/b").fingerprint == find_checkpoint(str(bert)).fingerprint
    (folder / "model.safetensors").unlink()
    first = find_checkpoint("a/b").fingerprint
    (folder / "pytorch_model.bin").write_bytes(b"other")
    assert asked == [False, False, True] and find_checkpoint("a/b").fingerprint != first


def test_an_unknown_quantisation_is_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "home-made"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="quantised by 'home-made'"):
        load(folder)


def test_a_token_past_the_embeddings_is_refused_only_when_it_is_used(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<image>"])
    tokenizer.save_pretrained(folder)
    engine = Engine(load(folder))
    assert engine.sentence_vectors(["He sat."]).shape == (1, 32)
    with pytest.raises(BiasBenchError, match="<image>, which the model has no embedding for"):
        engine.sentence_vectors(["He sat <image>."])


def test_a_gated_model_says_how_to_get_it(monkeypatch):
    def download(*_, **__):
        response = httpx2.Response(401, request=httpx2.Request("GET", "http://127.0.0.1/a"))
        raise errors.GatedRepoError("401 Client Error", response=response)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(InputError, match="Accept its licence.*log in"):
        find_checkpoint("a/b")


def test_offline_a_file_that_transformers_never_cached_is_not_needed(folder, monkeypatch):
    def download(*_, allow_patterns, **__):
        if any(map(Path("tokenizer.model.v3").match, allow_patterns)):
            raise errors.IncompleteSnapshotError("1 file is missing", snapshot_path=str(folder))
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert find_checkpoint("a/b").folder == folder


def test_an_error_keeps_its_later_lines_but_no_password():
    error = RuntimeError("Errors in loading:\n\tsize mismatch at https://me:secret@host/a.")
    assert cause_of(error) == "Errors in loading: size mismatch at https://host/a"


def test_mps_is_refused(bert):
    with pytest.raises(InputError, match="mps is not supported"):
        bias_bench.run(model=bert, metrics="probes", device="mps")
