"""The choice of bf16 for training, which changes a fit only by rounding and never its key."""

import numpy as np
import pytest
import torch

import bias_bench
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.training import precision

import golden

TRAINED = [
    method.name
    for method in golden.REGISTRY.methods.working()
    if "mixed_precision" in method.Options.model_fields
]


@pytest.fixture
def lower(monkeypatch):
    """Give a function after which even a tiny model is worth bf16, on any processor."""

    def patch():
        monkeypatch.setattr(precision, "LEAST_PARAMETERS", 0)
        monkeypatch.setattr(precision, "multiplies_bf16", lambda device: True)

    return patch


@pytest.mark.parametrize(
    ("asked", "is_native", "width", "dtype", "chosen"),
    [
        ("auto", True, 3000, torch.float32, "bf16"),
        ("auto", False, 3000, torch.float32, "no"),
        ("auto", True, 30, torch.float32, "no"),
        ("auto", True, 3000, torch.bfloat16, "no"),
        ("no", True, 3000, torch.float32, "no"),
        ("bf16", False, 30, torch.float32, "bf16"),
    ],
)
def test_auto_follows_the_processor(monkeypatch, asked, is_native, width, dtype, chosen):
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: is_native)
    assert precision.chosen_precision(asked, torch.nn.Linear(width, width, dtype=dtype)) == chosen


@pytest.mark.parametrize(("capability", "is_native"), [((7, 5), False), ((8, 0), True)])
def test_a_gpu_has_bf16_from_ampere_on(monkeypatch, capability, is_native):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert precision.multiplies_bf16(torch.device("cuda")) == is_native
    assert not precision.multiplies_bf16(torch.device("mps"))


def test_the_precision_is_recorded_and_is_no_part_of_a_key(bert, bundle_file, lower, monkeypatch):
    dtypes, linear = [], torch.nn.Linear.forward

    def noting(layer, states):
        dtypes.append((output := linear(layer, states)).dtype)
        return output

    def run(out, **flags):
        dtypes.clear()
        flags |= {"data": {"bundles": bundle_file}, "options": {"ckdebias.steps": 3}, "limit": 4}
        record = bias_bench.run("ckdebias", model=bert, metrics="probes", out=out, **flags).records[
            -1
        ]
        return Store(out).fit(record["fit"])

    monkeypatch.setattr(torch.nn.Linear, "forward", noting)
    plain = run("plain")
    lower()
    auto = run("auto")
    assert torch.bfloat16 in dtypes and dtypes[-1] == torch.float32
    exact = run("auto", mixed_precision="no")
    assert torch.bfloat16 not in dtypes and plain.key == auto.key != exact.key
    recorded = [fit.provenance.mixed_precision for fit in (plain, auto, exact)]
    assert recorded == [None, "bf16", None]
    assert exact.report.details["losses"] == plain.report.details["losses"]


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.integration
def test_a_fit_in_bf16_has_the_effect_of_one_in_fp32(name, lower):
    (exact, *_) = golden.fit_effects(name, {"default": {}}).values()
    lower()
    (rounded, *_) = golden.fit_effects(name, {"default": {}}).values()
    # CK-Debias also chooses its examples in bf16, and a random model is full of near ties.
    least = 0.6 if name.startswith("ckdebias") else 0.8
    assert exact != rounded and np.corrcoef(exact, rounded)[0, 1] > least
