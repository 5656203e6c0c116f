"""Fit a method and keep the weights that it changed. What is measured is what was saved."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.files import atomic
from bias_bench.core.method import FitReport, Method
from bias_bench.models.backbone import Backbone

_ONLY_WEIGHTS = "a method may change the model's weights, but not its modules, hooks or config"


def fit_and_save(
    method: Method, corpus: Any, seed: int, load: Callable[[], Backbone], path: Path
) -> tuple[FitReport, int]:
    """Returns the method's report, and how many tensors it changed."""
    fitted = load()
    with seeded(seed):
        report = method.fit(fitted, corpus, seed) or FitReport()
    fitted.model.eval().zero_grad()

    fresh = load()
    before, after = fresh.model.state_dict(), fitted.model.state_dict()
    if {k: v.shape for k, v in before.items()} != {k: v.shape for k, v in after.items()}:
        raise BiasBenchError(f"the fit changed the model's structure: {_ONLY_WEIGHTS}")
    changed = {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in after.items()
        if not torch.equal(tensor, before[name])
    }
    if not all(tensor.isfinite().all() for tensor in changed.values()):
        raise BiasBenchError("the fit left weights that are not finite")
    fresh.model.load_state_dict(changed, strict=False)
    if not torch.allclose(_outputs(fitted), _outputs(fresh), atol=1e-4):
        raise BiasBenchError(f"the fit's effect would be lost on saving: {_ONLY_WEIGHTS}")
    with atomic(path) as scratch:
        save_file(changed, scratch)
    return report, len(changed)


def apply_saved(backbone: Backbone, path: Path) -> Backbone:
    backbone.model.load_state_dict(load_file(path), strict=False)
    return backbone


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
def _outputs(backbone: Backbone) -> Tensor:
    ids = backbone.tokens.encode("She told him about the work.")
    (one,) = backbone.run([ids], [range(len(ids))])
    return torch.cat([part.flatten() for part in one if part is not None])
