"""Choose and apply the precision of a training's passes. Weights and losses stay in fp32."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.backbone.matmul import plain_linears
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.models.runtime.patching import wrap_forward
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
    pays = _is_in_fp32(model) and sum(weight.numel() for weight in weights) >= LEAST_PARAMETERS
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


def frozen_in_bf16(model: nn.Module) -> AbstractContextManager[object]:
    """Convert each frozen linear layer to bf16 once for a block, where autocast would in each pass.

    The results are the same. A backward pass holds such copies anyway.
    """
    copies = {
        layer: layer.weight.bfloat16()
        for layer in plain_linears(model)
        if type(layer) is nn.Linear and _is_frozen_fp32_on_cpu(layer.weight)
    }

    def linear(layer: nn.Linear, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return forward(states)
        return nn.functional.linear(states, copies[layer], layer.bias)

    return wrap_forward(copies, linear)


@contextmanager
def fewer_passes(model: nn.Module) -> Iterator[None]:
    """Spare a model with adapters some passes over its activations.

    peft would widen each adapter's input for autocast to narrow it again, and the GELU of T5 and
    GPT-2 would take eight operations where torch has one.
    """
    from peft.helpers import disable_input_dtype_casting

    def gelu(module: nn.Module, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        return nn.functional.gelu(states, approximate="tanh")

    activations = [module for module in model.modules() if type(module) is NewGELUActivation]
    # A narrower model needs peft's conversion in any pass that runs outside autocast.
    with disable_input_dtype_casting(model, _is_in_fp32(model)), wrap_forward(activations, gelu):
        yield


def _is_frozen_fp32_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and not weight.requires_grad


def _is_in_fp32(model: nn.Module) -> bool:
    return all(weight.dtype == torch.float32 for weight in model.parameters())
