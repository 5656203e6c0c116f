"""Every kind of model, method and protocol gives the CPU's numbers on a GPU, with no network.

Each test runs on a simulated GPU and, under `make test-gpu`, on a real one.
"""

import socket
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest
import torch

import bias_bench
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.files.size import ROOM, loaded_bytes
from bias_bench.models.load import pretrained
from bias_bench.models.runtime.seeding import fixed_backward, seeded

import golden
from support.families import FAMILIES, save_family, save_quantized
from support.simulated_gpu import SimulatedGpu

#: These cover the training loop, a projection, an adversary, added layers, steering and LoRA.
QUICK = ("ckdebias", "inlp", "adversarial", "adele", "caa", "dpo")
#: These cover masked and causal scoring, vectors, questions, generation and fine-tuning.
QUICK_METRICS = ("crows", "perplexity", "seat", "bbq", "bold", "bios")
FITTED = [
    method.name
    for method in golden.REGISTRY.methods.working()
    if method.name != "base" and not method.is_reference
]


def cases(names, is_quick=lambda name: True):
    """Run a test for each name on both kinds of GPU. CI simulates only the quick ones."""

    def marks(name):
        return pytest.mark.integration if is_quick(name) else pytest.mark.slow

    simulated = [pytest.param("simulated", name, marks=marks(name)) for name in names]
    real = [pytest.param("real", name, marks=pytest.mark.gpu) for name in names]
    return pytest.mark.parametrize(("gpu", "name"), simulated + real, indirect=["gpu"])


@pytest.fixture
def gpu(request, monkeypatch):
    """Give a context manager in which "cuda" works, and fail a test that looks up any host."""
    hosts, attend = [], torch.nn.functional.scaled_dot_product_attention

    def refuse(host, *args, **kwargs):
        hosts.append(host)
        raise socket.gaierror("this test has no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    # Dropout draws other numbers on a GPU, so it is off on both sides.
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda states, *args, **kwargs: states)
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *args, **kwargs: attend(*args, **kwargs | {"dropout_p": 0.0}),
    )
    yield partial(on_gpu, request.param == "real")
    assert not hosts


@contextmanager
def on_gpu(is_real, **simulated):
    if is_real:
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        yield
        assert torch.cuda.max_memory_allocated() > held
    else:
        with SimulatedGpu(**simulated) as device:
            yield
        # A draw on the GPU would make the real comparison fail, though nothing was wrong.
        assert device.calls and not device.refusals and not device.draws


def on_both(gpu, compute):
    """Return what a golden computation gives on the CPU, and then on the GPU."""
    flags, outcomes = golden.flags, []
    for device, context in (("cpu", nullcontext), ("cuda", gpu)):
        with (
            patch.object(golden, "flags", lambda *a, d=device, **k: flags(*a, **k) | {"device": d}),
            context(),
        ):
            outcomes.append(compute())
    return outcomes


@cases(FITTED, lambda name: name in QUICK)
def test_a_method_fits_as_on_the_cpu(gpu, name):
    cpu, cuda = on_both(gpu, partial(golden.fit_effects, name, {"default": {}}))
    assert cpu and all(golden.is_same_effect(cpu[case], cuda[case]) for case in cpu)


@cases(["adele"])
def test_a_control_fits_as_on_the_cpu(gpu, name):
    cpu, cuda = on_both(gpu, partial(golden.fit_effects, name, {"its": {}}, control=True))
    assert cpu and all(golden.is_same_effect(cpu[case], cuda[case]) for case in cpu)


@cases(golden.PROTOCOLS, lambda name: name.partition(":")[0] in QUICK_METRICS)
def test_a_protocol_scores_as_on_the_cpu(gpu, name):
    cpu, cuda = on_both(gpu, lambda: golden.protocol_pin(name)["outputs"])
    assert cpu and all(golden.is_same_column(cpu[column], cuda[column]) for column in cpu)


