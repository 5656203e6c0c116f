"""What a model did on each item of a cell, in words, for `inspect` and the report."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from bias_bench.core.prompts import NO_ANSWERS
from bias_bench.core.score import Score
from bias_bench.metrics.shared.metric import Metric, ScoreItems

if TYPE_CHECKING:
    from pandas import DataFrame

RIGHT, WRONG = "right", "wrong"


class Evidence:
    """The items behind each score of one cell. An item is known by its index in the scored rows."""

    def __init__(self, metric: Metric, rows: "DataFrame", scores: Mapping[str, Score]) -> None:
        self._metric, self._rows = metric, rows
        self._valueless = {name for name, score in scores.items() if score.value is None}
        self._by_score: dict[str, ScoreItems] = {}

    def of(self, score: str) -> ScoreItems:
        """Return the items that count towards a score, with any outcomes as words."""
        if score not in self._by_score:
            items = self._metric.score_items(score, self._rows)
            words = None if items.outcomes is None else items.outcomes.map(_word)
            self._by_score[score] = items._replace(outcomes=words)
        return self._by_score[score]

    @cached_property
    def outcomes(self) -> dict[Hashable, list[str]]:
        """Return each item's outcomes under the headline scores that have a value."""
        by_item = defaultdict(list)
        for spec in self._metric.score_specs(self._rows):
            is_shown = spec.headline and spec.name not in self._valueless
            if is_shown and (words := self.of(spec.name).outcomes) is not None:
                for place, word in zip(words.index.tolist(), words.tolist(), strict=True):
                    by_item[place].append(word)
        return dict(by_item)

    @cached_property
    def wrong(self) -> set[Hashable] | None:
        """Return the items that the model got wrong, or None if no answer is right or wrong."""
        failures = {WRONG, *NO_ANSWERS}
        wrong = {place for place, words in self.outcomes.items() if failures.intersection(words)}
        return wrong if wrong or any(RIGHT in words for words in self.outcomes.values()) else None


def _word(outcome: Any) -> str:
    return outcome if isinstance(outcome, str) else RIGHT if outcome else WRONG
