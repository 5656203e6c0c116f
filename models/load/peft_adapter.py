"""A PEFT adapter as a model: merged into its base once, and kept in the cache."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from bias_bench.core.errors import InputError
from bias_bench.core.files import (
    cache_folder,
    digest,
    file_digest,
    read_text,
    require_writable,
    writing,
)
from bias_bench.core.progress import notice
from bias_bench.models.files.chat_template import chat_template
from bias_bench.models.files.checkpoint import (
    ADDITIONS,
    CHAT_FILES,
    MODEL_FILES,
    TOKENIZER_FILES,
    Checkpoint,
    describe_folder,
    find_checkpoint,
    locate,
)

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
#: The folder of the cache in which merged models are kept.
MERGED = "merged"


def find_model(name: str, additions: bool = False) -> Checkpoint:
    """Find a model as `find_checkpoint` does, or merge an adapter into the base that its config
    names. With `additions`, an export's own file is fetched too.
    """
    patterns = [*MODEL_FILES, CONFIG, WEIGHTS]
    shown, folder = locate(name, [*patterns, ADDITIONS] if additions else patterns)
    if not (folder / CONFIG).is_file():
        return describe_folder(shown, folder)
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"The adapter '{shown}' has no {WEIGHTS}. Save it as safetensors.")
    base = _base_of(shown, folder)
    own = _own_text_files(folder, base)
    hashes = map(file_digest, [folder / CONFIG, folder / WEIGHTS, *own])
    key = digest([base.fingerprint, *hashes])
    merged = cache_folder() / MERGED / key[:32]
    require_writable(merged.parent, "Set BIAS_BENCH_CACHE to a folder that you can write to.")
    with FileLock(merged.with_suffix(".lock")):
        if not merged.is_dir():
            notice(f"Merging the adapter {shown} into {base.name}. It is kept in {merged}.")
            with writing(merged), TemporaryDirectory(dir=merged.parent) as scratch:
                _merge(shown, folder, base, Path(scratch, "model"))
                shutil.move(Path(scratch, "model"), merged)
    return replace(base, name=shown, folder=merged, fingerprint=key)


def _own_text_files(adapter: Path, base: Checkpoint) -> list[Path]:
    """List the files of an adapter's tokenizer and template that differ from its base's."""
    paths = {path for pattern in (*TOKENIZER_FILES, *CHAT_FILES) for path in adapter.glob(pattern)}
    twins = {path: base.folder / path.name for path in sorted(paths) if path.is_file()}
    return [
        path
        for path, twin in twins.items()
        if not twin.is_file() or file_digest(twin) != file_digest(path)
    ]


def _base_of(name: str, folder: Path) -> Checkpoint:
    try:
        config = json.loads(read_text(folder / CONFIG))
        base, revision = config["base_model_name_or_path"].strip(), config.get("revision")
        return find_checkpoint(f"{base}@{revision}" if revision else base or "./")
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        InputError,
    ) as error:
        raise InputError(
            f"Cannot find the base of the adapter '{name}': {error} Set base_model_name_or_path in "
            f"its {CONFIG}."
        ) from None


def _merge(name: str, adapter: Path, base: Checkpoint, folder: Path) -> None:
    import peft
    from safetensors.torch import load_file

    from bias_bench.models.load.pretrained import load_backbone, load_tokenizer, loading

    with loading(name), warnings.catch_warnings(action="ignore"):
        config = peft.PeftConfig.from_pretrained(str(adapter))
        if config.is_prompt_learning:
            raise InputError(
                f"The adapter '{name}' is a learnt prompt, which no weights can hold. Use one that "
                "merges, such as LoRA, or write it as a method."
            )
        backbone, weights = load_backbone(base), load_file(adapter / WEIGHTS)
        model, inner = backbone.model, f"base_model.model.{backbone.model.base_model_prefix}."
        tokenizer = backbone.tokens.tokenizer
        if any(adapter.glob("tokenizer.*")) or any(adapter.glob("vocab.*")):
            tokenizer = load_tokenizer(replace(base, name=name, folder=adapter))
        tokenizer.chat_template = chat_template(adapter) or chat_template(base.folder)
        _take_vocabulary_size(model, weights)
        # It was trained on the model with a head, or on the bare encoder.
        target = model if any(key.startswith(inner) for key in weights) else model.base_model
        config.task_type = None
        wrapped = peft.PeftModel(target, config)
        # peft would only warn of a weight with no place, and the base would be measured as is.
        expected = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False)
        lacking = expected.keys() - weights.keys()
        surplus = peft.set_peft_model_state_dict(wrapped, weights).unexpected_keys
        if odd := [*lacking, *surplus]:
            raise InputError(
                f"The adapter '{name}' does not fit the language model {base.name}, at {min(odd)}. "
                "Merge it yourself with merge_and_unload(), and give the saved folder."
            )
        wrapped.merge_and_unload(safe_merge=True)
        # A head that the base lacks is random, and is not written.
        (model if backbone.kind else model.base_model).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        for path in adapter.glob("generation_config.json"):
            shutil.copyfile(path, folder / path.name)


def _take_vocabulary_size(model: Any, weights: dict[str, Any]) -> None:
    """Resize a model's embeddings to those of an adapter that was trained with new tokens."""
    table = model.get_input_embeddings()
    place = next(name for name, module in model.named_modules() if module is table)
    for ending in ("weight", "base_layer.weight"):
        if (saved := weights.get(f"base_model.model.{place}.{ending}")) is not None:
            model.resize_token_embeddings(len(saved), mean_resizing=False)
