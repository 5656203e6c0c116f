"""The choice of bf16 for training, which changes a fit only by rounding and never its key."""

import numpy as np
import pytest
import torch
from transformers.activations import NewGELUActivation

import bias_bench
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.runtime.autocast import autocast
from bias_bench.models.training import precision

import golden
from support.baselines import fit, make_method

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


def test_ckdebias_divides_its_bundles_alike_in_any_precision(bert, bundle_file, tmp_path):
    data = {"bundles": bundle_file}
    exact, rounded = (
        fit(make_method("ckdebias", steps=1, mixed_precision=asked), bert, data, tmp_path / asked)[
            1
        ]
        for asked in ("no", "bf16")
    )
    for one, other in zip(exact.items, rounded.items, strict=True):
        assert one["set"] == other["set"]
        assert one["similarities"] == pytest.approx(other["similarities"], rel=1e-5)
    assert {item["set"] for item in exact.items} == {"aligned", "biased", "unused"}
    assert exact.details["losses"] != rounded.details["losses"]


def test_a_cpus_attention_stays_in_fp32():
    query, key, value = torch.randn(3, 2, 4, 9, 16).bfloat16()
    weights = (query.double() @ key.double().mT / 4).softmax(-1)
    with autocast("cpu", torch.bfloat16):
        found = torch.nn.functional.scaled_dot_product_attention(query, key, value=value)
        assert (query.float() @ key.float().mT).dtype == torch.bfloat16
    assert (found == (weights @ value.double()).bfloat16()).float().mean() > 0.99


def test_converting_frozen_layers_once_changes_no_result():
    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(3)))
    model[1].requires_grad_(False)
    states = torch.randn(5, 8)

    def results():
        with autocast("cpu", torch.bfloat16):
            rounded = model(states)
        return model(states), rounded, *torch.autograd.grad(rounded.sum(), model[0].weight)

    with precision.frozen_in_bf16(model):
        model[2].weight.data += 1
        found = results()
    assert all(map(torch.equal, found, results()))


def test_the_gelu_of_one_operation_is_the_models_own():
    activation, states = NewGELUActivation(), torch.linspace(-6, 6, 101, requires_grad=True)
    with precision.fewer_passes(activation):
        found = activation(states)
    assert found.grad_fn.name() == "GeluBackward0"
    torch.testing.assert_close(found, activation(states))


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.integration
def test_a_fit_in_bf16_has_the_effect_of_one_in_fp32(name, lower):
    (exact, *_) = golden.fit_effects(name, {"default": {}}).values()
    lower()
    (rounded, *_) = golden.fit_effects(name, {"default": {}}).values()
    assert exact != rounded and np.corrcoef(exact, rounded)[0, 1] > 0.8
