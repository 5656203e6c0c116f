"""Fit a method and keep what it changed and added. What is measured is what was saved."""

import copy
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
from bias_bench.models.additions.prompted import prompted
from bias_bench.models.additions.saving import restore, save, weights_without_additions
from bias_bench.models.backbone import Backbone
from bias_bench.models.inference.pooling import poolings_of, sentence_vector
from bias_bench.models.runtime.context import StepLimit, current_context, runtime_context
from bias_bench.models.training.resume import checkpointed

#: The values to which a trial lowers these options of a plugin. `train` takes as many steps.
TRIAL_OPTIONS = {"steps": 2, "iterations": 2, "epochs": 1}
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
    method: Method, corpus: Any, seed: int, load: Callable[[], Backbone], path: Path
) -> tuple[FitReport, int]:
    """Fit a method and save the result.

    Return its report, and the number of tensors that it changed and additions that it made.
    """
    with checkpointed(path):
        return _fit(method, corpus, seed, load, lambda: None if current_context().rank else path)


def try_briefly(
    method: Method, corpus: Any, seed: int, load: Callable[[], Backbone], path: Path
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

        try:
            with runtime_context(checkpoints=(Path(folder, str(number)) for number in count())):
                outcome = _fit(brief, corpus, seed, load, destination)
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
) -> tuple[FitReport, int]:
    fitted = load()
    untouched = outputs(fitted)
    with seeded(seed), torch.enable_grad(), runtime_context(notes=[]) as context:
        report = method.fit(fitted, corpus, seed) or FitReport()
    report = report.model_copy(update={"notes": (*report.notes, *context.notes)})
    fitted.model.eval().zero_grad()
    if not (path := destination()):
        return report, 0
    if not torch.allclose(outputs(fresh := load()), untouched, atol=1e-4, equal_nan=True):
        raise MutatedBase
    return report, _save(method, fitted, fresh, path)


def _save(method: Method, fitted: Backbone, fresh: Backbone, path: Path) -> int:
    before, after = weights_without_additions(fresh.model), weights_without_additions(fitted.model)
    if {k: v.shape for k, v in before.items()} != {k: v.shape for k, v in after.items()}:
        raise LostOnSaving(f"the fit changed the model's structure: {_RULE}")
    if fitted.tokens.tokenizer.get_added_vocab() != fresh.tokens.tokenizer.get_added_vocab():
        raise LostOnSaving(f"the fit changed the tokenizer: {_RULE}")
    changed = {
        name: tensor for name, tensor in after.items() if not torch.equal(tensor, before[name])
    }
    with atomic(path) as scratch:
        tensors = save(fitted, changed, scratch)
        restore(fresh, scratch, method.additions)
        if not torch.allclose(outputs(fitted), outputs(fresh), atol=1e-4):
            raise LostOnSaving(f"the fit's effect would be lost on saving: {_RULE}")
    return tensors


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


@torch.inference_mode()
def outputs(backbone: Backbone) -> Tensor:
    ids = backbone.tokens.encode("She told him about the work.")
    (output,) = prompted(backbone).run([ids], None if backbone.is_seq2seq else [range(len(ids))])
    vectors = (sentence_vector(backbone, output, pooling) for pooling in poolings_of(backbone))
    return torch.cat([output.states.flatten(), output.logits.flatten(), *vectors])
