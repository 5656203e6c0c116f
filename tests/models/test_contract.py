"""What every method in the registry promises."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from bias_bench.code_hash import code_hash
from bias_bench.models.engine import Engine
from bias_bench.models.training_options import TuningOptions

from baseline_support import FITTED, METHODS, TEXT, fit, make_method, outputs

RELEASED_CODE = {
    "adele": "b0e35209d633",
    "adept": "1159aab383ae",
    "adversarial": "8436f98720fa",
    "auto-debias": "4da15e48345c",
    "cda": "a6c039a3ed45",
    "ckdebias": "fbaa8a9ab44a",
    "ckdebias-keep": "a5cea98afbb1",
    "context-debias": "3a928c810eca",
    "control": "611429d94bbd",
    "dropout": "397b636819ed",
    "fairfil": "f1469bdc4e9c",
    "inlp": "5d8644be5aa3",
    "leace": "7f9f6c08217f",
    "mabel": "ed7e749cca7d",
    "self-debias": "7b16de0a8188",
    "sent-debias": "4a20e82502d0",
}
RELOAD = """
import sys
from safetensors.torch import save_file
from bias_bench.models.fitting import apply_saved
from baseline_support import load, outputs
model, *paths = sys.argv[1:]
for path in paths:
    save_file(outputs(apply_saved(load(model), path)), path + ".outputs")
"""


@pytest.fixture(scope="module")
def data(baseline_data, bundle_file, bios_file):
    return baseline_data | {"bundles": bundle_file, "bios": bios_file}


@pytest.fixture(scope="module")
def fits(bert, data, tmp_path_factory):
    """For each method, the live model that it fitted and the file that it saved."""
    paths = {name: tmp_path_factory.mktemp("fit") / "fit.safetensors" for name in FITTED}
    return {name: (fit(make_method(name), bert, data, x)[0], x) for name, x in paths.items()}


@pytest.fixture(scope="module")
def reloaded(fits, bert):
    command = [sys.executable, "-c", RELOAD, bert, *(path for _, path in fits.values())]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
    return {name: load_file(f"{path}.outputs") for name, (_, path) in fits.items()}


@pytest.mark.parametrize("name", METHODS.names())
def test_declares_itself(name):
    cls = METHODS.get(name)
    assert cls.__doc__ and cls.citation
    for budget in ("quick", "paper"):
        for bias_type in cls.bias_types or ("gender", "race", "religion"):
            assert isinstance(cls.Options(**cls.defaults(budget, bias_type)).to_dict(), dict)


def test_listing_the_methods_loads_no_torch():
    code = "import sys, bias_bench; bias_bench.catalogue('methods'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("name", FITTED)
def test_reloads_in_a_new_process_and_changes_all_that_it_offers(name, fits, reloaded, backbone):
    live, base = outputs(fits[name][0]), outputs(backbone)
    for output, found in reloaded[name].items():
        assert torch.allclose(found, live[output], atol=1e-5)
        is_changed = not torch.allclose(found, base[output], atol=1e-3)
        assert is_changed == (output in METHODS.get(name).offers)


@pytest.mark.parametrize("name", FITTED)
def test_the_seed_decides_the_fit_if_the_method_says_so(name, fits, bert, data, tmp_path):
    first = fits[name][1].read_bytes()
    for seed in (0, 1):
        fit(make_method(name), bert, data, path := tmp_path / str(seed), seed)
        assert (path.read_bytes() != first) == (seed == 1 and METHODS.get(name).random)


@pytest.mark.parametrize("name", [x for x in FITTED if "encoder" in METHODS.get(x).offers])
def test_stays_in_force_under_a_classification_head(name, fits, backbone):
    tuned, options = fits[name][0], TuningOptions(frozen=1, lr=1e-9, epochs=1)
    classifier = Engine(tuned).fine_tune([TEXT, "He left."], ["a", "b"], options)
    seen = []
    classifier.head.register_forward_pre_hook(lambda _, args: seen.append(args[0][0]))
    classifier.predict([TEXT])
    own, base = (outputs(one)["vectors"][0] for one in (tuned, backbone))
    assert torch.allclose(seen[0], own, atol=1e-4) and not torch.allclose(own, base, atol=1e-3)


@pytest.mark.parametrize("name", [x for x in FITTED if x not in ("fairfil", "self-debias")])
def test_stays_in_force_in_a_copy_of_the_encoder(name, fits):
    tuned = fits[name][0]
    found = Engine(tuned).encoder()(torch.tensor([tuned.tokens.encode(TEXT)]))
    mean, pooled = outputs(tuned)["vectors"][:2]
    assert torch.allclose(found.last_hidden_state[0].mean(0), mean, atol=1e-5)
    assert torch.allclose(found.pooler_output[0], pooled, atol=1e-5)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the hashes are Python 3.11's")
@pytest.mark.parametrize("name", FITTED)
def test_stored_fits_go_stale_only_on_purpose(name):
    found = code_hash(METHODS.get(name))
    assert found[:12] == RELEASED_CODE.get(name), f"now {found}: see docs/contributing.md"
