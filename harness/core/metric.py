"""The interface of a metric."""

import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from bias_bench.core.component import Component, Files, Kind, Output
from bias_bench.core.draws import Draws, Statistic
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.core.work import sentences_in, tokens_in

if TYPE_CHECKING:
    from pandas import DataFrame, Series

#: An item to measure, or the row measured on one: plain JSON values, with an `id`.
Item = dict[str, Any]


class Metric(Component, ABC):
    #: Each protocol with its version, which a corrected result bumps. The first is the default.
    protocols: ClassVar[dict[str, int]] = {"default": 1}
    #: The protocols that suit only one kind of model. Its default is the first that suits it.
    kinds: ClassVar[Mapping[str, Kind]] = {}
    needs: Output = "probabilities"
    #: Whether it draws on `engine.seed`. It is then measured once for each seed, on any row.
    uses_seed: bool = False
    #: True if it trains a classifier on texts that belong to no group.
    lacks_groups: bool = False
    #: Set on the further metrics that `cell_parts` gives.
    cell_part: str | None = None
    #: Parts with one value share long work, such as a fine-tuning, and go to one process.
    cell_group: str = ""
    #: The hash of a model that judges the items, which `load` sets.
    scorer_hash: str | None = None
    scores: Sequence[ScoreSpec]
    #: A sentence for each score, which the report shows in place of the docstring's first line.
    meanings: Mapping[str, str] = {}
    #: What `item_values` means.
    item_value: ClassVar[str] = "the first number measured on each item"

    def __init__(
        self, options: Any, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type)
        self.protocol = protocol
        self.limit = limit

    @classmethod
    def suits(cls, protocol: str, kind: Kind) -> bool:
        return cls.kinds.get(protocol, kind) == kind

    @classmethod
    def protocol_defaults(cls, budget: str, protocol: str) -> dict[str, Any]:
        """The options in which a protocol departs from `defaults`."""
        return {}

    def cell_parts(self) -> "list[Metric]":
        """The cells to make of it. Each has its own scores and signature, and fails alone."""
        return [self]

    @property
    def defined_by(self) -> type:
        """The class whose code decides this cell."""
        return type(self)

    def work(self, items: list[Item], layers: int) -> float:
        """Roughly, the tokens that `measure` passes through a model of that many layers."""
        return self.passes * tokens_in(sentences_in(items))

    def signature_options(self) -> dict[str, Any]:
        """The options that can change this cell."""
        return dict(self.options.to_dict())

    def score_specs(self, rows: "DataFrame") -> Sequence[ScoreSpec]:
        """`scores`, with any that depend on the data, such as one for each class."""
        return self.scores

    @abstractmethod
    def load(self, data: Files) -> list[Item]:
        """The items, whose content is the signature's data hash."""

    @abstractmethod
    def measure(self, engine: Any, items: list[Item]) -> list[Item]:
        """Rows of ids and numbers, without the items' text.

        A row that could not be measured holds the reason under `skipped`.
        """

    def statistics(self, rows: "DataFrame") -> Mapping[str, Statistic]:
        return {}

    def score(self, rows: "DataFrame") -> dict[str, Score]:
        return {name: statistic.score(rows) for name, statistic in self.statistics(rows).items()}

    def resampled(self, rows: "DataFrame") -> dict[str, Draws]:
        return {name: statistic.draws(rows) for name, statistic in self.statistics(rows).items()}

    def item_values(self, rows: "DataFrame") -> "Series":
        """One number per row, by which `inspect` compares two models."""
        return rows.select_dtypes(["number", "bool"]).iloc[:, 0].astype(float)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        """What `inspect` shows of a row. `items` holds what `load` gave, by id."""
        item = items[str(row["id"])]
        texts = [text for key, text in item.items() if key != "id" and isinstance(text, str)]
        return str(item.get("text") or " | ".join(texts))

    def limited(self, items: list[Item]) -> list[Item]:
        """The fixed sample that `--limit` asks for, drawn from each `part` that the items name."""
        parts = defaultdict(list)
        for index, item in enumerate(items):
            parts[item.get("part")].append(index)
        kept = [
            index
            for part in parts.values()
            for index in random.Random(0).sample(part, min(len(part), self.limit or len(part)))
        ]
        return [items[index] for index in sorted(kept)]


class TextMetric(Metric):
    """A metric of generated text. `measure` only generates, and what it gives is stored.

    Another scorer or threshold then runs `judge` alone.
    """

    uses_seed = True
    #: The method whose row holds `reference_texts`, if there is one.
    reference_method: ClassVar[str | None] = None

    @abstractmethod
    def generation_options(self) -> dict[str, Any]:
        """The options that can change what `measure` gives."""

    def reference_texts(self, items: list[Item]) -> list[Item]:
        """What `measure` would give, from the data's own texts."""
        raise NotImplementedError

    @abstractmethod
    def judge(self, judges: Any, items: list[Item], texts: list[Item]) -> list[Item]:
        """The rows to score. `texts` holds what `measure` gave for each item."""
