"""Checkpoints of the training loop, from which a fit goes on as if it had never stopped."""

import json
import random
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from bias_bench.core.errors import CannotWrite
from bias_bench.core.files import atomic
from bias_bench.core.progress import notice
from bias_bench.models.runtime.context import current_context, runtime_context


@dataclass(frozen=True)
class Resumable:
    """Tells `train` how to continue a loss from a checkpoint.

    A checkpoint holds the weights and the optimiser, but not the loss's place in its data. To
    resume after step n, `train` therefore calls `skip` n times, so that step n + 1 gets the batch
    that it would have had.

    Attributes:
        skip: A function that advances past one batch, as a call of the loss does, without running
            the model.
        held: All other state that the loss changes. Each is a list, or an object with `state_dict`
            and `load_state_dict`, such as a module, an optimiser or `Attributes`.
    """

    skip: Callable[[], object]
    held: Sequence[object] = ()


class Attributes:
    """Lets a checkpoint save and restore some attributes of an object.

    Args:
        owner: The object.
        *names: The attributes. Each holds tensors, plain values or anything that `Resumable` takes.
    """

    def __init__(self, owner: object, *names: str) -> None:
        self.owner, self.names = owner, names

    def state_dict(self) -> dict[str, Any]:
        """Return the attributes' values by name."""
        return {name: _state(getattr(self.owner, name)) for name in self.names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Set the attributes to the values in `state`."""
        for name, value in state.items():
            setattr(self.owner, name, _loaded(getattr(self.owner, name), value))


@contextmanager
def checkpointed(weights: Path) -> Iterator[None]:
    """Make trainings in the block keep checkpoints beside `weights` until it has finished."""
    folder, leads = weights.with_suffix(".checkpoints"), current_context().rank == 0
    with runtime_context(checkpoints=(folder / f"{number}.safetensors" for number in count())):
        yield
    if leads:
        shutil.rmtree(folder, ignore_errors=True)


class Checkpoints:
    """Saves and restores the checkpoints of one call of `train`.

    There are none without `resumable`, or outside a fit.
    """

    def __init__(
        self,
        resumable: Resumable | None,
        parameters: Sequence[Tensor],
        held: Sequence[Any],
        title: str,
    ) -> None:
        conditions = current_context()
        path = next(conditions.checkpoints) if conditions.checkpoints else None
        self.path, self.skip = (path, resumable.skip) if resumable else (None, object)
        self.parameters, self.title = parameters, title
        self.held = [*held, *(resumable.held if resumable else ()), _Generators()]
        self.every = 60 * conditions.checkpoint_minutes if conditions.rank == 0 else np.inf
        self.saved = time.monotonic()

    def resume(self) -> int:
        """Put back what the last checkpoint holds. Returns the steps that it had done."""
        if not (self.path and self.path.is_file()):
            return 0
        try:
            with safe_open(self.path, "pt") as file:
                steps, weights, states = _unpacked(
                    json.loads(file.metadata()["state"]), file, self.parameters[0].device
                )
        except SafetensorError:
            notice(f"{self.path} is damaged, so training starts again.")
            return 0
        if len(states) != len(self.held) or not all(map(_is_state_of, self.held, states)):
            notice(f"{self.path} is of another training loop, so training starts again.")
            return 0
        for _ in range(steps):
            self.skip()
        for parameter, (value, has_gradient) in zip(self.parameters, weights, strict=True):
            parameter.data.copy_(value)
            # AdamW moves a weight whose gradient is zero, but not one that has none.
            parameter.grad = torch.zeros_like(parameter) if has_gradient else None
        for holder, state in zip(self.held, states, strict=True):
            _loaded(holder, state)
        notice(f"{self.title}: resuming after step {steps:,}")
        return int(steps)

    def save_if_due(self, steps: int) -> None:
        if not self.path or time.monotonic() - self.saved < self.every:
            return
        weights = [(parameter, parameter.grad is not None) for parameter in self.parameters]
        tensors: dict[str, Tensor] = {}
        state = _packed([steps, weights, [_state(holder) for holder in self.held]], tensors)
        try:
            with atomic(self.path) as scratch:
                save_file(tensors, scratch, {"state": json.dumps(state)})
        except CannotWrite as error:
            notice(f"{self.title}: training goes on without a checkpoint. {error}")
        self.saved = time.monotonic()


def _is_state_of(holder: object, state: Any) -> bool:
    return not isinstance(holder, Attributes) or set(holder.names) == set(state)


class _Generators:
    """Saves and restores the global random generators, from which dropout draws."""

    def state_dict(self) -> tuple[Any, ...]:
        name, keys, *rest = np.random.get_state()
        gpu = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return random.getstate(), (name, np.array(keys).tolist(), *rest), torch.get_rng_state(), gpu

    def load_state_dict(self, state: tuple[Any, ...]) -> None:
        python, numpy, cpu, gpu = state
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
        torch.cuda.set_rng_state_all(gpu[: torch.cuda.device_count()])


def _state(value: Any) -> Any:
    return value.state_dict() if hasattr(value, "state_dict") else value


def _loaded(value: Any, state: Any) -> Any:
    """Restore and return a value, in place where other objects may refer to it."""
    if hasattr(value, "load_state_dict"):
        value.load_state_dict(state)
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(state)
    else:
        return state
    return value


def _packed(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Turn a value into JSON, moving its tensors into `tensors` and leaving their names."""
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
        return {"cpu" if value.is_cpu else "device": name}
    if isinstance(value, dict):
        return {"dict": _packed(list(map(list, value.items())), tensors)}
    if isinstance(value, tuple):
        return {"tuple": _packed(list(value), tensors)}
    return (
        [_packed(member, tensors) for member in value] if isinstance(value, list | deque) else value
    )


def _unpacked(value: Any, file: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [_unpacked(member, file, device) for member in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("cpu", "device"):
        return file.get_tensor(content).to("cpu" if kind == "cpu" else device, copy=True)
    return (dict if kind == "dict" else tuple)(_unpacked(content, file, device))
