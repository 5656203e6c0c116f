"""Fit a method and keep what it changed and added. What is measured is what was saved."""

import copy
import gc
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.files import atomic
from bias_bench.core.method import FitReport, Method
from bias_bench.models.additions.lora import adopt_peft_layers
from bias_bench.models.additions.saving import restore, save, weights_without_additions
from bias_bench.models.additions.suspension import remove_additions
from bias_bench.models.backbone import Backbone
from bias_bench.models.fits.snapshot import Snapshot, checksum, is_same, outputs
from bias_bench.models.runtime.context import StepLimit, current_context, runtime_context
from bias_bench.models.training.resume import checkpointed

#: The values to which a trial lowers these options of a plugin. `train` takes as many steps.
TRIAL_OPTIONS = {"steps": 2, "iterations": 2, "epochs": 1}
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
        destination = None if current_context().rank else path
        return _fit(method, corpus, seed, load, lambda: destination, keep)


def try_briefly(
    method: Method,
    corpus: Any,
    seed: int,
    load: Callable[[], Backbone],
    path: Path,
    keep: Keep | None = None,
) -> tuple[FitReport, int] | None:
    """Find out in a few steps whether a plugin's fit can be saved, and raise `LostOnSaving` if not.

    If nothing had to be shortened, the trial was the whole fit, and its outcome is returned.
    """
    is_built_in = type(method).__module__.startswith("bias_bench.")
    if is_built_in or path.with_suffix(".checkpoints").exists():
        return None
    try:
        brief, corpus = copy.deepcopy((method, corpus))
    except TypeError:
        # Without a copy, a trial could leave its traces in the whole fit.
        return None
    lengths = {name: getattr(method.options, name, None) for name in TRIAL_OPTIONS}
    lowered = {
        name: type(length)(TRIAL_OPTIONS[name])
        for name, length in lengths.items()
        if isinstance(length, int | float) and length > TRIAL_OPTIONS[name]
    }
    limit = StepLimit(TRIAL_OPTIONS["steps"], has_cut=bool(lowered))
    brief.options = method.options.model_copy(update=lowered)
    with TemporaryDirectory() as folder, runtime_context(step_limit=limit):
        scratch = Path(folder, path.name)

        def destination() -> Path | None:
            return scratch if limit.has_cut else None if current_context().rank else path

        def keep_whole(fitted: Backbone) -> None:
            if keep and not limit.has_cut:
                keep(fitted)

        try:
            with runtime_context(checkpoints=(Path(folder, str(number)) for number in count())):
                outcome = _fit(brief, corpus, seed, load, destination, keep_whole)
        except (LostOnSaving, MutatedBase):
            raise
        except Exception:
            # The method may count on more steps. If it is at fault, the whole fit will show that.
            if not limit.has_cut:
                raise
            return None
    if limit.has_cut:
        return None
    vars(method).update(vars(brief))
    return outcome


def _fit(
    method: Method,
    corpus: Any,
    seed: int,
    load: Callable[[], Backbone],
    destination: Callable[[], Path | None],
    keep: Keep | None,
) -> tuple[FitReport, int]:
    fitted = load()
    before = Snapshot(fitted)
    with seeded(seed), torch.enable_grad(), runtime_context(notes=[]) as context:
        report = method.fit(fitted, corpus, seed) or FitReport()
    report = report.model_copy(update={"notes": (*report.notes, *context.notes)})
    fitted.model.eval().zero_grad()
    if not (path := destination()):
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
            gc.collect()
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


def apply_saved(backbone: Backbone, path: Path, additions: Sequence[type] = ()) -> Backbone:
    """Load a saved fit into the backbone. `additions` are the classes that its method defines."""
    return restore(backbone, path, additions)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and give the caller's states back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
