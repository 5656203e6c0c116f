"""Write a fit as a Hugging Face folder, and read such a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError, safe_open

from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import Export
from bias_bench.models.additions import Lora, ProbabilityMap, VectorMap, additions_of
from bias_bench.models.additions.addition import is_added
from bias_bench.models.additions.saving import restore, save, weights_without_additions
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.files.checkpoint import ADDITIONS, Checkpoint, is_classifier, pooling_files
from bias_bench.models.fits.export_adapter import write_adapter
from bias_bench.models.fits.export_hooks import with_export_hooks
from bias_bench.models.fits.export_pooling import copy_pooling, fold_into_pooling
from bias_bench.models.fits.fold import fold
from bias_bench.models.inference.classifying import ShippedClassifier
from bias_bench.models.load.pretrained import (
    BARE,
    MARKER,
    export_marker,
    load_backbone,
    loading,
    quietly,
)

FORMAT = 1


def write(
    base: Checkpoint, fit: Path, classes: Sequence[type], folder: Path, keeps_head: bool = False
) -> Export:
    """Write a fit of `base`. If it `keeps_head`, a classifier is written with its own head."""
    fitted = _restored(load_backbone(base), fit, classes)
    if keeps_head and is_classifier(base):
        return _write_classifier(base, fitted, folder)
    if list(map(type, added := additions_of(fitted))) == [Lora] and _only_adds(fit):
        write_adapter(fitted, added[0], base, folder)
        return Export(kind=fitted.kind, form="adapter", maps_vectors=False)
    if fitted.is_seq2seq and additions_of(fitted, ProbabilityMap):
        raise InputError(
            "A map of probabilities cannot be exported for an encoder-decoder. Name another row."
        )
    plain = load_backbone(base)
    plain.model.load_state_dict(weights_without_additions(fitted.model))
    config, unfolded = plain.model.config, None
    if added:
        # A fold reaches only the head, and sentence-transformers would read the untouched states.
        unfolded = None if pooling_files(base.folder) else fold(plain, fitted)
        save(fitted, unfolded or {}, folder / ADDITIONS)
        setattr(config, MARKER, {"format": FORMAT, "folded": unfolded is not None})
    is_bare = bool(added) and unfolded is None
    with loading(base.name):
        original = transformers.AutoConfig.from_pretrained(base.folder, trust_remote_code=False)
        config.use_cache = getattr(original, "use_cache", False)
    with quietly():
        # A head that the checkpoint lacks is random, and is not written.
        model = plain.model if plain.kind else plain.body
        model.save_pretrained(folder, variant=BARE if is_bare else None)
        plain.tokens.tokenizer.save_pretrained(folder)
    copy_pooling(base, folder)
    if is_bare and fold_into_pooling(base, plain, fitted, folder):
        return Export(kind=plain.kind, form="pooled", maps_vectors=False)
    return Export(
        kind=plain.kind,
        form="bare" if is_bare else "folded" if added else "weights",
        maps_vectors=bool(additions_of(fitted, VectorMap)),
    )


def _write_classifier(base: Checkpoint, fitted: Backbone, folder: Path) -> Export:
    model = ShippedClassifier(base, fitted.device).model
    save(fitted, {}, folder / ADDITIONS)
    setattr(model.config, MARKER, {"format": FORMAT, "folded": False, "head": True})
    with quietly():
        model.save_pretrained(folder, variant=BARE)
        fitted.tokens.tokenizer.save_pretrained(folder)
    return Export(kind=None, form="bare", maps_vectors=False)


def read(checkpoint: Checkpoint, classes: Sequence[type]) -> tuple[Any, Any]:
    """Return the model with all that its method added in force, and the tokenizer."""
    marker = export_marker(checkpoint)
    if marker and marker.get("format") != FORMAT:
        raise InputError(f"'{checkpoint.name}' is from a later bias-bench. Upgrade to load it.")
    backbone = load_backbone(checkpoint, admit_export=True)
    if marker:
        _restored(backbone, checkpoint.folder / ADDITIONS, classes)
    if marker.get("head"):
        classifier = ShippedClassifier(checkpoint, backbone.device, BARE)
        classifier.project(additions_of(backbone))
        return classifier.model, backbone.tokens.tokenizer
    return with_export_hooks(backbone), backbone.tokens.tokenizer


def _only_adds(fit: Path) -> bool:
    with safe_open(fit, "pt") as file:
        return all(map(is_added, file.keys()))


def _restored(backbone: Backbone, path: Path, classes: Sequence[type]) -> Backbone:
    try:
        return restore(backbone, path, classes)
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path} is missing or damaged. Make it again.") from None