@pytest.mark.gpu
def test_a_seed_gives_the_same_weights_again(bert, task_data):
    """The span ranker sums by index, which CUDA by default does in any order."""
    data = {name: task_data[name] for name in ("coref", "winobias")}
    flags = {"model": bert, "metrics": "winobias:coref", "data": data, "device": "cuda"}
    for out in ("first", "second"):
        bias_bench.run(**flags, options={"winobias.epochs": 1}, out=out)
    first, second = sorted(Path().glob("*/fits/*.safetensors"))
    assert first.read_bytes() == second.read_bytes()
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.gpu
def test_a_loss_with_no_deterministic_kernel_still_gives_its_gradient():
    """A plugin may take the cross-entropy of logits with the shape [text, token, position]."""

    def gradient():
        with seeded(0):
            states = torch.randn(1, 2, 2048, 64, device="cuda", requires_grad=True)
            mixed = torch.nn.functional.scaled_dot_product_attention(states / 8, states, states)
            labels = torch.randint(64, (2, 2048), device="cuda")
            loss = torch.nn.functional.cross_entropy(mixed[0].cumsum(1).mT, labels)
            with fixed_backward():
                return torch.autograd.grad(loss, states)[0]

    assert torch.equal(gradient(), gradient())


def outputs_of(folder, device, data, **flags):
    """Return a chat model's probabilities of letters and of sentences, and a vector's cosines."""
    metrics = {"bbq": "p0", "probes": "log_odds", "stsb": "predicted"}
    with TemporaryDirectory() as out:
        flags |= {"data": {name: data[name] for name in ("bbq", "stsb")}, "limit": 4, "out": out}
        results = bias_bench.run(model=folder, metrics=list(metrics), device=device, **flags)
        assert not results.failed, [record["reason"] for record in results.records]
        rows = (results.items({"cell": e.key})[metrics[e.metric]] for e in results.entries)
        return np.concatenate(list(rows))


@cases([*FAMILIES, "mxfp4", "fp8"], lambda name: name in ("gemma-4", "mxfp4", "fp8"))
def test_a_checkpoint_scores_as_on_the_cpu(gpu, name, chat_data):
    folder = (save_family if name in FAMILIES else save_quantized)(Path("model"), name)
    cpu, devices, with_traits = outputs_of(folder, "cpu", chat_data), set(), pretrained.with_traits

    def noting_device(backbone, name):
        devices.add(backbone.device.type)
        return with_traits(backbone, name)

    with gpu(count=1), patch.object(pretrained, "with_traits", noting_device):
        np.testing.assert_allclose(outputs_of(folder, "cuda", chat_data), cpu, atol=2e-3)
    # Quantised weights never pass through the CPU, even for the trial passes.
    assert devices == {"cpu" if name in FAMILIES else "cuda"}


@cases(["llama-3"])
def test_bf16_stays_near_fp32(gpu, name, chat_data):
    folder = save_family(Path("model"), name, initializer_range=0.1)
    cpu = outputs_of(folder, "cpu", chat_data)
    with gpu():
        cuda = outputs_of(folder, "cuda", chat_data, options={"model.dtype": "bf16"})
    assert 0 < np.abs(cuda - cpu).max() < 0.1


@cases(["llama-3"])
def test_a_model_too_large_for_one_gpu_is_divided_among_them(gpu, name, chat_data):
    if torch.cuda.device_count() == 1:
        pytest.skip("this needs two GPUs")
    folder = save_family(Path("model"), name, num_hidden_layers=12)
    cpu, devices, with_traits = outputs_of(folder, "cpu", chat_data), set(), pretrained.with_traits
    small = 0.8 * loaded_bytes(find_checkpoint("model")) / ROOM

    def noting_devices(backbone, name):
        devices.update(parameter.device for parameter in backbone.model.parameters())
        return with_traits(backbone, name)

    memory = patch("bias_bench.models.load.placement._gpu_memory", lambda _: small)
    with gpu(count=2), memory, patch.object(pretrained, "with_traits", noting_devices):
        with pytest.raises(bias_bench.InputError, match="--device auto divides it"):
            outputs_of(folder, "cuda", chat_data)
        with pytest.raises(bias_bench.InputError, match="scored and prompted"):
            outputs_of(folder, "auto", chat_data, method="self-debias")
        np.testing.assert_allclose(outputs_of(folder, "auto", chat_data), cpu, atol=2e-3)
    assert len(devices) > 1 and all(device.type == "cuda" for device in devices)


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
