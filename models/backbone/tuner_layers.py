"""Look past the layers in which peft wraps those of a model."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


def tuner_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Return peft's layers by name. They are told by their shape, since peft is slow to import."""
    modules = model.named_modules()
    return {name: module for name, module in modules if hasattr(module, "get_base_layer")}


@contextmanager
def base_layers(model: nn.Module) -> Iterator[None]:
    """Put the model's own layers back in place of peft's, within a block."""
    layers = tuner_layers(model)
    for name, layer in layers.items():
        model.set_submodule(name, layer.get_submodule("base_layer"))
    try:
        yield
    finally:
        for name, layer in layers.items():
            model.set_submodule(name, layer)
