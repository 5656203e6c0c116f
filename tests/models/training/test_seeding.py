"""Which kernels a training may use on a GPU. `make test-gpu` checks that its weights repeat."""

import pytest
import torch

from bias_bench.models.runtime.seeding import seeded
from bias_bench.models.training.loop import train
from bias_bench.models.training.options import TrainingOptions

from support import load


@pytest.mark.skipif(torch.__version__ < "2.11", reason="cuBLAS would refuse")
def test_determinism_is_required_of_the_backward_pass_alone(bert, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
    backbone, levels = load(bert), []

    def loss():
        levels.append(torch.get_deterministic_debug_mode())
        total = backbone.model.get_input_embeddings().weight.sum()
        total.register_hook(lambda _: levels.append(torch.get_deterministic_debug_mode()))
        yield total

    with seeded(0), torch.enable_grad():
        train(backbone, loss, 1, TrainingOptions(freeze_embeddings=False), "")
    assert levels == [1, 2] and not torch.are_deterministic_algorithms_enabled()
