"""Choose the precision of a training's passes. Weights and losses stay in fp32."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.models.runtime.widening import cpu_has_bf16

#: In a smaller model, converting the weights takes longer than bf16 saves.
LEAST_PARAMETERS = 5_000_000
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def multiplies_bf16(device: torch.device) -> bool:
    """Tell whether a device has instructions for bf16. Where it is emulated, fp32 is faster."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and cpu_has_bf16()


def chosen_precision(asked: str, model: nn.Module) -> str:
    """Return "no", "bf16" or "fp16" for a value of the option `mixed_precision`."""
    weights = list(model.parameters())
    device = weights[0].device
    if asked == "bf16" and device.type == "cuda" and not multiplies_bf16(device):
        raise BiasBenchError(f"{device} has no bf16; use fp16 or no mixed precision")
    if asked != "auto":
        return asked
    in_fp32 = all(weight.dtype == torch.float32 for weight in weights)
    pays = in_fp32 and sum(weight.numel() for weight in weights) >= LEAST_PARAMETERS
    return "bf16" if pays and multiplies_bf16(device) else "no"


@contextmanager
def mixed_precision(asked: str, model: nn.Module) -> Iterator[str]:
    """Run the passes within a block in the precision that `asked` stands for, and yield it."""
    chosen = chosen_precision(asked, model)
    autocast = (next(model.parameters()).device.type, DTYPES[chosen]) if chosen in DTYPES else None
    with runtime_context(autocast=autocast) as context:
        context.precisions.update({chosen} & DTYPES.keys())
        yield chosen


def lowered(tensor: Tensor) -> Tensor:
    """Return a tensor in the precision in which the current training multiplies."""
    autocast = current_context().autocast
    return tensor.to(autocast[1]) if autocast else tensor
