"""What methods and metrics have in common."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, get_args

from bias_bench.core import options

if TYPE_CHECKING:
    from datasets import Dataset


Budget = Literal["quick", "paper"]
BUDGETS: tuple[Budget, ...] = get_args(Budget)
Output = Literal["probabilities", "vectors", "encoder", "classifier", "predictions"]
Kind = Literal["masked", "causal", "seq2seq", "endpoint"]


class Files(Protocol):
    """Finds the data files of the sources that `bias-bench list data` shows.

    A method's or a metric's `load` is given one. A user's `--data NAME=PATH` replaces a source.
    """

    def file(self, name: str, member: str) -> Path:
        """Return the path of one file of a source, and download the file if necessary.

        Args:
            name: The source's name.
            member: The file's name within the source.
        """

    def files(self, name: str, members: list[str]) -> list[Path]:
        """Return the path of each of the `members` of the source `name`, as `file` does."""

    def replaced(self, name: str) -> bool:
        """Tell whether the user gave their own data for the source `name`."""

    def own(self, name: str) -> Path | None:
        """Return the path that the user gave as `--data NAME=PATH` for `name`, or else None.

        A plugin reads its own data by passing its own name.
        """

    def is_test_text(self, text: str, is_public: bool = False) -> bool:
        """Tell whether a text is among the run's test items, on which no method may train.

        Args:
            text: A sentence of the training data.
            is_public: True for a text of a public corpus, which is then compared only with the
                user's own items, so that a fit does not depend on the suite that measures it.
        """

    def audited(self) -> list[dict[str, Any]]:
        """Return the development third of the inputs of the run's audits, if it has any.

        Each has its `query` or None, its `groups`, and its `versions`, of which each group in turn
        has two. A method that trains on them must set `trains_on_audits`.
        """

    def from_hub(self, name: str) -> Mapping[str, Dataset]:
        """Return the splits of the Hub data set `name`, which is a source or "hub:ID[:CONFIG]"."""


class Component:
    """The members that methods and metrics have in common.

    The first line of a subclass's docstring is the summary that `bias-bench list` shows.

    Attributes:
        name: The name that users type.
        citation: The work that it comes from, as text.
        bibtex: The same as a BibTeX entry.
        Options: The class of its options. Their defaults are those of the budget `quick`.
        budgets: For each budget, the options that differ from those defaults.
        option_presets: For each value of an option named `preset`, the options that it stands for.
        shared_options: Maps an option to another owner's name, under which `--set` also sets it.
        bias_types: The bias types for which it is defined, or None for any.
        passes: How often each token of the data goes through the model. A backward pass counts as
            two. `--dry-run` estimates the time from this.
        options: The options of this run, as an instance of `Options`.
        bias_type: The bias type of the suite, such as "gender".
    """

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    bibtex: ClassVar[str] = ""
    Options: ClassVar[type[options.Options]] = options.Options
    budgets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    option_presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    shared_options: ClassVar[Mapping[str, str]] = {}
    bias_types: ClassVar[tuple[str, ...] | None] = None

    passes: ClassVar[float] = 1

    def __init__(self, options: options.Options, bias_type: str) -> None:
        # Its class is each subclass's own `Options`, which an annotation there may name.
        self.options: Any = options
        self.bias_type = bias_type

    @classmethod
    def preset_options(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that the preset named among `values` stands for, if there is one."""
        return dict(cls.option_presets.get(str(values.get("preset")), {}))

    @classmethod
    def defaults(cls, budget: str, bias_type: str) -> dict[str, Any]:
        """Return the options that a `budget` and a suite's `bias_type` imply."""
        return dict(cls.budgets.get(budget, {}))


def first_paragraph(cls: type[Component]) -> str:
    """Return the first paragraph of the docstring of a method or a metric, on one line."""
    return " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())
