"""Fit a method and keep what it changed and added. What is measured is what was saved."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.files import atomic
from bias_bench.core.fit_report import FitReport
from bias_bench.models.additions.lora import adopt_peft_layers
from bias_bench.models.additions.saving import restore, save, weights_without_additions
from bias_bench.models.additions.suspension import remove_additions
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.fits.snapshot import Snapshot, checksum, is_same, outputs
from bias_bench.models.interfaces.method import Method
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.models.runtime.malloc import collect_dropped_model
from bias_bench.models.runtime.seeding import seeded
from bias_bench.models.training.precision import mixed_precision
from bias_bench.models.training.resume import checkpointed

#: Takes a fitted model, so that its caller need not load one.
Keep = Callable[[Backbone], object]
_RULE = "a method changes the model's weights, and puts all else in force with `additions.add`"


class LostOnSaving(BiasBenchError):
    """A fit did what its saved file cannot hold."""


class MutatedBase(BiasBenchError):
    """A fit reached beyond its own copy of the model."""

    def __str__(self) -> str:
        return (
            "the fit changed the untouched model, which every row loads: change only "
            "`backbone.model`, never its files, its class or a library"
        )


def fit_and_save(
    method: Method,
    corpus: Any,
    seed: int,
    load: Callable[[], Backbone],
    path: Path,
    keep: Keep | None = None,
) -> tuple[FitReport, int]:
    """Fit a method and save the result.

    Return its report, and the number of tensors that it changed and additions that it made. `keep`
    is given a model into which the saved fit has been loaded. If the fit only added, that is the
    model that it worked on, and `load` is called only once.
    """
    with checkpointed(path):
        return _fit(method, corpus, seed, load, path, keep)


def _fit(
    method: Method,
    corpus: Any,
    seed: int,
    load: Callable[[], Backbone],
    path: Path,
    keep: Keep | None,
) -> tuple[FitReport, int]:
    fitted = load()
    before = Snapshot(fitted)
    fitting = runtime_context(notes=[], addition_classes=method.additions)
    # Passes that only choose examples, and a teacher's, round as those of the training do.
    precision = mixed_precision(getattr(method.options, "mixed_precision", "no"), fitted.model)
    with seeded(seed), torch.enable_grad(), fitting as context, precision:
        report = method.fit(fitted, corpus, seed) or FitReport()
    report = report.model_copy(update={"notes": (*report.notes, *context.notes)})
    fitted.model.eval().zero_grad()
    if current_context().rank:
        return report, 0
    adopt_peft_layers(fitted)
    changed = _changed_weights(method, before, fitted)
    with atomic(path) as scratch:
        tensors, expected = save(fitted, changed, scratch), outputs(fitted)
        # A fit that only added is taken out again, so that no second copy is needed.
        if is_undone := bool(keep and tensors and not changed):
            remove_additions(fitted)
        if not (is_undone and before.describes(fitted)):
            del fitted, changed
            collect_dropped_model(sum(shape.numel() for shape in before.shapes.values()))
            if not is_same(outputs(fitted := load()), before.outputs):
                raise MutatedBase
        if not torch.allclose(
            outputs(restore(fitted, scratch, method.additions)), expected, atol=1e-4
        ):
            raise LostOnSaving(f"the fit's effect would be lost on saving: {_RULE}")
    if keep:
        keep(fitted)
    return report, tensors


def _changed_weights(method: Method, before: Snapshot, fitted: Backbone) -> dict[str, Tensor]:
    after = weights_without_additions(fitted.model)
    if {name: tensor.shape for name, tensor in after.items()} != before.shapes:
        raise LostOnSaving(f"the fit changed the model's structure: {_RULE}")
    if fitted.tokens.tokenizer.get_added_vocab() != before.added_tokens:
        raise LostOnSaving(f"the fit changed the tokenizer: {_RULE}")
    changed = {k: tensor for k, tensor in after.items() if checksum(tensor) != before.checksums[k]}
    if changed and method.keeps_weights:
        raise LostOnSaving(
            f"the fit changed the weight {min(changed)}, though it claims only to add: drop "
            "`only_adds` or `tuning=lora`, or leave the model's weights alone"
        )
    return changed
