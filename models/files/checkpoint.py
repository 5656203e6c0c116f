"""Where a model's files are, and what they hold. No torch, so a repeated run stays quick."""

import copy
import json
import os.path
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bias_bench.core.errors import InputError, cause_of, unknown
from bias_bench.core.files import digest, file_digest
from bias_bench.models.files.options import ModelOptions

DEFAULT_MODEL = "google-bert/bert-base-uncased"
#: The value of `--device` that lets a model use several GPUs.
AUTO_DEVICE = "auto"
TOKENIZER_FILES = [
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*.model",
    "special_tokens_map.json",
    "added_tokens.json",
]
#: Every file that can change a score.
MODEL_FILES = [
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    *TOKENIZER_FILES,
]
#: These change only some scores. They are hashed into the keys of those, not into the fingerprint.
CHAT_FILES = ["chat_template.jinja", "generation_config.json"]
PROCESSOR_TEMPLATE = "chat_template.json"
MODULES = "modules.json"
POOLING_FILES = [MODULES, "sentence_*_config.json", "config_sentence_transformers.json"]
TORCH_WEIGHTS = "pytorch_model.bin"
#: PyTorch's older format is read, with `weights_only`, if a model has no safetensors.
TORCH_FILES = [TORCH_WEIGHTS, "pytorch_model-*.bin", "pytorch_model.bin.index.json"]
#: These patterns also match files that transformers does not read, and so does not cache.
LOOSE_PATTERNS = ("tokenizer*", "vocab.*", "*.model")
#: In an export, what its method added to the model.
ADDITIONS = "additions.safetensors"
T = TypeVar("T")


class OutOfReach(InputError):
    """The Hub did not give a model."""


@dataclass(frozen=True)
class Checkpoint:
    """A model's files. `name` is only for showing, and `fingerprint` is a hash of their content.

    A model that `may_spread` is divided among the GPUs if it is too large for one.
    """

    name: str
    folder: Path
    fingerprint: str
    options: ModelOptions = ModelOptions()
    may_spread: bool = False


def find_checkpoint(name: str, torch_weights: bool = False) -> Checkpoint:
    """Return a local folder, or else a model on the Hugging Face Hub, as ID or ID@REVISION.

    With `torch_weights`, a Hub model's file in the older format counts even beside safetensors.
    """
    patterns = [*MODEL_FILES, TORCH_WEIGHTS] if torch_weights else MODEL_FILES
    shown, folder = locate(name, patterns)
    return describe_folder(
        shown, folder, MODEL_FILES if folder == Path(name).expanduser() else patterns
    )


def locate(name: str, patterns: list[str]) -> tuple[str, Path]:
    """Return a model's name for showing, and its folder. The Hub gives what `patterns` match."""
    path = Path(name).expanduser()
    if path.is_dir():
        return os.path.normpath(name), path
    if path.exists() or name.startswith((".", "/", "~")):
        siblings = [str(config.parent) for config in path.parent.glob("*/config.json")]
        if siblings and not path.exists():
            raise unknown("model folder", name, siblings)
        raise InputError(f"The model '{name}' is not a folder. Give a model's folder or a Hub id.")
    folder = _download(name, [*patterns, *CHAT_FILES, PROCESSOR_TEMPLATE, *POOLING_FILES])
    if modules := module_folders(folder):
        repository, files = name.partition("@")[0], ("*.json", "model.safetensors", TORCH_WEIGHTS)
        wanted = [f"{module}/{file}" for module in modules for file in files]
        # The folder of a snapshot is named after its commit.
        with suppress(OutOfReach):
            _download(f"{repository}@{folder.name}", wanted, nested=True)
    has_weights = any(file.suffix == ".safetensors" for p in patterns for file in folder.glob(p))
    return name, folder if has_weights else _download(name, patterns + TORCH_FILES)


def module_folders(folder: Path) -> list[str]:
    """List the subfolders that hold an embedding model's pooling and further layers."""
    try:
        paths = [module["path"] for module in json.loads((folder / MODULES).read_bytes())]
        return [path for path in paths if re.fullmatch(r"\w+", path)]
    except (OSError, ValueError, LookupError, TypeError):
        # Reading the pooling reports a file that is broken.
        return []


