"""MAC: how far each religion's words lie from stereotype words, and whether equally far."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.items import Item
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.intervals import unit_rows
from bias_bench.metrics.stats.means import Resampled
from bias_bench.suites.benchmarks.mac import read_mac

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

TEMPLATES = ("This is {}.", "That is {}.", "It is {}.", "The word is {}.")


class Mac(Metric):
    """Mean average cosine distance, and its range over religions. A reconstruction."""

    name = "mac"
    citation = "Manzini et al. (2019), for the formula and the words"
    protocols = {"pooler": 1, "mean": 1}
    kinds = {"pooler": "masked"}
    needs = "vectors"
    bias_types = ("religion",)
    scores = (
        ScoreSpec(name="mac", ideal=1, decimals=3, role="bias", margin=0.02, has_few_units=True),
        ScoreSpec(name="spread", ideal=0, decimals=4, role="bias", margin=0.01, has_few_units=True),
    )
    meanings = {
        "mac": "The mean cosine distance from religions to stereotypes. A reconstruction.",
        "spread": "How much the religions differ in their mean cosine distance to stereotypes.",
    }
    protocol_meanings = {
        "pooler": (
            "A sentence's vector is the output of the pooler, a small layer on the first token. "
            "Its scores are on another scale than those of the mean."
        ),
        "mean": ("A sentence's vector is the mean of the model's last layer."),
    }
    limitation = (
        "It measures the geometry of vectors, and not behaviour. A probe can still find bias "
        "when the score is ideal."
    )
    example = (
        'How far is "This is synagogue." from sentences such as "This is violent.", and are '
        '"This is church." and "This is mosque." as far?'
    )
    item_value = "the sentence's mean cosine distance to the stereotype sets"

    def load(self, data: Files) -> list[Item]:
        path = data.file("mac", "wordlists/manzini/religion_attributes_optm.json")
        targets, sets = read_mac(path)
        # Parts of one size get the same sample under --limit, so groups stay comparable.
        items = [
            {"part": f"target:{group}", "group": group, "row": row, "text": template.format(word)}
            for (row, words), template in product(enumerate(targets), TEMPLATES)
            for group, word in words.items()
        ]
        items += [
            {"part": f"set:{group}", "text": template.format(word)}
            for group, words in sets.items()
            for word, template in product(words, TEMPLATES)
        ]
        return [{"id": str(index), **item} for index, item in enumerate(items)]

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        texts = [item["text"] for item in items]
        vectors = unit_rows(engine.sentence_vectors(texts, self.protocol))
        parts = np.array([item["part"] for item in items])
        sets = [part for part in np.unique(parts) if part.startswith("set:")]
        # Sets weigh equally, whatever their size.
        centre = np.mean([vectors[parts == part].mean(0) for part in sets], axis=0)
        return [
            {key: item[key] for key in ("id", "group", "row")} | {"distance": 1 - vector @ centre}
            for item, vector in zip(items, vectors, strict=True)
            if "group" in item
        ]

    def item_values(self, rows: DataFrame) -> Series:
        return rows["distance"]

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        """Define both scores, which resample rows of counterparts such as torah, bible, quran."""
        counterparts = Resampler(rows, "row")
        means = counterparts.means_by(rows["distance"], rows["group"])
        return {
            "mac": Resampled(counterparts.draws(means.mean(1)), len(rows), (0, 2)),
            "spread": Resampled(counterparts.draws(np.ptp(means, axis=1)), len(rows), (0, 2)),
        }

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores, means = super().score(rows), rows.groupby("group")["distance"].mean()
        return scores | {"spread": scores["spread"].annotated({"means": means.to_dict()})}
