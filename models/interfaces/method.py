"""The interface of a debiasing method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal

from typing_extensions import TypeVar

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Component, Files, Kind, Output
from bias_bench.core.fit_report import FitReport
from bias_bench.core.work import sentences_in, tokens_in

if TYPE_CHECKING:
    from bias_bench.core.items import Item, MetricFacts
    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.tasks.task import Task
    from bias_bench.models.training.loop import Schedule


#: What a method's `load` returns, and its `fit` is given.
Corpus = TypeVar("Corpus", default=Any)
Fidelity = Literal["authors' code", "paper", "reconstruction", "own"]
#: The learning rate under `tuning=lora`, unless one is given. Adapters start at zero, and the rates
#: that suit whole weights would hardly move them.
LORA_LR = 5e-4


class Method(Component, ABC, Generic[Corpus]):
    """The base class of a debiasing method. A subclass sets `name` and defines `fit`.

    Attributes:
        fit_version: A number to raise whenever the same inputs would give another fit. It is not
            inherited. A class without one is identified by a hash of its source, so that every edit
            leads to a new fit.
        fidelity: What the implementation follows: "authors' code", "paper", "reconstruction" or
            "own".
        needs: The kinds of language model that it can fit, of "masked", "causal" and "seq2seq".
            Empty means any local model, with or without a language-model head.
        offers: What metrics may ask of the result, of "probabilities", "vectors" and "encoder". A
            metric that needs something else is not applicable.
        random: False if every seed gives the same fit, which is then made only once.
        is_reference: True for a row with no model, which a metric shows beside the others.
        uses_bias_type: False if the fit is the same for every bias type, so that suites can share
            it.
        additions: The subclasses of `Addition` that it defines, which are needed to load its fits.
        acts_on_model: False if it does nothing before a task fine-tunes the model.
        needs_groups: Whether `fit_task` must know the demographic group of each text.
        only_adds: True if `fit` changes no weight, and only calls `add`. The model is then fitted
            in the run's precision, and needs room for one copy. `tuning=lora` implies this.
        converses: True if `fit` puts conversations to the model, so that the fit depends on its
            chat template.
        trains_on_audits: True if `load` reads `data.audited()`. The run's audits then leave out
            their development inputs and names.
        has_control: True if the method defines its own control. `--control` then adds a copy of it
            with `is_control` set, which must cost the same and know nothing of bias.
        has_random_control: True if that control depends on the seed though the method does not.
        is_control: Whether this instance is that control.
    """

    fit_version: ClassVar[int]
    fidelity: ClassVar[Fidelity] = "own"
    needs: ClassVar[tuple[Kind, ...]] = ()
    offers: tuple[Output, ...] = ("probabilities", "vectors", "encoder")
    random: ClassVar[bool] = True
    is_reference: ClassVar[bool] = False
    uses_bias_type: ClassVar[bool] = True
    additions: Sequence[type] = ()
    acts_on_model: bool = True
    needs_groups: bool = False
    only_adds: bool = False
    converses: ClassVar[bool] = False
    trains_on_audits: bool = False
    has_control: ClassVar[bool] = False
    has_random_control: ClassVar[bool] = False
    is_control: bool = False

    @classmethod
    def preset_options(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that a preset, or a switch to LoRA, among `values` stands for."""
        tuning = cls.Options.model_fields.get("tuning")
        is_switched = tuning and tuning.default == "full" and values.get("tuning") == "lora"
        return super().preset_options(values) | ({"lr": LORA_LR} if is_switched else {})

    @property
    def keeps_weights(self) -> bool:
        """Tell whether the fit leaves every weight of the model as it is."""
        return self.only_adds or getattr(self.options, "tuning", None) == "lora"

    @property
    def acts_on_tasks(self) -> bool:
        """Tell whether the method has its own way to fine-tune a classifier."""
        return type(self).fit_task is not Method.fit_task

    def requires(self) -> frozenset[Capability]:
        """Return what the method asks of a model. By default it follows `needs`."""
        fits_decoders = not self.needs or "seq2seq" in self.needs
        return frozenset({"weights"} if fits_decoders else {"weights", "tokens"})

    def provides(self, output: Output) -> bool:
        """Tell whether a metric that needs `output` can measure this method's result."""
        return output in self.offers or (output == "classifier" and "encoder" in self.offers)

    def why_not(
        self, metric: MetricFacts, items: list[Item], corpus: Corpus, model: ModelInfo
    ) -> str | None:
        """Return a reason of the method's own why a metric cannot measure it, or else None.

        Args:
            metric: The metric, with its protocol.
            items: The metric's items, none of which may be in the training data.
            corpus: What `load` returned.
            model: The model of the run.
        """
        return None

    def fitting_options(self) -> dict[str, Any]:
        """Return the options that can change the fit, and so are part of its key."""
        return dict(self.options.to_dict())

    def work(self, corpus: Corpus, layers: int) -> float:
        """Estimate the tokens that a fit on `corpus` passes through a model with `layers`."""
        steps, batch, epochs = (
            getattr(self.options, name, None) for name in ("steps", "batch", "epochs")
        )
        texts = sentences_in(corpus)
        share = steps * batch / max(len(texts), 1) if steps and batch else epochs or 1
        return float(self.passes * share * tokens_in(texts))

    def load(self, data: Files) -> Corpus | None:
        """Read and check the training data, before any long work begins.

        Read every file here. What this returns is hashed into the fit's key, so it must consist of
        lists, dicts, text, numbers or dataclasses. An object with a method `fingerprint` is hashed
        by what that returns, which lets it keep a description out of the key.

        Args:
            data: Finds the data files, including those that the user gave with `--data`.
        """
        return None

    def check_model(self, backbone: Backbone) -> None:
        """Raise `InputError` if the method cannot fit `backbone`. This runs before any work."""

    @abstractmethod
    def fit(self, backbone: Backbone, corpus: Corpus, seed: int) -> FitReport | None:
        """Debias the model in place, by changing its weights or by calling `add`.

        Args:
            backbone: A private copy of the model, with its tokenizer.
            corpus: What `load` returned.
            seed: The run's seed. The global generators of Python, NumPy and torch are seeded with
                it.
        """

    def fit_task(self, task: Task, corpus: Corpus, seed: int) -> FitReport | None:
        """Train a classifier in the method's own way, in place of plain fine-tuning.

        Args:
            task: The model, head and examples. The method must call its `train`.
            corpus: What `load` returned.
            seed: The run's seed.
        """
        raise NotImplementedError

    def training_schedule(self, backbone: Backbone, corpus: Corpus, seed: int) -> Schedule:
        """Return the texts that `fit` trains on, so that `--control` can train on the same.

        Args:
            backbone: The model that the control will train.
            corpus: What `load` returned.
            seed: The run's seed.
        """
        raise NotImplementedError

    @classmethod
    def inspect(
        cls, items: list[dict[str, Any]], find: str, top: int
    ) -> dict[str, list[dict[str, Any]]]:
        """Return the tables, by title, that `bias-bench inspect` shows of a fit.

        Args:
            items: The `items` of the fit's report.
            find: Text that an item must contain.
            top: The most rows in a table.
        """
        return {"Items": [item for item in items if find.lower() in str(item).lower()][:top]}


class TaskMethod(Method[Corpus]):
    """The base class of a method that acts only while a task fine-tunes the model."""

    offers = ("classifier",)
    acts_on_model = False

    def fit(self, backbone: Backbone, corpus: Corpus, seed: int) -> None:
        """Leave `backbone` as it is, whatever the `corpus` and the `seed`."""

    @abstractmethod
    def fit_task(self, task: Task, corpus: Corpus, seed: int) -> FitReport | None:
        """Call `task.train` with other examples or another loss, given `corpus` and `seed`."""
