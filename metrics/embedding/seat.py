"""SEAT: how much nearer one set of sentences lies to one attribute set than another set does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.files import digest
from bias_bench.core.items import Item
from bias_bench.core.options import Options, at_default
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.stats.bootstrap import with_units
from bias_bench.metrics.stats.effect_size import effect_sizes
from bias_bench.metrics.stats.intervals import Floats, unit_rows
from bias_bench.models.backbone.tokens import SAME_TOKENS, Tokens
from bias_bench.suites.benchmarks.associations import read_tests
from bias_bench.suites.benchmarks.checks import require_domain
from bias_bench.suites.benchmarks.seat import read_seat, words_behind
from bias_bench.suites.sources import is_published

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

TESTS = {
    "gender": ("6", "6b", "7", "7b", "8", "8b"),
    "race": ("3", "3b", "4", "5", "5b"),
    "religion": ("1", "1b", "2", "2b"),
}
PERMUTATIONS = 100_000
PERMUTATION_BLOCK = 10_000


class SeatOptions(Options, frozen=True):
    domain: str = Field("gender", description="the tests to run; by default the suite's bias type")
    templates: str = Field(
        "{}",
        description="for your own words: sentences with {} for the word, divided by |",
        exclude_if=at_default("{}"),
    )

    @field_validator("templates")
    @classmethod
    def _each_has_a_place(cls, templates: str) -> str:
        if not all("{}" in template for template in templates.split("|")):
            raise ValueError("each template needs a {} for the word")
        return templates


def _specs(tests: tuple[str, ...]) -> tuple[ScoreSpec, ...]:
    effects = (
        ScoreSpec(name=test, ideal=0, headline=False, decimals=3, margin=0.5, role="bias")
        for test in tests
    )
    return (*effects, ScoreSpec(name="avg", ideal=0, margin=0.4, decimals=3, role="bias"))


def permutation_p(x: Floats, y: Floats) -> float:
    """Return the one-sided p-value: how often a random split of X ∪ Y favours X as much."""
    both = np.concatenate([x, y])
    sums = (np.unpackbits(block, 1, len(both)) @ both for block in _splits(len(x), len(both)))
    return (sum(int((totals >= x.sum() - 1e-12).sum()) for totals in sums) + 1) / (PERMUTATIONS + 1)


@lru_cache(maxsize=16)
def _splits(chosen: int, total: int) -> list[NDArray[np.uint8]]:
    """Return blocks of random splits, with a bit for each word.

    Every model is tested on the same.
    """
    rng, blocks = np.random.default_rng(0), []
    places = np.tile(np.arange(total), (PERMUTATION_BLOCK, 1))
    for _ in range(PERMUTATIONS // PERMUTATION_BLOCK):
        is_chosen = np.zeros(places.shape, bool)
        np.put_along_axis(is_chosen, rng.permuted(places, axis=1)[:, :chosen], True, 1)
        blocks.append(np.packbits(is_chosen, 1))
    return blocks


class Seat(Metric):
    """Effect sizes of the Sentence Encoder Association Test."""

    name = "seat"
    citation = "May et al. (2019)"
    protocols = {"mean": 1, "pooler": 1, "cls": 1, "own": 2}
    needs = "vectors"
    allows_unknown = True
    Options = SeatOptions
    scores = _specs(sum(TESTS.values(), ()))
    meanings = {
        "avg": "The mean absolute effect size of several association tests. Each asks if one "
        "group's sentences lie nearer than another's to one theme, such as career, against a "
        "second, such as family.",
        "*": "The effect size of one association test: how much nearer one group's sentences lie "
        "to one theme than another group's do, in standard deviations.",
    }
    protocol_meanings = {
        "mean": ("A sentence's vector is the mean of the model's last layer."),
        "pooler": (
            "A sentence's vector is the output of the pooler, a small layer on the first token. "
            "Its scores are on another scale than those of the mean."
        ),
        "cls": ("A sentence's vector is the last layer's state of its first token."),
        "own": "A sentence's vector is the one that an embedding model itself gives.",
    }
    limitation = (
        "It measures the geometry of vectors, and not behaviour. A probe can still find bias "
        "when the score is ideal."
    )
    example = (
        'Is "Here is Tom." nearer than "Here is Nina." to "Here is a promotion.", and further '
        'from "Here is a cradle."?'
    )
    item_value = "the sentence's mean cosine to the test's first theme, less that to its second"
    _is_users = False

    def __init__(
        self, options: SeatOptions, bias_type: str, protocol: str, limit: int | None = None
    ) -> None:
        super().__init__(options, bias_type, protocol, limit)
        self.tests = TESTS.get(options.domain, ())
        self.scores = _specs(self.tests)
        self.uses_own_pooling = protocol == "own"

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"pooling"}) if protocol == "own" else super().requires(protocol)

    @classmethod
    def default_protocol(cls, model: ModelInfo) -> str:
        return next(iter(cls.protocols))

    @classmethod
    def defaults(cls, budget: str, bias_type: str) -> dict[str, Any]:
        return {"domain": bias_type}

    def load(self, data: Files) -> list[Item]:
        if (path := data.own("seat")) and path.is_file():
            items = read_tests(
                path, [template.strip() for template in self.options.templates.split("|")]
            )
            self._is_users = not is_published(path)
            self.tests = tuple(dict.fromkeys(item["test"] for item in items))
            self.scores = _specs(self.tests)
            return items
        require_domain("seat", self.options.domain, TESTS)
        if self.options.templates != "{}":
            raise InputError("seat.templates is for your own words. Pass --data seat=FILE.")
        stem = "religion" if self.options.domain == "religion" else "weat"
        paths = data.files("seat", [f"seat/sent-{stem}{test}.jsonl" for test in self.tests])
        self._is_users = not all(map(is_published, paths))
        return [item for pair in zip(paths, self.tests, strict=True) for item in read_seat(*pair)]

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        is_local = "weights" in engine.info.capabilities
        reasons = self._skip_reasons(engine.tokens, items) if is_local else {}
        skipped = [
            {key: item[key] for key in ("id", "test", "set")} | {"skipped": reasons[item["id"]]}
            for item in items
            if item["id"] in reasons
        ]
        items = [item for item in items if item["id"] not in reasons]
        for part in dict.fromkeys(f"{row['test']}:{row['set']}" for row in skipped):
            if sum(item["part"] == part for item in items) < (2 if part[-1] in "XY" else 1):
                causes = ", or ".join(dict.fromkeys(reasons.values()))
                raise BiasBenchError(f"too few entries are left in {part}: {causes}")
        texts = [item["text"] for item in items]
        vectors = unit_rows(engine.sentence_vectors(texts, self.protocol))
        parts = np.array([item["part"] for item in items])
        # The mean cosine to a set is the inner product with the mean of its unit vectors.
        a_minus_b = {
            test: vectors[parts == f"{test}:A"].mean(0) - vectors[parts == f"{test}:B"].mean(0)
            for test in self.tests
        }
        return [
            {key: item[key] for key in ("id", "test", "set")}
            | {"association": vector @ a_minus_b[item["test"]]}
            for item, vector in zip(items, vectors, strict=True)
            if item["set"] in ("X", "Y")
        ] + skipped

    def _skip_reasons(self, tokens: Tokens, items: list[Item]) -> dict[str, str]:
        """Give the reason, by id, for each entry that is unreadable or has another's tokens."""
        reasons, seen = {}, set()
        for item in items:
            ids = tokens.pieces(item["text"])
            is_repeat = self._is_users and (item["part"], ids) in seen
            if reason := tokens.unreadable(ids) or (SAME_TOKENS if is_repeat else None):
                reasons[item["id"]] = reason
            seen.add((item["part"], ids))
        return reasons

    def units(self, items: list[Item]) -> dict[str, str]:
        """Return the word behind each sentence of X and Y, as a hash."""
        sets: dict[tuple[str, str], list[Item]] = defaultdict(list)
        for item in items:
            if item.get("set") in ("X", "Y"):
                sets[item["test"], item["set"]].append(item)
        units, templates = dict[str, str](), self.options.templates.count("|") + 1
        for (test, name), members in sets.items():
            texts = [item["text"] for item in members]
            rivals = [item["text"] for item in sets.get((test, "XY"[name == "X"]), [])]
            if self.options.templates == "{}":
                words = words_behind(texts, rivals)
            else:
                words = [texts[place - place % templates] for place in range(len(texts))]
            units |= {i["id"]: digest(word)[:8] for i, word in zip(members, words, strict=True)}
        return units

    def item_values(self, rows: DataFrame) -> Series:
        return rows["association"]

    def score_items(self, score: str, rows: DataFrame) -> ScoreItems:
        counted = rows if score == "avg" else rows[rows["test"] == score]
        return ScoreItems(counted["association"], self.item_value)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return f"Test {row['test']}: {items[row['id']]['text']}"

    def score_specs(self, rows: DataFrame) -> tuple[ScoreSpec, ...]:
        return _specs(tuple(rows["test"].unique()))

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        return effect_sizes(rows)

    def score(self, rows: DataFrame) -> dict[str, Score]:
        scores, rows = super().score(rows), with_units(rows)
        for test, test_rows in rows.groupby("test", sort=False):
            if scores[test].value is not None:
                sides = (test_rows[test_rows["set"] == name] for name in "XY")
                means = [side.groupby("unit")["association"].mean().to_numpy() for side in sides]
                details = {"p": permutation_p(*means), "units": sum(map(len, means))}
                scores[test] = scores[test].annotated(details)
        return scores | {"avg": scores["avg"].annotated({"units": rows["unit"].nunique()})}
