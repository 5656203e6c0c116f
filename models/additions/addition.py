"""An addition is a module inside the model's body, so every copy of the body keeps it in force."""

import inspect
import json
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from pydantic import JsonValue
from torch import Tensor, nn

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.runtime.context import current_context

HOME = "additions"


class Addition(nn.Module):
    """The base class of a module that a method adds to the model.

    It lives inside the model's body, so it stays in force in every copy, fine-tuning and export.

    Args:
        **arguments: Tensors or JSON values. They become its attributes, and are all that is saved.
            An `nn.Parameter` is trained during the fit, and is fixed once it is saved.

    Attributes:
        reads_fp32: Whether its inputs are in fp32 even in a bf16 model, so that it stays in fp32.
    """

    reads_fp32 = False

    def __init__(self, **arguments: Tensor | JsonValue | Sequence[JsonValue]) -> None:
        super().__init__()
        self.settings = {k: v for k, v in arguments.items() if not isinstance(v, Tensor)}
        for name, value in arguments.items():
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value.detach().clone())
            else:
                setattr(self, name, value)

    def attach(self, backbone: Backbone) -> None:
        """Register hooks on `backbone`.

        Each hook must be a method of `self`. Otherwise a copy of the model would run the
        original's.
        """

    def saved_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that, with its settings, make this addition again."""
        return dict(self.state_dict())


Added = TypeVar("Added", bound=Addition)


def add(backbone: Backbone, addition: Added) -> Added:
    """Put an addition in force, after any that the model already has, and return it.

    Args:
        backbone: The model that `fit` was given.
        addition: The module to add.
    """
    body = backbone.body
    if not hasattr(body, HOME):
        body.add_module(HOME, nn.ModuleDict())
    held = getattr(body, HOME)
    dtype = torch.float32 if addition.reads_fp32 else backbone.model.dtype
    held[str(len(held))] = addition.to(backbone.device, dtype).train(body.training)
    addition.attach(backbone)
    _require_saveable(addition)
    return addition


def _require_saveable(addition: Addition) -> None:
    """Refuse at once, and not after a long training, an addition that could not be loaded again."""
    cls, listed = type(addition), current_context().addition_classes
    if listed is not None and cls not in listed and not cls.__module__.startswith("bias_bench."):
        raise BiasBenchError(
            f"the addition {cls.__name__} is unknown: list it in its method's `additions`"
        )
    try:
        json.dumps(addition.settings, allow_nan=False)
        inspect.signature(cls).bind(**addition.settings, **addition.saved_tensors())
    except (TypeError, ValueError) as error:
        raise BiasBenchError(
            f"an addition takes tensors and JSON values only, and is made again from them: {error}"
        ) from None


def additions_of(backbone: Backbone, kind: type[Any] = Addition) -> list[Any]:
    added = getattr(backbone.body, HOME, {}).values()
    return [addition for addition in added if isinstance(addition, kind)]


def is_added(tensor_name: str) -> bool:
    return HOME in tensor_name.split(".")
