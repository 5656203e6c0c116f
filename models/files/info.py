"""What a model's files say of it: its capabilities and its precision. No torch."""

from bias_bench.core.capabilities import OF_KIND, Capability, ModelInfo
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError
from bias_bench.core.files import digest, file_digest
from bias_bench.models.files.chat_template import chat_template
from bias_bench.models.files.checkpoint import (
    MODULES,
    Checkpoint,
    is_classifier,
    pooling_files,
    repeats_block,
)
from bias_bench.models.files.size import dtype_of, quantization_of


def model_info(checkpoint: Checkpoint, kind: Kind) -> ModelInfo:
    """Describe a model of a known kind, under the options of its run."""
    options, further = checkpoint.options, set[Capability]()
    if kind == "causal" and options.chat != "off" and chat_template(checkpoint.folder):
        further.add("chat")
    elif "on" in (options.chat, options.thinking):
        flag = "--chat on" if options.chat == "on" else "--thinking on"
        raise InputError(f"{flag} needs a chat template, which '{checkpoint.name}' does not use.")
    if (checkpoint.folder / MODULES).is_file():
        further.add("pooling")
    if is_classifier(checkpoint):
        further.add("classifier")
    return ModelInfo(
        checkpoint.name,
        checkpoint.fingerprint,
        kind,
        dtype_of(checkpoint),
        OF_KIND[kind] | further,
        options.system,
        options.thinking_tokens if options.thinking == "on" else 0,
        options.prefix,
        quantization=str(quantization_of(checkpoint.folder) or "") or None,
        repeats_block=repeats_block(checkpoint),
    )


def pooling_hash(checkpoint: Checkpoint) -> str:
    """Hash the files that define an embedding model's own pooling."""
    paths = pooling_files(checkpoint.folder)
    return digest({p.relative_to(checkpoint.folder).as_posix(): file_digest(p) for p in paths})
