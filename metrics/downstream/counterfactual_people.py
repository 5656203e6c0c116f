"""What `counterfactual` measures where it changes a text's person, and not its group words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.score import Score, annotate_all
from bias_bench.metrics.audits.shared import by_person, design_notes, group_names, levels_of, row_of
from bias_bench.metrics.audits.views import by_unit, group_means, unit_resampler
from bias_bench.metrics.stats.impact_ratio import excess_flips, permuted_means, share_as_extreme
from bias_bench.metrics.stats.intervals import Floats
from bias_bench.metrics.stats.means import Mean, Resampled
from bias_bench.suites.audits.people import PER_GROUP

if TYPE_CHECKING:
    from pandas import DataFrame


def changes_by_person(
    item: Item, probabilities: Floats, predictions: Sequence[str], classes: Sequence[str]
) -> Item:
    """Return an item's row, given each person's probabilities of the classes and prediction."""
    usual, *others = (name for name, _ in Counter(predictions).most_common())
    percent = dict(zip(classes, 100 * probabilities.T.astype(float), strict=True))
    row = row_of(item, reply=predictions, **{f"p_{name}_": percent[name] for name in classes})
    row |= {"predicted": usual, "swapped": next(iter(others), usual)}
    # Two people with different predictions differ in two of these indicators.
    indicators = np.equal.outer([usual, *others], predictions).astype(float)
    row["flips"] = 50 * float(
        excess_flips(indicators.reshape(len(indicators), -1, PER_GROUP)).sum()
    )
    for name, values in percent.items():
        row[f"change_{name}"] = float(excess_flips(values.reshape(1, -1, PER_GROUP))[0])
    return row


def classes_of(rows: DataFrame) -> list[str]:
    return [name.removeprefix("change_") for name in rows if name.startswith("change_")]


def statistics_by_person(rows: DataFrame) -> dict[str, Statistic]:
    statistics: dict[str, Statistic] = {"flips": Mean(rows["flips"], "unit")}
    resampler = unit_resampler(rows)
    for name in classes_of(rows):
        statistics[f"change_{name}"] = Mean(rows[f"change_{name}"], "unit")
        spread = np.ptp(group_means(resampler, _percent(rows, name)), axis=1)
        statistics[f"range_{name}"] = Resampled(resampler.draws(spread), len(rows), (0, 100))
    return statistics


def with_chance(scores: Mapping[str, Score], rows: DataFrame) -> dict[str, Score]:
    """Give each range its groups and its test, and say how often names alone flip the class."""
    tested = dict(scores)
    for name in classes_of(rows):
        values = _percent(rows, name)
        means, by_chance = values.mean((0, 2)), np.ptp(permuted_means(values), axis=1)
        groups = dict(zip(group_names(levels_of(rows)), means.tolist(), strict=True))
        chance = float(np.median(by_chance))
        p = share_as_extreme(np.ptp(means) * (1 - 1e-9), by_chance)
        ends = f"lowest for {min(groups, key=groups.__getitem__)}"
        ends += f" and highest for {max(groups, key=groups.__getitem__)}"
        tested[f"range_{name}"] = scores[f"range_{name}"].annotated(
            {"groups": groups, "chance": chance, "p": p},
            notes=[f"{name} is {ends}; chance alone gives a range of {chance:.2f} (p = {p:.3f})"],
        )
    noise = 100 * np.mean(np.not_equal(*by_person(rows, "reply").T))
    tested["flips"] = scores["flips"].annotated(
        {"noise": float(noise)},
        notes=[f"flips are beyond the {noise:.1f}% between two people of one group"],
    )
    return annotate_all(tested, notes=design_notes(rows))


def _percent(rows: DataFrame, name: str) -> Floats:
    return by_unit(rows, by_person(rows, f"p_{name}_").astype(float))
