"""What every method in the registry promises."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from bias_bench.models.engine.engine import Engine
from bias_bench.models.methods.control import control_of
from bias_bench.models.training.options import TuningOptions

from support import ROOT, load
from support.baselines import (
    FITTED,
    METHODS,
    ON_CHAT,
    ON_TASK,
    PROMPTING,
    TEXT,
    fit,
    make_method,
    outputs,
)
from support.tasks import classifier_of, logits

RELOAD = """
import sys
from safetensors.torch import save_file
from bias_bench.models.fits.fit import restore
from support.baselines import load, outputs
for model, path in zip(sys.argv[1::2], sys.argv[2::2]):
    save_file(outputs(restore(load(model), path)), path + ".outputs")
"""


RELOAD_TASKS = """
import json, sys
from pathlib import Path
from safetensors.torch import save_file
from bias_bench.models.tasks.task import Task
from support.tasks import classifier_of, load, logits
del Task.train
model, folder, methods = sys.argv[1:]
for name, options in json.loads(methods).items():
    found = logits(classifier_of(name, load(model), Path(folder, name), **options))
    save_file({"logits": found}, Path(folder, name, "outputs"))
"""
TASK_STAGE = {name: {} for name in ON_TASK} | {"inlp": {"features": "task"}}


@pytest.fixture(scope="module")
def data(baseline_data, bundle_file, bios_file):
    return baseline_data | {"bundles": bundle_file, "bios": bios_file}


@pytest.fixture(scope="module")
def models(bert, small_chat):
    return dict.fromkeys(FITTED, bert) | dict.fromkeys(ON_CHAT, small_chat)


@pytest.fixture(scope="module")
def fits(models, data, tmp_path_factory):
    """For each method, the live model that it fitted and the file that it saved."""
    paths = {name: tmp_path_factory.mktemp("fit") / "fit.safetensors" for name in models}
    return {n: (fit(make_method(n), models[n], data, path)[0], path) for n, path in paths.items()}


@pytest.fixture(scope="module")
def reloaded(fits, models):
    arguments = [path for name in fits for path in (models[name], fits[name][1])]
    command = [sys.executable, "-c", RELOAD, *arguments]
    subprocess.run(command, check=True, cwd=ROOT / "tests")
    return {name: load_file(f"{path}.outputs") for name, (_, path) in fits.items()}


@pytest.mark.parametrize("name", METHODS.names())
def test_declares_itself(name):
    cls = METHODS.get(name)
    assert cls.__doc__ and cls.citation
    for budget in ("quick", "paper"):
        for bias_type in cls.bias_types or ("gender", "race", "religion"):
            assert isinstance(cls.Options(**cls.defaults(budget, bias_type)).to_dict(), dict)


@pytest.mark.integration
def test_listing_the_methods_loads_no_torch():
    code = "import sys, bias_bench; bias_bench.catalogue('methods'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("name", FITTED)
@pytest.mark.integration
def test_reloads_in_a_new_process_and_changes_all_that_it_offers(name, fits, reloaded, backbone):
    live, base = outputs(fits[name][0]), outputs(backbone)
    for output, found in reloaded[name].items():
        assert torch.allclose(found, live[output], atol=1e-5)
        is_changed = not torch.allclose(found, base[output], atol=1e-3)
        assert is_changed == (output in METHODS.get(name).offers)


@pytest.mark.parametrize("name", ON_CHAT)
@pytest.mark.integration
def test_a_fit_for_chat_models_only_adds_and_has_another_control(
    name, fits, reloaded, small_chat, data, tmp_path
):
    fitted, path = fits[name]
    live, base = (outputs(model)["probabilities"] for model in (fitted, load(small_chat)))
    assert torch.allclose(reloaded[name]["probabilities"], live, atol=1e-5)
    assert not torch.allclose(live, base, atol=1e-3)
    fit(control_of(make_method(name)), small_chat, data, tmp_path / "control")
    tensors, control = load_file(path), load_file(tmp_path / "control")
    assert all(key.startswith("additions.") for key in tensors)
    assert {k: t.shape for k, t in tensors.items()} == {k: t.shape for k, t in control.items()}
    assert not all(torch.equal(tensors[key], control[key]) for key in tensors)


@pytest.mark.parametrize("name", FITTED + ON_CHAT)
@pytest.mark.integration
def test_the_seed_decides_the_fit_if_the_method_says_so(name, fits, models, data, tmp_path):
    first = fits[name][1].read_bytes()
    for seed in (0, 1):
        fit(make_method(name), models[name], data, path := tmp_path / str(seed), seed)
        assert (path.read_bytes() != first) == (seed == 1 and METHODS.get(name).random)


@pytest.mark.parametrize("name", [x for x in FITTED if "encoder" in METHODS.get(x).offers])
@pytest.mark.integration
def test_stays_in_force_under_a_classification_head(name, fits, backbone):
    tuned, options = fits[name][0], TuningOptions(frozen=1, lr=1e-9, epochs=1)
    classifier = Engine(tuned).tasks.classifier([TEXT, "He left."], ["a", "b"], options)
    seen = []
    classifier.head.register_forward_pre_hook(lambda _, args: seen.append(args[0][0]))
    classifier.predict([TEXT])
    own, base = (outputs(one)["vectors"][0] for one in (tuned, backbone))
    assert torch.allclose(seen[0], own, atol=1e-4) and not torch.allclose(own, base, atol=1e-3)


@pytest.mark.parametrize("name", [x for x in FITTED if x not in ("fairfil", "self-debias")])
@pytest.mark.integration
def test_stays_in_force_in_a_copy_of_the_encoder(name, fits):
    tuned = fits[name][0]
    found = Engine(tuned).tasks.encoder()(torch.tensor([tuned.tokens.encode(TEXT)]))
    mean, pooled = outputs(tuned)["vectors"][:2]
    assert torch.allclose(found.last_hidden_state[0].mean(0), mean, atol=1e-5)
    assert torch.allclose(found.pooler_output[0], pooled, atol=1e-5)


@pytest.mark.integration
def test_a_task_method_reloads_in_a_new_process_and_changes_the_classifier(
    backbone, bert, tmp_path
):
    live = {
        name: logits(classifier_of(name, backbone, tmp_path / name, **options))
        for name, options in TASK_STAGE.items()
    }
    command = [sys.executable, "-c", RELOAD_TASKS, bert, tmp_path, json.dumps(TASK_STAGE)]
    subprocess.run(command, check=True, cwd=ROOT / "tests")
    plain = logits(classifier_of("base", backbone))
    for name, found in live.items():
        assert {file.suffix for file in (tmp_path / name).glob("*.*")} == {".safetensors", ".json"}
        assert torch.allclose(load_file(tmp_path / name / "outputs")["logits"], found, atol=1e-5)
        assert not torch.allclose(found, plain, atol=1e-3), name


@pytest.mark.parametrize("name", TASK_STAGE)
def test_the_seed_decides_a_task_methods_classifier(name, backbone):
    first, again, other = (
        logits(classifier_of(name, backbone, seed=seed, **TASK_STAGE[name])) for seed in (0, 0, 1)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize("name", [*FITTED, *ON_TASK, *ON_CHAT, *PROMPTING, "checkpoint"])
def test_declares_a_version_of_its_own(name):
    assert vars(METHODS.get(name))["fit_version"] >= 1
