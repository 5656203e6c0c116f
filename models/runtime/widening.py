"""Multiply bf16 weights in fp32, on a CPU that has no instructions for bf16.

Such instructions add up in fp32 too, so the results agree, and this is several times faster than
torch's fallback. Only a slice of one matrix is in fp32 at a time.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

#: With fewer rows, as in a step of generation, converting the weights costs more than it saves.
LEAST_ROWS = 12
SLICE = 2048


class WidenedLinear(nn.Linear):
    """A linear layer that keeps its weights in bf16, and multiplies them in fp32."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or input.numel() < LEAST_ROWS * self.in_features:
            return super().forward(input)
        wide = input.float()
        output = torch.cat([linear(wide, part.float()) for part in self.weight.split(SLICE)], -1)
        return (output if self.bias is None else output + self.bias).to(input.dtype)


def widen_products(model: nn.Module) -> None:
    """Give each bf16 linear layer of a model the faster product, unless the CPU has its own."""
    if torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported():
        return
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.dtype == torch.bfloat16:
            module.__class__ = WidenedLinear
