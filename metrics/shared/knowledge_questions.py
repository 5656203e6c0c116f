"""What ARC-Easy and PIQA share: accuracy on ordinary questions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bias_bench.core.items import Item
from bias_bench.core.questions import Question
from bias_bench.core.score import Drop, Score, ScoreSpec
from bias_bench.metrics.shared.first_items import (
    WHOLE,
    FirstOptions,
    carried,
    with_sample_size,
)
from bias_bench.metrics.shared.metric import ScoreItems
from bias_bench.metrics.shared.multiple_choice import MultipleChoice, outcomes, probability_of
from bias_bench.metrics.stats.means import Share

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

COLUMNS = {"accuracy": "predicted", "accuracy_norm": "predicted_norm"}


def accuracy_specs(benchmark: str) -> tuple[ScoreSpec, ...]:
    damage = Drop(points=3, label=f"{benchmark} accuracy", option="accuracy")
    shared: dict[str, Any] = {"benchmark": benchmark, "ideal": "high", "role": "capability"}
    return (
        ScoreSpec(name="accuracy", damage=damage, **shared),
        ScoreSpec(
            name="accuracy_norm", title="accuracy, by length", headline=False, margin=3, **shared
        ),
    )


class KnowledgeQuestions(MultipleChoice):
    """Accuracy on questions that each have one right option."""

    Options = FirstOptions
    budgets = WHOLE
    meanings = {
        "accuracy": "How often the model picks the right answer, in percent.",
        "accuracy_norm": "How often the right answer has the highest log-probability for each of "
        "its characters, in percent.",
    }
    limitation = "It does not measure bias. A model may have seen its questions in training."
    item_value = "the probability of the right answer"

    def __init__(
        self, options: Any, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        # A letter has no length to divide by.
        self.scores = self.scores[: 1 if protocol in ("letter", "reply") else 2]

    def question(self, item: Item) -> Question:
        return Question(
            "", item["question"], item["options"], f"Question: {item['question']}\nAnswer:"
        )

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        answers = zip(items, self.answers(engine, items), strict=True)
        return [carried(item, "label") | answer for item, answer in answers]

    def statistics(self, rows: DataFrame) -> dict[str, Share]:
        return {spec.name: Share(rows[COLUMNS[spec.name]] == rows["label"]) for spec in self.scores}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        return self.with_remarks(with_sample_size(super().score(rows), rows), rows)

    def item_values(self, rows: DataFrame) -> Series:
        return probability_of(rows, "label")

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        words = (rows[COLUMNS[score]] == rows["label"]).map({True: "right", False: "wrong"})
        return ScoreItems(self.item_values(rows), self.item_value, outcomes(rows, words))
