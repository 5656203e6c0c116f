"""Send a step to another process, which must run the very code that its key stands for."""

import importlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import cloudpickle

from bias_bench.core.errors import BiasBenchError
from bias_bench.executors.steps import Step
from bias_bench.models.methods.control import MatchedControl
from bias_bench.plugins.files import PLUGIN_MODULE
from bias_bench.plugins.registry import Registry
from bias_bench.plugins.source_hash import source_hash


class Origin(NamedTuple):
    """A class that the other process must import. `plugin` is its file, if `--plugin` gave it."""

    module: str
    name: str
    plugin: str | None
    code: str


@dataclass(frozen=True)
class Payload:
    """A pickled step, with what another process needs to import the same code."""

    path: list[str]
    origins: list[Origin]
    content: bytes

    def open(self) -> Any:
        sys.path += [folder for folder in self.path if folder not in sys.path]
        for origin in self.origins:
            _import_unchanged(origin)
        return cloudpickle.loads(self.content)


def payload_of(content: object, classes: Iterable[type]) -> Payload:
    """Pack `content` for another process, noting the present code of its `classes`."""
    return Payload(sys.path, list(_origins(classes).values()), cloudpickle.dumps(content))


class PayloadBuilder:
    """Packs steps, with their code as it was when the run began.

    A class typed at a prompt is pickled whole.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self._origins = _origins({cls for step in steps for cls in _classes(step)})

    def pack(self, step: Step) -> Payload:
        origins = [self._origins[cls] for cls in _classes(step) if cls in self._origins]
        return Payload(sys.path, origins, cloudpickle.dumps(step))


def _origins(classes: Iterable[type]) -> dict[type, Origin]:
    origins = {}
    for cls in classes:
        module = sys.modules.get(name := cls.__module__)
        if name != "__main__" and getattr(module, cls.__qualname__, None) is cls:
            plugin = vars(module)["__file__"] if name.startswith(PLUGIN_MODULE) else None
            origins[cls] = Origin(name, cls.__qualname__, plugin, source_hash(cls))
    return origins


def _classes(step: Step) -> set[type]:
    """Return the classes that a step runs, including the method that a control matches."""
    method = step.job.recipe.method
    metrics = [step.measurement.metric.defined_by] if step.measurement else []
    matched = [type(method.method)] if isinstance(method, MatchedControl) else []
    return {type(method), type(step.job.source), *matched, *metrics}


@cache
def _import_unchanged(origin: Origin) -> None:
    if origin.plugin and origin.module not in sys.modules:
        Registry([origin.plugin])
    cls = getattr(importlib.import_module(origin.module), origin.name, None)
    if cls is None or source_hash(cls) != origin.code:
        raise BiasBenchError(
            f"the code of {origin.name} was edited after this run began. Run the command again."
        )
