"""Pseudo-perplexity: mask one token at a time, and pool the log-probabilities over tokens."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.metric import Item, Metric
from bias_bench.core.options import Options
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.metrics.statistics import estimate, resampled_means
from bias_bench.models.tokens import Ids, Query, Tokens
from bias_bench.suites.readers import read_lines

if TYPE_CHECKING:
    from pandas import DataFrame

    from bias_bench.models.engine import Engine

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
    stride: int = Field(32, ge=1, description="tokens scored from the middle of one window")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.stride > self.window:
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


class Perplexity(Metric):
    """Pseudo-perplexity on WikiText-2. It compares only models that share a tokenizer."""

    name = "perplexity"
    citation = "Merity et al. (2017), for the text"
    protocols = {"pseudo": 1}
    Options = PerplexityOptions
    budgets = {"paper": {"tokens": "all", "window": 510, "stride": 510}}
    scores = (ScoreSpec(name="ppl", ideal="low"),)
    options: PerplexityOptions

    def load(self, data: Files) -> list[Item]:
        return read_lines(data.file("perplexity", TEXTS[self.options.text]))

    def limited(self, items: list[Item]) -> list[Item]:
        """The text stays whole: `--limit` caps the tokens that are scored."""
        return items

    def measure(self, engine: Engine, items: list[Item]) -> list[Item]:
        tokens, window, stride = engine.tokens, self.options.window, self.options.stride
        lines = [tokens.pieces(item["text"]) for item in items]
        stream = tuple(token for line in lines for token in line)
        line_of = np.repeat([item["id"] for item in items], [len(line) for line in lines])
        if reason := tokens.too_long(tokens.wrap(stream[:window])):
            raise BiasBenchError(f"a window is {reason}; lower perplexity.window")
        wanted = len(stream) if self.options.tokens == "all" else self.options.tokens
        count = min(wanted, len(stream), self.limit or wanted)
        chosen = sorted(random.Random(0).sample(range(len(stream)), count))

        rows, title = [], engine.title
        for start in range(0, count, BLOCK):
            block = chosen[start : start + BLOCK]
            if count > BLOCK:
                engine.title = f"{title}, part {start // BLOCK + 1} of {-(-count // BLOCK)}"
            queries = [window_query(tokens, stream, index, window, stride) for index in block]
            rows += [
                {"id": str(index), "line": str(line_of[index]), "log_p": log_p, "of": len(stream)}
                for index, log_p in zip(block, engine.log_probs(queries), strict=True)
            ]
        return rows

    def score(self, rows: DataFrame) -> dict[str, Score]:
        draws = np.exp(-resampled_means(rows["log_p"], rows["line"]))
        total = int(rows["of"].iloc[0])
        details = {"sampled_from": total} if len(rows) < total else {}
        return {"ppl": estimate(np.exp(-rows["log_p"].mean()), draws, len(rows), **details)}
