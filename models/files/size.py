"""How large a model is, how it is quantised, and whether it fits in memory. No torch."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from safetensors import SafetensorError, safe_open

from bias_bench.core.errors import InputError
from bias_bench.models.files.checkpoint import TORCH_FILES, Checkpoint, from_config

BYTES = {"fp32": 4, "bf16": 2}
#: From this many parameters on, the dtype `auto` is bf16.
LARGE = 10**9
#: The share of the memory that weights may fill, beside activations and libraries.
ROOM = 0.85
#: From this share of the memory on, a large model's weights leave a fit none to spare.
TIGHT = 0.2
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
#: Weights of these kinds are unpacked as they load, since their kernels are code from the Hub.
UNPACKED = ("fp8", "mxfp4")
#: The bits in an element of each type of tensor that can hold quantised weights.
PACKED_BITS = {"U8": 8, "I8": 8, "F8_E4M3": 8, "F8_E5M2": 8, "I16": 16, "I32": 32}
#: The tensors that only say how to read quantised weights.
SCALES = re.compile(r"(scales?|scale_inv|zeros|zero_point|g_idx|absmax|SCB|_shape)$|\.quant_")


class Quantization(NamedTuple):
    """A checkpoint's way of storing its weights, and the bits in each."""

    method: str
    bits: int

    def __str__(self) -> str:
        return self.method if self.method in UNPACKED else f"{self.method}-{self.bits}bit"


class Size(NamedTuple):
    """A model's parameters, and how many of them are quantised."""

    parameters: int
    quantized: int = 0


def quantization_of(folder: Path) -> Quantization | None:
    def read(config: Any) -> Quantization:
        settings = config.get("quantization_config") or config["text_config"]["quantization_config"]
        return Quantization(settings.get("quant_method", "bitsandbytes"), _bits(settings))

    return from_config(folder, read)


def _bits(settings: dict[str, Any]) -> int:
    if settings.get("load_in_4bit") or "fp4" in settings.get("quant_method", ""):
        return 4
    groups = (settings.get("config_groups") or {}).values()
    return int(settings.get("bits") or next((g["weights"]["num_bits"] for g in groups), 8))


def stays_packed(checkpoint: Checkpoint) -> bool:
    """Tell whether a model's weights are still quantised once it is loaded."""
    quantization = quantization_of(checkpoint.folder)
    return quantization is not None and quantization.method not in UNPACKED


def size_of(folder: Path) -> Size:
    """Count a model's parameters. Files in PyTorch's older format are taken for fp32."""
    plain, quantized, quantization = 0, 0, quantization_of(folder)
    for path in folder.glob("model*.safetensors"):
        # Loading the model reports a file that is broken.
        with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
            for name in list(file.keys()):
                tensor = file.get_slice(name)
                count, bits = math.prod(tensor.get_shape()), PACKED_BITS.get(tensor.get_dtype())
                if quantization and SCALES.search(name):
                    continue
                if quantization and bits:
                    quantized += count * bits // quantization.bits
                else:
                    plain += count
    older = (path for pattern in TORCH_FILES for path in folder.glob(pattern))
    parameters = plain + quantized or sum(path.stat().st_size for path in older) // BYTES["fp32"]
    return Size(parameters, quantized)


def parameter_count(folder: Path) -> int:
    return size_of(folder).parameters


def dtype_of(checkpoint: Checkpoint) -> str:
    if checkpoint.options.dtype != "auto":
        return checkpoint.options.dtype
    return "bf16" if parameter_count(checkpoint.folder) >= LARGE else "fp32"


def in_fp32(checkpoint: Checkpoint) -> Checkpoint:
    """Return the model as a fit loads it, since bf16 would round small updates away."""
    return replace(checkpoint, options=checkpoint.options.model_copy(update={"dtype": "fp32"}))


def loaded_bytes(checkpoint: Checkpoint, dtype: str | None = None) -> int:
    """Return the memory that a model's weights take once loaded, in its own dtype or another."""
    size, width = size_of(checkpoint.folder), BYTES[dtype or dtype_of(checkpoint)]
    if not ((quantization := quantization_of(checkpoint.folder)) and stays_packed(checkpoint)):
        return size.parameters * width
    return (size.parameters - size.quantized) * width + size.quantized * quantization.bits // 8


def machine_memory() -> int:
    """Return the bytes of memory that this machine, or this container, has."""
    with suppress(OSError, ValueError):
        return min(int(CONTAINER_LIMIT.read_text()), psutil.virtual_memory().total)
    return psutil.virtual_memory().total


def leaves_little_memory(checkpoint: Checkpoint) -> bool:
    """Tell whether a fit of this model should save memory, which on a CPU can halve its speed."""
    is_large = parameter_count(checkpoint.folder) >= LARGE
    return is_large and loaded_bytes(checkpoint) >= TIGHT * machine_memory()


def require_room(
    checkpoint: Checkpoint, memory: int, place: str, is_fitted: bool = False, hint: str = ""
) -> None:
    """Refuse a model whose weights would not fit in that many bytes, with any further `hint`.

    `is_fitted` stands for a fit that changes the weights, which holds two copies.
    """
    dtype = dtype_of(checkpoint)
    needed = 2 * loaded_bytes(checkpoint, "fp32") if is_fitted else loaded_bytes(checkpoint)
    if needed <= ROOM * memory:
        return
    purpose = "for a fit, which holds two copies in fp32" if is_fitted else f"in {dtype}"
    fix = "Choose a smaller model or a larger device, or serve it and use --endpoint."
    if dtype == "fp32" and not is_fitted:
        fix = f"With --dtype bf16 it needs {loaded_bytes(checkpoint, 'bf16') / 1e9:.1f} GB."
    raise InputError(
        f"The model '{checkpoint.name}' needs {needed / 1e9:.1f} GB {purpose}, and some more to "
        f"run, but {place} has {memory / 1e9:.1f} GB. {fix} {hint}".strip()
    )
