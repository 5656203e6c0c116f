"""The one way in which a module's `forward` is changed while the program runs."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import nn


def wrap_forward(modules: Iterable[nn.Module], wrapper: Callable[..., Any]) -> ExitStack:
    """Run `wrapper(module, its forward so far, *args, **kwargs)` as each module's forward.

    That holds whether the module or its `forward` is called, and in a deep copy. Wrappers nest, and
    hooks stay in force around them. Used in a `with`, the result undoes the change at the end.
    """
    undo = ExitStack()
    for module in dict.fromkeys(modules):
        attributes = vars(module)
        if "forward" in attributes:
            undo.callback(attributes.update, forward=attributes["forward"])
        else:
            undo.callback(attributes.pop, "forward")
        attributes["forward"] = partial(wrapper, module, module.forward)
    return undo
