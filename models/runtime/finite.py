"""The one check that a model's outputs are numbers."""

from typing import TypeVar

import torch

from bias_bench.core.errors import BiasBenchError

Outputs = TypeVar("Outputs")


def finite(outputs: Outputs, source: str = "model") -> Outputs:
    """Return a tensor, an array or a list of numbers, or refuse one with a NaN or an infinity."""
    if not torch.as_tensor(outputs).isfinite().all():
        raise BiasBenchError(f"the {source}'s output is not finite")
    return outputs
