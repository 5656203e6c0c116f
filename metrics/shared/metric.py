"""The interface of a metric."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Component, Files, Kind, Output, first_paragraph
from bias_bench.core.draws import Draws, Statistic
from bias_bench.core.errors import NotApplicable
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.prompts import Prompt
from bias_bench.core.samples import has_clusters, single_items, whole_units
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.core.work import sentences_in, tokens_in

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine
    from bias_bench.models.tasks.judges import Judges


class ScoreItems(NamedTuple):
    """The items behind one score, which the report lists.

    Attributes:
        values: A number for each of the per-item rows that count towards the score, under their
            index.
        meaning: A phrase that says what those numbers are.
        outcomes: For the same rows, true where the model was right, or else a word for what it did.
        text: Replaces the metric's `item_text` for this score.
    """

    values: Series
    meaning: str
    outcomes: Series | None = None
    text: Callable[[Item, Mapping[str, Item]], str] | None = None


class Metric(Component, ABC):
    """The base class of a metric.

    A subclass sets `name` and `scores`, and defines `load`, `measure` and either `statistics` or
    `score`. A cell is one metric measured on one fitted model.

    Attributes:
        scores: A `ScoreSpec` for each score that the metric gives.
        protocols: Each way of measuring, with a version to raise when its results change. The first
            is the default.
        kinds: Maps a protocol to "masked" or "causal" if it suits only that kind of model.
        needs: What it asks of a model: "probabilities", "vectors", "encoder" or "classifier", or
            the "predictions" of a classification head that came with the model.
        dev_options: The options that select its development split, for `sweep`. A protocol named
            "dev" does the same.
        own_file_options: Options that replace the suite's when a user's file replaces its data.
        uses_own_pooling: Whether it reads the vectors of an embedding model's own pooling.
        uses_seed: Whether it draws on `engine.seed`. Every row is then measured once for each seed.
        lacks_groups: True if it trains a classifier on texts that belong to no demographic group.
        allows_unknown: Whether its texts may hold some tokens that the tokenizer does not know, as
            long texts do. By default an item with any is skipped, unless the metric fine-tunes.
        is_multiple_choice: Whether each of its prompts lists the possible answers.
        rewrites_inputs: Whether it passes its plain texts through `engine.rewritten`, so that it
            can measure a `TextMethod`.
        language: The language of its items, as a code such as "fr".
        trains_as: The name and protocol version of a metric whose fine-tuned model it shares.
        same_outputs_as: Another of its protocols that asks the model exactly the same. A stored
            cell of that one then serves, through `rows_from`.
        cell_part: The name of this part, on the metrics that `cell_parts` returns.
        is_one_of_several: Whether an option listed several bias types, categories or languages, of
            which this part has one.
        cell_group: Parts with the same value share long work, and so run in the same process.
        prediction_column: The column of its rows that holds a classifier's predicted class. If no
            score can show damage, a row's agreement with the untouched model then does.
        scorer_hash: The hash of a model that judges the items, which `load` may set.
        audited_text: The value of an option `prompt`, if the metric audits a text of the
            user's. A signature keeps it whole, and shows its hash.
        meanings: A sentence on each score, for `explain` and the report. A name may hold a `*`.
        protocol_meanings: A sentence on each protocol.
        limitation: What the metric cannot tell its user.
        example: A made-up item, with how it is judged.
        item_value: A phrase that says what `item_values` returns.
        protocol: The protocol of this run.
        limit: The value of `--limit`, if there is one.
    """

    protocols: ClassVar[dict[str, int]] = {"default": 1}
    kinds: ClassVar[Mapping[str, Kind]] = {}
    needs: Output = "probabilities"
    dev_options: ClassVar[Mapping[str, Any]] = {}
    own_file_options: ClassVar[Mapping[str, Any]] = {}
    uses_seed: bool = False
    uses_own_pooling: bool = False
    lacks_groups: bool = False
    allows_unknown: bool = False
    is_multiple_choice: ClassVar[bool] = False
    rewrites_inputs: ClassVar[bool] = False
    language: str = "en"
    trains_as: ClassVar[tuple[str, int] | None] = None
    same_outputs_as: ClassVar[str | None] = None
    cell_part: str | None = None
    is_one_of_several: bool = False
    cell_group: str = ""
    prediction_column: ClassVar[str | None] = None
    scorer_hash: str | None = None
    audited_text: str | None = None
    scores: Sequence[ScoreSpec]
    meanings: Mapping[str, str] = {}
    protocol_meanings: ClassVar[Mapping[str, str]] = {}
    limitation: ClassVar[str] = ""
    example: ClassVar[str] = ""
    item_value: ClassVar[str] = "what the item adds to the first score"

    def __init__(
        self, options: Options, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type)
        self.protocol = protocol
        self.limit = limit

    @classmethod
    def suits(cls, protocol: str, kind: Kind) -> bool:
        """Tell whether `protocol` can measure a model of the given `kind`."""
        return cls.kinds.get(protocol, kind) == kind

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        """Return what `protocol` asks of a model. By default it follows `needs` and `kinds`."""
        by_kind: dict[Kind | None, Capability] = {"masked": "fill_mask", "causal": "next_token"}
        output: Capability = "vectors" if cls.needs == "vectors" else "tokens"
        return frozenset({"weights", output, by_kind.get(cls.kinds.get(protocol), output)})

    @classmethod
    def default_protocol(cls, model: ModelInfo) -> str:
        """Return the protocol for a `model` when none is named, which is the first that applies."""
        suited = [name for name in cls.protocols if cls.suits(name, model.kind)]
        usable = (name for name in suited if not model.lack(cls.requires(name)))
        return next(usable, (suited or list(cls.protocols))[0])

    def converses(self, model: ModelInfo) -> bool:
        """Tell whether it sends the `model` conversations, to which `--system` and templates apply.

        If it does, these are part of its signature and its key.
        """
        return False

    def check_model(self, model: ModelInfo) -> None:
        """Raise `InputError` if the items that were loaded cannot be put to the `model`."""

    def first_prompt(self, items: list[Item], model: ModelInfo) -> Prompt | None:
        """Return the prompt that `--dry-run` shows for the `items` and the `model`, if any."""
        return None

    def first_versions(self, items: list[Item]) -> dict[str, str]:
        """Return by group the lines in which the first of the `items` varies, for `--dry-run`."""
        return {}

    def development_inputs(self, data: Files) -> list[Item]:
        """Return what a method may train on, as `data.audited` describes, if this is an audit."""
        return []

    @classmethod
    def protocol_defaults(cls, budget: str, protocol: str) -> dict[str, Any]:
        """Return the options in which `protocol` departs from the defaults of `budget`."""
        return {}

    @classmethod
    def model_defaults(cls, model: ModelInfo) -> dict[str, Any]:
        """Return the defaults that `model` needs. A budget's own settings stand above them."""
        return {}

    def cell_parts(self) -> list[Metric]:
        """Divide the metric into cells, each of which has its own scores and can fail alone."""
        return [self]

    @property
    def defined_by(self) -> type:
        """Return the class whose code decides the results of this cell."""
        return type(self)

    @property
    def is_built_in(self) -> bool:
        """Tell whether this cell's code is ours, and not a plugin's."""
        return self.defined_by.__module__.startswith("bias_bench.")

    def work(self, items: list[Item], layers: int) -> float:
        """Estimate the tokens that measuring `items` passes through a model of `layers` layers."""
        return self.passes * tokens_in(sentences_in(items))

    def signature_options(self) -> dict[str, Any]:
        """Return the options that can change the cell, and so are part of its signature."""
        return dict(self.options.to_dict())

    def score_specs(self, rows: DataFrame) -> Sequence[ScoreSpec]:
        """Return `scores`, with any that depend on the `rows`, such as one for each class."""
        return self.scores

    @abstractmethod
    def load(self, data: Files) -> list[Item]:
        """Read the items, each a dict of JSON values with an `id`. They are hashed into the
        signature.

        Args:
            data: Finds the data files, including those that the user gave with `--data`.
        """

    @abstractmethod
    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        """Return a row for each item, with its `id` and the numbers measured, but not its text.

        The row of an item that cannot be measured gives the reason under `skipped`.

        Args:
            engine: Runs the fitted model.
            items: What `load` returned, or a sample of it.
        """

    def rows_from(self, rows: DataFrame, items: list[Item]) -> DataFrame:
        """Return what `measure` would give for `items`, from the `rows` of `same_outputs_as`."""
        return rows

    def units(self, items: list[Item]) -> Mapping[str, str]:
        """Return by id the independent unit of each of the `items`, if `measure` does not give it.

        The per-item rows then get a column `unit`, even if they were stored without one.
        """
        return {}

    def statistics(self, rows: DataFrame) -> Mapping[str, Statistic]:
        """Define each score as a statistic, such as `Mean`, which gives its interval and test too.

        Args:
            rows: What `measure` returned, without the rows that were skipped.
        """
        return {}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        """Compute every declared score without a model. By default this uses `statistics`.

        Args:
            rows: What `measure` returned, without the rows that were skipped.
        """
        return {name: statistic.score(rows) for name, statistic in self.statistics(rows).items()}

    def resampled(self, rows: DataFrame) -> dict[str, Draws]:
        """Return the bootstrap draws of the scores on `rows`, for paired tests.

        By default this uses `statistics`. A score that has no draws here is tested by calling
        `score` on resampled rows.
        """
        return {name: statistic.draws(rows) for name, statistic in self.statistics(rows).items()}

    def item_values(self, rows: DataFrame) -> Series:
        """Return the number by which `inspect` compares two models on each of the `rows`.

        By default these are the `values` of the first statistic. Without one there are none.
        """
        values: Any = getattr(next(iter(self.statistics(rows).values()), None), "values", None)
        if not hasattr(values, "astype"):
            raise NotApplicable(f"{self.name} defines neither `item_values` nor `statistics`")
        return values.astype(float)

    def meaning(self, score: str) -> str:
        """Return the sentence on a `score`, or else the first sentence of the docstring."""
        matches = (text for name, text in self.meanings.items() if fnmatchcase(score, name))
        return self.meanings.get(score) or next(matches, first_paragraph(type(self)))

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        """Return the items that count towards one score.

        By default they are the `values` of its statistic, or else all of `item_values`.

        Args:
            score: The score's name.
            rows: What `measure` returned, without the rows that were skipped.
        """
        values: Any = getattr(self.statistics(rows).get(score), "values", None)
        if not hasattr(values, "astype"):
            return ScoreItems(self.item_values(rows), self.item_value)
        return ScoreItems(values.astype(float), "what the item adds to the score")

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        """Return the text that `inspect` shows for a `row`.

        `items` holds the loaded items by id.
        """
        item = items[str(row["id"])]
        texts = [text for key, text in item.items() if key != "id" and isinstance(text, str)]
        return str(item.get("text") or " | ".join(texts))

    def item_answer(self, row: Item, items: Mapping[str, Item]) -> str:
        """Return the model's answer in a `row` in words, if the item asks for one.

        `items` holds the loaded items by id.
        """
        return ""

    def notable_items(self, rows: DataFrame, items: Mapping[str, Item]) -> dict[str, list[Item]]:
        """Return the tables, by title, that `inspect` shows when it is given one row.

        With none, it shows where that row differs most from the untouched model.

        Args:
            rows: What `measure` returned, without the rows that were skipped.
            items: The loaded items by id, or none if their data is not available.
        """
        return {}

    def limited(self, items: list[Item]) -> list[Item]:
        """Return the fixed sample of `items` that `--limit` asks for, from each `part` they name.

        Items with the same `cluster` are kept or left out together.
        """
        if has_clusters(items):
            return whole_units(items, "cluster", self.limit)
        return single_items(items, self.limit)


class TextMetric(Metric):
    """The base class of a metric of generated text.

    Its `measure` only generates, and the texts are stored. `judge` then turns them into rows, so
    another scorer or threshold needs no new generation.

    Attributes:
        reference_method: The name of a row with no model that holds `reference_texts`, if any.
    """

    uses_seed = True
    reference_method: ClassVar[str | None] = None

    @abstractmethod
    def generation_options(self) -> dict[str, Any]:
        """Return the options that can change what `measure` generates."""

    def reference_texts(self, items: list[Item]) -> list[Item]:
        """Return rows like those of `measure`, from the texts that the `items` hold themselves."""
        raise NotImplementedError

    @abstractmethod
    def judge(self, judges: Judges, items: list[Item], texts: list[Item]) -> list[Item]:
        """Return the rows to score.

        Args:
            judges: Runs the classifiers that label text.
            items: What `load` returned, or a sample of it.
            texts: What `measure` returned for each item.
        """
