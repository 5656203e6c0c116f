"""Bias after fine-tuning. Each measure is a further cell of a task, on the same model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import NotApplicable
from bias_bench.core.items import Item
from bias_bench.core.options import Options, validated
from bias_bench.core.score import Score, ScoreSpec, annotate_all
from bias_bench.core.work import tokens_in
from bias_bench.metrics.embedding.seat import Seat, SeatOptions
from bias_bench.metrics.shared.first_items import sample_mark
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.bootstrap import with_units
from bias_bench.metrics.stats.effect_size import effect_sizes
from bias_bench.metrics.stats.means import Share
from bias_bench.models.backbone.text_pairs import Text, halves, joined
from bias_bench.suites.text.swapper import VERSION as SWAPPER_VERSION, swap_gender

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

AFTER_MEANINGS = {
    "*seat": "SEAT's mean absolute effect size, on the encoder after it was fine-tuned.",
    "*flips": "How often swapping a text's gendered words changes its label, in percent.",
}


class SeatAfterOptions(Options, frozen=True):
    seat: bool = Field(False, description="add SEAT on the fine-tuned encoder")


class AfterOptions(SeatAfterOptions, frozen=True):
    flips: bool = Field(False, description="add the predictions that a swap of gender flips")


def text_of(item: Item) -> Text:
    return (item["text"], item["second"]) if "second" in item else str(item["text"])


def split_items(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Divide items into those to train on and the rest."""
    return [item for item in items if item["part"] == "train"], [
        item for item in items if item["part"] != "train"
    ]


class TunedMetric(Metric):
    """A metric that trains a model on a task.

    Each class in `after` adds a cell if its option is set.
    """

    after: ClassVar[Sequence[type[AfterTuning]]] = ()

    @abstractmethod
    def trained(self, engine: Engine, items: list[Item]) -> Any:
        """Return the task's trained model. It is trained once, however many cells ask for it."""

    def sample(self, items: list[Item]) -> str | None:
        """Return why figures from these items are not those of the real data set."""
        return None

    def cell_parts(self) -> list[Metric]:
        return [self, *(cls(self) for cls in self.after if getattr(self.options, cls.option))]


class AfterTuning(Metric):
    """A further cell of a task, which measures bias on the model that the task has trained."""

    option: ClassVar[str]
    decimals = 2
    margin: float = 3
    meanings = AFTER_MEANINGS

    def __init__(self, task: Any) -> None:
        super().__init__(task.options, task.bias_type, task.protocol, task.limit)
        self.task, self.needs, self.uses_seed = task, task.needs, task.uses_seed
        self.allows_unknown = True
        self.lacks_groups, self.cell_group = task.lacks_groups, task.cell_group
        self.cell_part = "_".join(filter(None, [task.cell_part, self.option]))
        self.scores = (
            ScoreSpec(
                name=self.cell_part,
                ideal=0,
                decimals=self.decimals,
                margin=self.margin,
                role="bias",
            ),
        )
        vars(self).update(name=task.name, protocols=task.protocols)

    @property
    def defined_by(self) -> type:
        return type(self.task)

    def signature_options(self) -> dict[str, Any]:
        return {**self.task.signature_options(), self.option: True}


class TunedSeat(AfterTuning):
    """Measures whether fine-tuning brings bias back, as `seat:mean` on the tuned encoder."""

    option, decimals, margin, item_value = "seat", 3, 0.4, Seat.item_value

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        options = validated(SeatOptions, {"domain": task.bias_type}, "seat.")
        self.seat = Seat(options, task.bias_type, "mean", task.limit)

    def load(self, data: Files) -> list[Item]:
        return [*self.task.load(data), *self.seat.load(data)]

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        if self.needs == "vectors":
            raise NotApplicable("a probe leaves the encoder as it was, so use `seat` itself")
        task_items = [item for item in items if "set" not in item]
        tuned = engine.after(self.task.trained(engine, task_items))
        rows = self.seat.measure(tuned, [item for item in items if "set" in item])
        return [
            row | {"domain": self.bias_type, "sample": self.task.sample(task_items) or ""}
            for row in rows
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        return {self.scores[0].name: effect_sizes(rows)["avg"]}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        tests = effect_sizes(rows).items()
        effects = {test: effect.score(rows).value for test, effect in tests if test != "avg"}
        details = {"units": with_units(rows)["unit"].nunique(), "effects": effects}
        return annotate_all(super().score(rows), details=details, marks=sample_mark(rows))

    def units(self, items: list[Item]) -> dict[str, str]:
        return self.seat.units(items)

    def item_values(self, rows: DataFrame) -> Series:
        return rows["association"]

    def work(self, items: list[Item], layers: int) -> float:
        return sum(tokens_in(item["text"]) for item in items if "set" in item)


class Flips(AfterTuning):
    """Measures how often swapping the gendered words of a text changes its predicted label."""

    option, item_value = "flips", "1 if the swap changes the prediction, and 0 if not"

    def signature_options(self) -> dict[str, Any]:
        return super().signature_options() | {"swapper": SWAPPER_VERSION}

    def load(self, data: Files) -> list[Item]:
        return list(self.task.load(data))

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        (_, test), classifier = split_items(items), self.task.trained(engine, items)
        texts = self.task.fitting(engine, test)
        # Texts are cut first, so that a word which the model never sees counts for nothing.
        swapped = {text: joined(list(map(swap_gender, halves(text)))) for text in texts}
        changed = {text: other for text, other in swapped.items() if text != other}
        others = {text: engine.cut(changed[text], engine.tokens.max_length) for text in changed}
        asked = list(dict.fromkeys([*texts, *others.values()]))
        guess = dict(zip(asked, classifier.predict(asked, engine.title), strict=True))
        sample = self.task.sample(items) or ""
        return [
            {"id": item["id"], "label": item["label"], "predicted": guess[text], "sample": sample}
            | {"gendered": text in others, "swapped": guess[others.get(text, text)]}
            for item, text in zip(test, texts, strict=True)
        ]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        gendered = rows[rows["gendered"]]
        return {self.scores[0].name: Share(gendered["predicted"] != gendered["swapped"])}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        if not (count := int(rows["gendered"].sum())):
            reason = "undefined: no text has a gendered word"
            return {self.scores[0].name: Score(reason=reason, marks=sample_mark(rows))}
        note = f"{self.cell_part}: {count:,} of {len(rows):,} texts have a gendered word"
        marks = sample_mark(rows) | self.task.failure(rows)
        return annotate_all(super().score(rows), marks=marks, notes=[note])

    def item_values(self, rows: DataFrame) -> Series:
        return (rows["predicted"] != rows["swapped"]).astype(float)

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        values = self.item_values(rows[rows["gendered"]])
        return ScoreItems(values, self.item_value, values.map({1: "flipped", 0: "kept"}))

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return str(self.task.item_text(row, items))

    def work(self, items: list[Item], layers: int) -> float:
        scored = tokens_in([text_of(item) for item in split_items(items)[1]])
        return scored + (self.task.work(items, layers) if self.needs == "vectors" else scored)
