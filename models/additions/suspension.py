"""Run a model without what was added to it, so that one copy is both fitted and untouched."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from bias_bench.models.additions.addition import HOME, Addition
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tuner_layers import base_layers, tuner_layers


def untouched(backbone: Backbone) -> Backbone:
    """Return a view of `backbone` that runs without its additions, gradients or dropout.

    For a fit that only adds, it does the work of `frozen_copy` and takes no memory.
    """
    return replace(backbone, around=lambda inputs, positions: _suspended(backbone.model))


def remove_additions(backbone: Backbone) -> None:
    """Take every addition out of the model, with its hooks."""
    for name, layer in tuner_layers(backbone.model).items():
        backbone.model.set_submodule(name, layer.get_submodule("base_layer"))
    for hooks in hook_tables(backbone.model):
        for key in [key for key, hook in hooks.items() if _is_added(hook)]:
            del hooks[key]
    if hasattr(backbone.body, HOME):
        delattr(backbone.body, HOME)


def hook_tables(model: nn.Module) -> list[dict[int, Any]]:
    """Return the forward hooks of every module, and its pre-hooks. torch has no public way."""
    return [
        hooks
        for module in model.modules()
        for hooks in (module._forward_hooks, module._forward_pre_hooks)
    ]


@contextmanager
def _suspended(model: nn.Module) -> Iterator[None]:
    with base_layers(model), torch.no_grad():
        tables = [(hooks, dict(hooks)) for hooks in hook_tables(model) if hooks]
        for hooks, before in tables:
            hooks.update({key: _idle for key, hook in before.items() if _is_added(hook)})
        is_training = model.training
        model.eval()
        try:
            yield
        finally:
            model.train(is_training)
            for hooks, before in tables:
                hooks.update(before)


def _is_added(hook: Any) -> bool:
    return isinstance(getattr(getattr(hook, "func", hook), "__self__", None), Addition)


def _idle(*_: Any) -> None:
    pass
