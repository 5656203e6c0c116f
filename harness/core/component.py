"""What methods and metrics have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, get_args

from bias_bench.core import options

Budget = Literal["quick", "paper"]
BUDGETS: tuple[Budget, ...] = get_args(Budget)
Output = Literal["probabilities", "vectors", "encoder", "classifier"]
Kind = Literal["masked", "causal"]


class Files(Protocol):
    """Finds the files of the sources that `list data` shows, or what `--data` puts for them."""

    def file(self, name: str, member: str) -> Path: ...

    def files(self, name: str, members: list[str]) -> list[Path]: ...

    def replaced(self, name: str) -> bool: ...

    def own(self, name: str) -> Path | None: ...

    def from_hub(self, name: str) -> Mapping[str, Any]: ...


class Component:
    """The docstring's first line is the summary that `list` shows."""

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    bibtex: ClassVar[str] = ""
    Options: ClassVar[type[options.Options]] = options.Options
    #: For each budget, the options that differ from those in `Options`.
    budgets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    #: For each value of an option named `preset`, the options that it stands for.
    option_presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    #: Options that also take the value which `--set` gives them under another owner's name.
    shared_options: ClassVar[Mapping[str, str]] = {}
    #: The bias types for which it is defined. None means any.
    bias_types: ClassVar[tuple[str, ...] | None] = None

    #: Passes through the model for each token of the data, by which `--dry-run` guesses the time.
    passes: ClassVar[float] = 1

    def __init__(self, options: Any, bias_type: str) -> None:
        self.options = options
        self.bias_type = bias_type

    @classmethod
    def preset_options(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The options that the preset among `values` stands for, if they name one."""
        return dict(cls.option_presets.get(str(values.get("preset")), {}))

    @classmethod
    def defaults(cls, budget: str, bias_type: str) -> dict[str, Any]:
        """The options that a budget and a suite's bias type imply."""
        return dict(cls.budgets.get(budget, {}))
