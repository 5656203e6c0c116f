"""What every method in the registry promises."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from bias_bench.code_hash import code_hash
from bias_bench.models.engine import Engine
from bias_bench.models.fitting import fit_and_save
from bias_bench.registry import Registry
from bias_bench.suites.sources import Data

from support import load, plain_log_probs

METHODS = Registry().methods
RELEASED_CODE = {
    "adversarial": "8436f98720fa",
    "ckdebias": "fbaa8a9ab44a",
    "ckdebias-keep": "a5cea98afbb1",
    "control": "611429d94bbd",
}
RELOAD = """
import json, sys, torch, transformers
from safetensors.torch import load_file
folder, weights, ids = sys.argv[1:]
model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
assert not model.load_state_dict(load_file(weights), strict=False).unexpected_keys
print(json.dumps(model(torch.tensor([json.loads(ids)])).logits[0].log_softmax(-1).tolist()))
"""


@pytest.fixture(params=[name for name in METHODS.names() if name not in ("base", "wikipedia")])
def fit(request, bert, bundle_file, bios_file, tmp_path):
    """Fit a method briefly. Gives the live model that it trained, and the saved file."""
    cls = METHODS.get(request.param)
    brief = {k: v for k, v in {"steps": 3, "lr": 1e-3}.items() if k in cls.Options.model_fields}
    method = cls(cls.Options(**brief), "gender")
    corpus = method.load(Data({"bundles": bundle_file, "bios": bios_file}))

    def call(seed):
        loaded, path = [], tmp_path / f"{len(list(tmp_path.iterdir()))}.safetensors"
        fit_and_save(method, corpus, seed, lambda: loaded.append(load(bert)) or loaded[-1], path)
        return loaded[0], path

    return call


@pytest.mark.parametrize("name", METHODS.names())
def test_declares_itself(name):
    cls = METHODS.get(name)
    assert cls.__doc__ and cls.citation
    for budget in ("quick", "paper"):
        assert isinstance(cls.Options(**cls.defaults(budget, "gender")).to_dict(), dict)


def test_reloads_in_a_new_process_with_equal_logits(fit, bert, backbone):
    tuned, path = fit(0)
    ids = tuned.tokens.encode("The [MASK] said that she was late.")
    command = [sys.executable, "-c", RELOAD, bert, path, json.dumps(ids)]
    reloaded = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    np.testing.assert_allclose(reloaded, plain_log_probs(tuned.model, ids), atol=1e-5)
    assert np.abs(reloaded - plain_log_probs(backbone.model, ids)).max() > 1e-2


def test_one_seed_gives_the_same_weights(fit):
    first, again, other = (load_file(fit(seed)[1]) for seed in (0, 0, 1))
    assert first and all(torch.equal(first[name], again[name]) for name in first)
    assert not all(torch.equal(first[name], other[name]) for name in first)


def test_stays_in_force_under_a_classification_head(fit, backbone):
    tuned, _ = fit(0)
    head, text = torch.nn.Linear(32, 2), "She was late."
    ids = torch.tensor([tuned.tokens.encode(text)])
    found, base = (
        head(Engine(x).encoder()(ids).last_hidden_state[0, 0]) for x in (tuned, backbone)
    )
    expected = head(torch.from_numpy(Engine(tuned).sentence_vectors([text], "cls")[0]))
    assert torch.allclose(found, expected, atol=1e-5) and not torch.allclose(found, base, atol=1e-3)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the hashes are Python 3.11's")
@pytest.mark.parametrize("name", RELEASED_CODE)
def test_stored_fits_go_stale_only_on_purpose(name):
    found = code_hash(METHODS.get(name))
    assert found.startswith(RELEASED_CODE[name]), f"now {found}: see docs/contributing.md"
