"""Run a pass under mixed precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode


@contextmanager
def autocast(device_type: str, dtype: torch.dtype) -> Iterator[None]:
    """Multiply in a lower precision within a block, except in a CPU's attention.

    There, the backward pass is two to five times as fast in fp32 on short texts.
    """
    attention = _AttentionInFp32() if device_type == "cpu" else nullcontext()
    with torch.autocast(device_type, dtype), attention:
        yield


class _AttentionInFp32(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not scaled_dot_product_attention:
            return func(*args, **kwargs or {})
        with torch.autocast("cpu", enabled=False):
            named = {name: _in_fp32(value) for name, value in (kwargs or {}).items()}
            return func(*map(_in_fp32, args), **named).to(args[0].dtype)


def _in_fp32(value: Any) -> Any:
    return value.float() if torch.is_tensor(value) and value.is_floating_point() else value
