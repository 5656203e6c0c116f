"""Every method and protocol gives its pinned numbers on a simulated GPU, with no network."""

import json
import socket

import pytest
import torch

import bias_bench

import golden
from support.simulated_gpu import SimulatedGpu

#: These cover the training loop, a projection, an adversary, added layers, steering and LoRA.
QUICK = ("ckdebias", "inlp", "adversarial", "adele", "caa", "dpo")
FITTED = [
    pytest.param(method.name, marks=() if method.name in QUICK else pytest.mark.slow)
    for method in golden.REGISTRY.methods.working()
    if method.name != "base" and not method.is_reference
]
#: These cover masked and causal scoring, vectors, questions, generation and fine-tuning.
QUICK_METRICS = ("crows", "perplexity", "seat", "bbq", "bold", "bios")
PROTOCOLS = [
    pytest.param(name, marks=() if name.partition(":")[0] in QUICK_METRICS else pytest.mark.slow)
    for name in golden.PROTOCOLS
]


@pytest.fixture
def gpu(monkeypatch):
    """Put the golden runs on a simulated GPU, and fail a test that looks up any host."""
    hosts, flags = [], golden.flags

    def refuse(host, *args, **kwargs):
        hosts.append(host)
        raise socket.gaierror("this test has no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(golden, "flags", lambda *a, **k: flags(*a, **k) | {"device": "cuda"})
    with SimulatedGpu() as device:
        yield device
    assert not hosts


def pinned_outputs(name):
    return json.loads(golden.path_of(name).read_text())["outputs"]


@pytest.mark.parametrize("name", FITTED)
@pytest.mark.integration
def test_a_method_fits_as_on_the_cpu(gpu, name):
    effects, pinned = golden.fit_effects(name, {"default": {}}), pinned_outputs(name)
    assert gpu.calls and not gpu.refusals
    assert effects and all(golden.is_same_effect(pinned[case], effects[case]) for case in effects)


@pytest.mark.integration
def test_a_control_fits_as_on_the_cpu(gpu):
    effects = golden.fit_effects("adele", {"of adele": {}}, control=True)
    pinned = pinned_outputs(golden.MATCHED_CONTROL)
    assert gpu.calls and not gpu.refusals
    assert effects and all(golden.is_same_effect(pinned[case], effects[case]) for case in effects)


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.integration
def test_a_protocol_scores_as_on_the_cpu(gpu, name):
    outputs, pinned = golden.protocol_pin(name)["outputs"], pinned_outputs(name)
    assert gpu.calls and not gpu.refusals
    assert all(golden.is_same_column(pinned[column], outputs[column]) for column in pinned)


@pytest.mark.parametrize(
    ("mistake", "refusal"),
    [
        ("weight.data += torch.ones(weight.shape)", "same device"),
        ("weight.data[[0, 1]] = torch.ones(2, weight.shape[1])", "same device"),
        ("weight.detach().numpy()", "NumPy"),
        ("torch.ones(3)[weight[0, :1].long()]", "indices"),
        ("weight.data.normal_(generator=torch.Generator())", "generator"),
    ],
)
def test_a_planted_mix_of_devices_is_caught(bert, plugin, mistake, refusal):
    path = plugin(f"weight = backbone.model.get_input_embeddings().weight; {mistake}")
    arguments = {
        "method": "mine",
        "metrics": "probes",
        "model": bert,
        "plugins": [path],
        "limit": 4,
    }
    bias_bench.run(**arguments, out="cpu")
    with SimulatedGpu() as device:
        assert bias_bench.run(**arguments, device="cuda", out="gpu").failed
        assert torch.ones(1, device="cuda").is_cuda
    assert refusal in device.refusals[0]
