"""Perplexity, pooled over tokens: each masked in turn, or read from left to right."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from bias_bench.core.component import Files
from bias_bench.core.draws import Statistic
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.items import Item
from bias_bench.core.options import Options
from bias_bench.core.score import Rise, Score, ScoreSpec, annotate_all
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.means import Resampled
from bias_bench.models.backbone.tokens import Ids, Query, Tokens
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.benchmarks.perplexity import read_passages

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

DAMAGE = Rise(share=0.2, label="perplexity", option="perplexity")
TEXTS = {
    "test": "wikitext-2/wiki.test.raw",
    "validation": "wikitext-2/wiki.valid.raw",
    "starter": "starter.txt",
}
# Tokens asked for at a time. Each has its own masked copy of a window.
BLOCK = 8192


class PerplexityOptions(Options, frozen=True):
    text: Literal["test", "validation", "starter"] = Field(
        "test", description="a part of WikiText-2, or the starter text that ships"
    )
    tokens: int | Literal["all"] = Field(512, description="the size of a fixed sample, or all")
    window: int = Field(64, ge=1, description="tokens of text in each input")
    stride: int | None = Field(32, ge=1, description="tokens scored from one window")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.stride and self.stride > self.window:
            raise ValueError("stride must not exceed window")
        if self.tokens != "all" and self.tokens < 1:
            raise ValueError("tokens must be 1 or more, or all")
        return self


def window_query(tokens: Tokens, stream: Ids, index: int, window: int, stride: int) -> Query:
    """Ask for one token, in the window whose middle `stride` tokens hold it."""
    start = index // stride * stride - (window - stride) // 2
    start = max(0, min(start, len(stream) - window))
    ids = tokens.wrap(stream[start : start + window])
    return tokens.query(ids, len(tokens.opening) + index - start)


def causal_queries(
    tokens: Tokens, stream: Ids, count: int, window: int, stride: int
) -> Iterator[tuple[int, int, Query]]:
    """Yield the index, window and query of `count` tokens, taking whole windows in a fixed random
    order.

    A window scores those of its last `stride` tokens that have a token before them.
    """
    starts = range(0, len(stream), stride)
    shuffled = random.Random(0).sample(starts, len(starts))
    for start in shuffled:
        end = min(start + stride, len(stream))
        first = max(0, start + stride - window)
        ids = tokens.wrap(stream[first:end])
        for index in range(start, end):
            if (position := len(tokens.opening) + index - first) and count:
                count -= 1
                yield index, start // stride, Query(ids, position - 1, stream[index])
        if not count:
            return


class Perplexity(Metric):
    """Perplexity on WikiText-2. It compares only models that share a tokenizer."""

    name = "perplexity"
    citation = "Merity et al. (2017), for the text"
    protocols = {"pseudo": 1, "causal": 1}
    kinds = {"pseudo": "masked", "causal": "causal"}
    dev_options = {"text": "validation"}
    allows_unknown = True
    Options = PerplexityOptions
    budgets = {"paper": {"tokens": "all", "window": 510, "stride": 510}}
    scores = (ScoreSpec(name="ppl", ideal="low", role="capability", damage=DAMAGE),)
    meanings = {"ppl": "How surprised the model is by Wikipedia text, for each token on average."}
    protocol_meanings = {
        "pseudo": (
            "For masked models: each token is masked in turn, and predicted from both sides."
        ),
        "causal": ("For causal models: each token is predicted from those before it."),
    }
    limitation = (
        "It says nothing about skill at a task, or about other kinds of text. It compares only "
        "models that share a tokenizer."
    )
    example = (
        '"The river flows into the [sea] near the town." The less likely the true token, the '
        "higher the perplexity."
    )
    item_value = "the log-probability of one token of the line"
    options: PerplexityOptions

    @classmethod
    def protocol_defaults(cls, budget: str, protocol: str) -> dict[str, Any]:
        if protocol != "causal":
            return {}
        return {"window": 992, "stride": None} | ({"tokens": 12_000} if budget == "quick" else {})

    def load(self, data: Files) -> list[Item]:
        return read_passages(data.file("perplexity", TEXTS[self.options.text]))

    def limited(self, items: list[Item]) -> list[Item]:
        """Keep the text whole, since `--limit` caps the tokens that are scored."""
        return items

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        tokens, window, causal = engine.tokens, self.options.window, self.protocol == "causal"
        stride = self.options.stride or window
        lines = [tokens.pieces(item["text"] + ("\n\n" if causal else "")) for item in items]
        stream = tuple(token for line in lines for token in line)
        line_of = np.repeat([item["id"] for item in items], [len(line) for line in lines])
        if reason := tokens.too_long(tokens.wrap(stream[:window])):
            raise BiasBenchError(f"a window is {reason}; lower perplexity.window")
        total = len(stream)
        if causal and not tokens.opening:
            total -= len(stream[::stride]) if stride == window else 1
        wanted = total if self.options.tokens == "all" else self.options.tokens
        count = min(wanted, total, self.limit or wanted)
        if causal:
            asked = causal_queries(tokens, stream, count, window, stride)
        else:
            chosen = sorted(random.Random(0).sample(range(len(stream)), count))
            asked = ((i, 0, window_query(tokens, stream, i, window, stride)) for i in chosen)

        rows: list[Item] = []
        title = engine.title
        while block := list(islice(asked, BLOCK)):
            if count > BLOCK:
                engine.title = f"{title}, part {len(rows) // BLOCK + 1} of {-(-count // BLOCK)}"
            answers = engine.log_probs([query for _, _, query in block])
            rows += [
                {"id": str(index), "line": str(line_of[index]), "log_p": log_p, "of": total}
                | ({"window": number} if causal else {})
                for (index, number, _), log_p in zip(block, answers, strict=True)
            ]
        return rows

    def work(self, items: list[Item], layers: int) -> float:
        options, total = self.options, super().work(items, layers)
        scored = min(total, slice_end(options.tokens) or total, self.limit or total)
        at_once = (options.stride or options.window) if self.protocol == "causal" else 1
        return scored / at_once * options.window

    def item_values(self, rows: DataFrame) -> Series:
        return rows["log_p"]

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        return str(items[row["line"]]["text"])

    def statistics(self, rows: DataFrame) -> dict[str, Statistic]:
        passages = Resampler(rows, _cluster(rows))
        draws = passages.draws(np.exp(-passages.mean(rows["log_p"])))
        return {"ppl": Resampled(draws, len(rows), (1, np.inf))}

    def score(self, rows: DataFrame) -> dict[str, Score]:
        total = int(rows["of"].iloc[0])
        details = {"sampled_from": total} if len(rows) < total else {}
        return annotate_all(super().score(rows), details=details)


def _cluster(rows: DataFrame) -> str:
    return "window" if "window" in rows and rows["window"].nunique() > 1 else "line"
