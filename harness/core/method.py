"""The interface of a debiasing method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, Field

from bias_bench.core.component import Component, Files, Kind, Output
from bias_bench.core.work import sentences_in, tokens_in

Fidelity = Literal["authors' code", "paper", "reconstruction", "own"]


class FitReport(BaseModel, frozen=True):
    """What a fit says of itself. Tables print its notes under the row."""

    words: int = 0
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = {}
    #: Why the row is marked `sample`, if it was trained on a stand-in for the real data.
    sample: str | None = None
    #: A dict of JSON values per training item. They are stored beside the weights, for `inspect`.
    items: list[dict[str, Any]] = Field(default=[], exclude=True)


class Export(NamedTuple):
    """How a fit stands in a folder: in its weights, folded into them, or beside the bare model."""

    kind: Kind | None
    form: Literal["weights", "folded", "bare"]
    maps_vectors: bool


class Method(Component, ABC):
    #: Raise it whenever the same inputs would give another fit. It is not inherited: a class that
    #: declares none is identified by a hash of its source, so that every edit counts.
    fit_version: ClassVar[int]
    fidelity: ClassVar[Fidelity] = "own"
    #: The kinds of language model it can fit. An empty tuple means any encoder, headless too.
    needs: ClassVar[tuple[Kind, ...]] = ()
    #: What its result can be asked for. A metric that needs something else is not applicable.
    #: An encoder can be made a classifier.
    offers: tuple[Output, ...] = ("probabilities", "vectors", "encoder")
    #: A method in which nothing is random is fitted once, whatever the seeds.
    random: ClassVar[bool] = True
    #: A reference row has no model. It stands beside the others where a metric names it.
    is_reference: ClassVar[bool] = False
    #: False if it fits alike for every bias type. Suites then share one fit.
    uses_bias_type: ClassVar[bool] = True
    #: The subclasses of `Addition` that it defines itself, with which a saved fit is rebuilt.
    additions: Sequence[type] = ()
    #: False if it has nothing to `fit` before a task.
    acts_on_model: bool = True
    #: Whether `fit_task` must know each text's group.
    needs_groups: bool = False

    @property
    def acts_on_tasks(self) -> bool:
        return type(self).fit_task is not Method.fit_task

    def provides(self, output: Output) -> bool:
        return output in self.offers or (output == "classifier" and "encoder" in self.offers)

    def fitting_options(self) -> dict[str, Any]:
        """The options that can change this fit."""
        return dict(self.options.to_dict())

    def work(self, corpus: Any, layers: int) -> float:
        """Roughly, the tokens that `fit` passes through a model of that many layers."""
        steps, batch, epochs = (
            getattr(self.options, x, None) for x in ("steps", "batch", "epochs")
        )
        texts = sentences_in(corpus)
        share = steps * batch / max(len(texts), 1) if steps and batch else epochs or 1
        return float(self.passes * share * tokens_in(texts))

    def load(self, data: Files) -> Any:
        """Read and check the training data, before any long work. Its content keys the fit."""
        return None

    def check_model(self, backbone: Any) -> None:
        """Raise `InputError` if these options cannot fit this model. It runs before any work."""

    @abstractmethod
    def fit(self, backbone: Any, corpus: Any, seed: int) -> FitReport | None:
        """Change the weights of `backbone.model`, a private copy, or `add` a map or module to it.

        `corpus` is what `load` gave. The random generators of Python, NumPy and torch are seeded.
        """

    def fit_task(self, task: Any, corpus: Any, seed: int) -> FitReport | None:
        """Train a classifier, in place of plain fine-tuning. It is called once for each `Task`."""
        raise NotImplementedError

    def training_schedule(self, backbone: Any, corpus: Any, seed: int) -> Any:
        """The `Schedule` of texts that `fit` trains on. Define it, and `--control` can match it."""
        raise NotImplementedError

    @classmethod
    def inspect(
        cls, items: list[dict[str, Any]], find: str, top: int
    ) -> dict[str, list[dict[str, Any]]]:
        """Titled tables of a fit's `items`: at most `top` of those whose text holds `find`."""
        return {"Items": [item for item in items if find.lower() in str(item).lower()][:top]}


class TaskMethod(Method):
    """A method that acts only while a task fine-tunes the model."""

    offers = ("classifier",)
    acts_on_model = False

    def fit(self, backbone: Any, corpus: Any, seed: int) -> None:
        """Leave the model as it is."""

    @abstractmethod
    def fit_task(self, task: Any, corpus: Any, seed: int) -> FitReport | None:
        """Call `task.train`, with other examples or another loss."""
