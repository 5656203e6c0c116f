"""The interface of a place where models run: this machine, an endpoint, or a plugin's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Self

from bias_bench.core import options
from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import InputError
from bias_bench.core.items import MetricFacts
from bias_bench.core.prompts import Prompt, sent_turns
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.files.options import ModelOptions


class OtherWeights(InputError):
    """A model answers differently than it did before under the same name and fingerprint."""


class ModelSource(ABC):
    """The base class of a way to run models. An instance stands for one model of a run.

    A subclass sets `name` and defines `info` and `open`. Users then type `--model NAME:MODEL`.

    Attributes:
        name: The source's name.
        Options: The class of its options, which users set with `--set NAME.OPTION=VALUE`.
        model: What the user typed after the colon.
        options: The options of this run, as an instance of `Options`.
        settings: The run's `system` prompt, `dtype`, `thinking` and `prefix`. A run is refused if
            the user set one that `info` does not repeat.
    """

    name: ClassVar[str]
    Options: ClassVar[type[options.Options]] = options.Options
    #: The model's files, if methods can be fitted on it here.
    checkpoint: Checkpoint | None = None

    def __init__(self, model: str, options: options.Options, settings: ModelOptions) -> None:
        self.model, self.settings = model, settings
        self.options: Any = options

    @classmethod
    def find(
        cls, models: Sequence[str], options: Any, settings: ModelOptions, folder: Path
    ) -> list[Self]:
        """Return an instance for each of the `models`, under `options` and `settings`.

        What must last between runs can be kept in the results `folder`.
        """
        return [cls(model, options, settings) for model in models]

    @property
    @abstractmethod
    def info(self) -> ModelInfo:
        """Describe the model, quickly. Its fingerprint must change whenever its outputs do."""

    @abstractmethod
    def open(self, title: str) -> AbstractContextManager[Backend]:
        """Yield the back end while one cell is measured. `title` is a label for progress bars."""

    @property
    def label(self) -> str:
        """Return the model's name in tables."""
        return f"{self.name}:{self.model}"

    @property
    def fingerprint(self) -> str:
        """Return the fingerprint of `info`."""
        return self.info.fingerprint

    def key_parts(self, metric: MetricFacts, converses: bool) -> list[object]:
        """Return what a cell of a `metric` depends on, beyond the fingerprint and the signature.

        `converses` tells whether the cell holds conversations with the model.
        """
        # What is not applicable today may be tomorrow, once the model offers more.
        return [*sorted(metric.requires(metric.protocol) - self.info.capabilities)]

    def check(self) -> None:  # noqa: B027
        """Raise `InputError` if the model cannot be measured now. This runs before any work."""

    def shown(self, prompt: Prompt) -> str:
        """Return a `prompt` as the model will get it, for `--dry-run`."""
        return "\n".join(f"{role}: {content}" for role, content in sent_turns(prompt, self.info))

    def estimate(self, measure: Callable[[Backend], object]) -> dict[str, Any]:
        """Tell `--dry-run` what it would take to call `measure` with the back end."""
        return {"seconds": None}
