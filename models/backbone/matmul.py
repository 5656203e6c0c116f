"""Give a model's linear layers the quickest matmul that this CPU has."""

import platform
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from bias_bench.models.backbone.layers import matrix_of
from bias_bench.models.backbone.tuner_layers import base_layers, tuner_layers
from bias_bench.models.runtime.patching import wrap_forward

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
#: torch's default, MKL, leaves AVX-512 unused on AMD's processors, and then takes twice as long.
#: With AVX2 alone it is the quicker, by a fifth and in a backward pass by half, but for few rows.
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
FEW_ROWS = 48


def fast_matmul(model: nn.Module) -> AbstractContextManager[object]:
    """Use `quick_linear` in a model's linear layers, within a block."""
    return wrap_forward(plain_linears(model), quick_linear)


def quick_linear(module: Any, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """Apply a linear layer with oneDNN where that is quicker, or else with its own `forward`."""
    if not (HAS_ONEDNN and states.is_cpu and states.dtype == torch.float32):
        return forward(states)
    has_few_rows = states.shape[:-1].numel() <= FEW_ROWS and not torch.is_grad_enabled()
    if torch.is_autocast_enabled("cpu") or not (HAS_AVX512 or has_few_rows):
        return forward(states)
    if not torch.is_grad_enabled():
        # On the few rows of a step of generation, oneDNN is slow on GPT-2's transposed weights.
        is_slow = type(module) is Conv1D or (states.shape[1:-1] == (1,) and _is_intel())
        return forward(states) if is_slow else _matmul(states, module.weight, module.bias)
    if any(parameter.requires_grad for parameter in module.parameters()):
        return forward(states)
    output: Tensor = _FrozenLinear.apply(states, matrix_of(module), module.bias)  # type: ignore[no-untyped-call]
    return output


class _FrozenLinear(torch.autograd.Function):
    """A linear layer that is not trained, and so passes a gradient only to its input."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return _matmul(states, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _matmul(gradients[0], context.weight.T, None), None, None


def _matmul(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
    return output


def plain_linears(model: nn.Module) -> list[nn.Module]:
    """Return the model's own linear layers, and not those of a PEFT adapter."""
    with base_layers(model):
        return [module for module in model.modules() if type(module) in (nn.Linear, Conv1D)]


def linears(model: nn.Module) -> list[nn.Module]:
    """Return the model's own linear layers, and the PEFT layers that hold some of them."""
    return [*tuner_layers(model).values(), *plain_linears(model)]


@cache
def _is_intel() -> bool:
    """Tell whether the CPU is Intel's, where MKL is quicker for a generation step's few rows."""
    listing = Path("/proc/cpuinfo")
    return "GenuineIntel" in (listing.read_text() if listing.is_file() else platform.processor())
