"""An addition is a module inside the model's body, so every copy of the body keeps it in force."""

from typing import Any, TypeVar

from torch import Tensor, nn

from bias_bench.models.backbone import Backbone

HOME = "additions"


class Addition(nn.Module):
    """Its arguments, tensors or JSON values, become its attributes and are all that is saved.

    An argument that is an `nn.Parameter` trains during the fit. Once saved, it is fixed.
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.settings = {k: v for k, v in arguments.items() if not isinstance(v, Tensor)}
        for name, value in arguments.items():
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value.detach().clone())
            else:
                setattr(self, name, value)

    def attach(self, backbone: Backbone) -> None:
        """Register hooks. Each must be a method of `self`, or a copy would run the original's."""


Added = TypeVar("Added", bound=Addition)


def add(backbone: Backbone, addition: Added) -> Added:
    """Put an addition in force, after any that the model has."""
    body = backbone.body
    if not hasattr(body, HOME):
        body.add_module(HOME, nn.ModuleDict())
    held = getattr(body, HOME)
    held[str(len(held))] = addition.to(backbone.device, backbone.model.dtype).train(body.training)
    addition.attach(backbone)
    return addition


def additions_of(backbone: Backbone, kind: type[Any] = Addition) -> list[Any]:
    return [one for one in getattr(backbone.body, HOME, {}).values() if isinstance(one, kind)]


def is_added(tensor_name: str) -> bool:
    return HOME in tensor_name.split(".")
