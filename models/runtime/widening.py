"""Multiply bf16 weights in fp32, on a CPU that has no instructions for bf16.

Such instructions add up in fp32 too, so the results agree, and this is several times faster than
torch's fallback. Only a slice of one matrix is in fp32 at a time.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from bias_bench.models.runtime.patching import wrap_forward

#: With fewer rows, as in a step of generation, converting the weights costs more than it saves.
LEAST_ROWS = 12
SLICE = 2048


def cpu_has_bf16() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())


def widen_matmul(model: nn.Module) -> None:
    """Give each bf16 linear layer of a model the faster matmul, unless the CPU has its own."""
    if not cpu_has_bf16():
        linears = (module for module in model.modules() if type(module) is nn.Linear)
        wrap_forward((layer for layer in linears if layer.weight.dtype == torch.bfloat16), _widened)


def _widened(layer: nn.Linear, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    if not states.is_cpu or states.numel() < LEAST_ROWS * layer.in_features:
        return forward(states)
    wide = states.float()
    output = torch.cat([linear(wide, part.float()) for part in layer.weight.split(SLICE)], -1)
    return (output if layer.bias is None else output + layer.bias).to(states.dtype)
