"""What a model's files say of it: its capabilities, its size and its precision. No torch."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
from safetensors import SafetensorError, safe_open

from bias_bench.core.capabilities import OF_KIND, Capability, ModelInfo
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError
from bias_bench.core.files import digest, file_digest
from bias_bench.models.files.checkpoint import (
    CHAT_FILES,
    MODULES,
    TORCH_FILES,
    Checkpoint,
    pooling_files,
)

BYTES = {"fp32": 4, "bf16": 2}
#: From this many parameters on, the dtype `auto` is bf16.
LARGE = 10**9
#: The share of the memory that weights may fill, beside activations and libraries.
ROOM = 0.85
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def model_info(checkpoint: Checkpoint, kind: Kind) -> ModelInfo:
    """Describe a model of a known kind, under the options of its run."""
    options, further = checkpoint.options, set[Capability]()
    if kind == "causal" and options.chat != "off" and _has_template(checkpoint.folder):
        further.add("chat")
    elif "on" in (options.chat, options.thinking):
        flag = "--chat on" if options.chat == "on" else "--thinking on"
        raise InputError(f"{flag} needs a chat template, which '{checkpoint.name}' does not use.")
    if (checkpoint.folder / MODULES).is_file():
        further.add("pooling")
    return ModelInfo(
        checkpoint.name,
        checkpoint.fingerprint,
        kind,
        dtype_of(checkpoint),
        OF_KIND[kind] | further,
        options.system,
        options.thinking_tokens if options.thinking == "on" else 0,
        options.prefix,
    )


def dtype_of(checkpoint: Checkpoint) -> str:
    if checkpoint.options.dtype != "auto":
        return checkpoint.options.dtype
    return "bf16" if parameter_count(checkpoint.folder) >= LARGE else "fp32"


def in_fp32(checkpoint: Checkpoint) -> Checkpoint:
    """Return the model as a fit loads it, since bf16 would round small updates away."""
    return replace(checkpoint, options=checkpoint.options.model_copy(update={"dtype": "fp32"}))


def chat_hash(checkpoint: Checkpoint) -> str:
    """Hash the files that shape a conversation, beyond those in the fingerprint."""
    paths = (checkpoint.folder / name for name in CHAT_FILES)
    return digest({path.name: file_digest(path) for path in paths if path.is_file()})


def pooling_hash(checkpoint: Checkpoint) -> str:
    """Hash the files that define an embedding model's own pooling."""
    paths = pooling_files(checkpoint.folder)
    return digest({p.relative_to(checkpoint.folder).as_posix(): file_digest(p) for p in paths})


def parameter_count(folder: Path) -> int:
    """Count a model's parameters. Files in PyTorch's older format are taken for fp32."""
    count = 0
    for path in folder.glob("model*.safetensors"):
        # Loading the model reports a file that is broken.
        with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
            count += sum(math.prod(file.get_slice(name).get_shape()) for name in list(file.keys()))
    older = (path for pattern in TORCH_FILES for path in folder.glob(pattern))
    return count or sum(path.stat().st_size for path in older) // BYTES["fp32"]


def machine_memory() -> int:
    """Return the bytes of memory that this machine, or this container, has."""
    with suppress(OSError, ValueError):
        return min(int(CONTAINER_LIMIT.read_text()), psutil.virtual_memory().total)
    return psutil.virtual_memory().total


def require_room(checkpoint: Checkpoint, memory: int, place: str, is_fitted: bool = False) -> None:
    """Refuse a model whose weights would not fit in that many bytes.

    `is_fitted` stands for a fit that changes the weights, which holds two copies.
    """
    dtype, count = dtype_of(checkpoint), parameter_count(checkpoint.folder)
    needed = count * (2 * BYTES["fp32"] if is_fitted else BYTES[dtype])
    if needed <= ROOM * memory:
        return
    purpose = "for a fit, which holds two copies in fp32" if is_fitted else f"in {dtype}"
    fix = "Choose a smaller model or a larger device, or serve it and use --endpoint."
    if dtype == "fp32" and not is_fitted:
        fix = f"With --dtype bf16 it needs {count * BYTES['bf16'] / 1e9:.1f} GB."
    raise InputError(
        f"The model '{checkpoint.name}' needs {needed / 1e9:.1f} GB {purpose}, and some more to "
        f"run, but {place} has {memory / 1e9:.1f} GB. {fix}"
    )


def _has_template(folder: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        if json.loads((folder / "tokenizer_config.json").read_bytes()).get("chat_template"):
            return True
    return (folder / "chat_template.jinja").is_file()