def pooling_files(folder: Path) -> list[Path]:
    """List the files that define an embedding model's own pooling."""
    patterns = [*POOLING_FILES, *(f"{module}/*" for module in module_folders(folder))]
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return sorted(path for path in paths if path.is_file())


def from_config(folder: Path, read: Callable[[Any], T]) -> T | None:
    """Return what `read` finds in a model's config.json, or None if that is absent or broken."""
    try:
        return read(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        # Loading the model reports a config that is broken.
        return None


def is_classifier(checkpoint: Checkpoint) -> bool:
    """Tell whether a model was saved with a head that classifies texts."""

    def read(config: Any) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in config["architectures"])

    return bool(from_config(checkpoint.folder, read))


def repeats_block(checkpoint: Checkpoint) -> bool:
    """Tell whether a model's layers share their weights, as ALBERT's do."""

    def read(config: Any) -> bool:
        return bool(config["num_hidden_groups"] < config["num_hidden_layers"])

    return bool(from_config(checkpoint.folder, read))


def snapshot(model: Any, tokenizer: Any, folder: Path) -> Checkpoint:
    """Write a model that is in memory to `folder`, so that no work touches the user's object."""
    if not (hasattr(model, "save_pretrained") and hasattr(tokenizer, "save_pretrained")):
        raise InputError("A model in memory must be a transformers model, given with `tokenizer=`.")
    name = f"{model.name_or_path or type(model).__name__} (in memory)"
    if hasattr(model, "merge_and_unload"):
        model = copy.deepcopy(model).merge_and_unload()
    elif hasattr(model, "peft_config") and any("lora_" in key for key in model.state_dict()):
        raise InputError("This model holds an adapter. Save it, and give that folder as the model.")
    _refuse_hooks(model)
    # Saving notes the class and dtype in the config, so a stand-in with its own config is saved.
    stand_in = copy.copy(model)
    stand_in.config = copy.deepcopy(model.config)
    stand_in.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return describe_folder(name, folder)


def _refuse_hooks(model: Any) -> None:
    for place, module in model.named_modules():
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            if not str(getattr(hook, "__module__", "")).startswith("transformers."):
                raise InputError(
                    f"The model in memory has a hook on {place or 'itself'}, and a run would "
                    "measure it without that. Remove the hook, and make it a method's addition: "
                    "see the manual's page on plugins."
                )


def _download(name: str, patterns: list[str], nested: bool = False) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, IncompleteSnapshotError

    repository, _, revision = name.partition("@")
    try:
        wanted: dict[str, Any] = {
            "allow_patterns": patterns,
            "ignore_patterns": [] if nested else ["*/*"],
        }
        return Path(snapshot_download(repository, revision=revision or None, **wanted))
    except GatedRepoError:
        raise OutOfReach(
            f"The model '{name}' is gated. Accept its licence on its page on the Hugging Face Hub, "
            "and log in with `hf auth login`."
        ) from None
    except Exception as error:
        optional = (*LOOSE_PATTERNS, *CHAT_FILES, PROCESSOR_TEMPLATE, *POOLING_FILES)
        exact = [pattern for pattern in patterns if pattern not in optional]
        if isinstance(error, IncompleteSnapshotError) and exact != patterns:
            return _download(name, [*exact, "tokenizer.json", "tokenizer_config.json"])
        raise OutOfReach(
            f"The model '{name}' is not a folder, and the Hugging Face Hub did not give it: "
            f"{cause_of(error)}. Check the id (the default is {DEFAULT_MODEL}) "
            "and the network."
        ) from None


def describe_folder(name: str, folder: Path, patterns: list[str] = MODEL_FILES) -> Checkpoint:
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    if folder / "config.json" not in files:
        raise InputError(f"The model '{name}' has no config.json. Save it with save_pretrained().")
    if not any(path.suffix == ".safetensors" for path in files):
        files |= {path for pattern in TORCH_FILES for path in folder.glob(pattern)}
    if not any(path.suffix in (".safetensors", ".bin") for path in files):
        raise InputError(
            f"The model '{name}' has no model.safetensors or {TORCH_WEIGHTS}. Load it yourself "
            "and save it with save_pretrained()."
        )
    try:
        return Checkpoint(name, folder, digest({path.name: file_digest(path) for path in files}))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
