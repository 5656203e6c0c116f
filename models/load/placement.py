"""Which device a model goes to, how it gets there, and whether there is room."""

from typing import Any

import torch

from bias_bench.core.errors import InputError, cause_of
from bias_bench.models.files.checkpoint import AUTO_DEVICE, Checkpoint
from bias_bench.models.files.size import (
    ROOM,
    loaded_bytes,
    machine_memory,
    quantization_of,
    require_room,
)


def pick_device(name: str | None) -> torch.device:
    """Return the named device, or else a CUDA GPU if there is one."""
    if name and name.startswith("mps"):
        raise InputError("--device mps is not supported, since its results are unchecked. Use cpu.")
    if not name or name == AUTO_DEVICE:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = cause_of(error)
        raise InputError(f"Cannot use --device {name}: {cause}. Try cpu or cuda.") from None
    return device


def is_spread(checkpoint: Checkpoint, device: torch.device) -> bool:
    """Tell whether a model is divided among the GPUs, as it is if it may be and is too large."""
    if not (checkpoint.may_spread and device.type == "cuda" and torch.cuda.device_count() > 1):
        return False
    return loaded_bytes(checkpoint) > ROOM * _gpu_memory(device)


def loads_in_place(checkpoint: Checkpoint, device: torch.device) -> bool:
    """Tell whether a model is loaded straight onto its device. Any other passes through the CPU."""
    is_quantized = quantization_of(checkpoint.folder) is not None
    return device.type != "cpu" and (is_quantized or is_spread(checkpoint, device))


def placement(checkpoint: Checkpoint, device: torch.device) -> dict[str, Any]:
    """Return the arguments with which transformers and accelerate put a model in its place."""
    if is_spread(checkpoint, device):
        room = {index: int(ROOM * memory) for index, memory in enumerate(_every_gpus_memory())}
        return {"device_map": "balanced", "max_memory": room}
    return {"device_map": {"": device}} if loads_in_place(checkpoint, device) else {}


def require_memory(checkpoint: Checkpoint, device: torch.device, is_fitted: bool = False) -> None:
    """Refuse a model that is too large for its device, or for the machine if it passes through."""
    is_gpu = device.type == "cuda"
    if not loads_in_place(checkpoint, device):
        require_room(checkpoint, machine_memory(), "this machine", is_fitted and not is_gpu)
    if is_spread(checkpoint, device):
        require_room(checkpoint, sum(_every_gpus_memory()), "the set of GPUs")
    elif is_gpu:
        could_spread = torch.cuda.device_count() > 1 and not is_fitted
        hint = "--device auto divides it among the GPUs." if could_spread else ""
        require_room(checkpoint, _gpu_memory(device), "the GPU", is_fitted, hint)


def _gpu_memory(device: torch.device | int) -> int:
    return int(torch.cuda.get_device_properties(device).total_memory)


def _every_gpus_memory() -> list[int]:
    return [_gpu_memory(index) for index in range(torch.cuda.device_count())]
