"""The options, data and base class of the methods that tune on preferences, which load no torch."""

from __future__ import annotations

import math
import random
from functools import partial
from typing import Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.items import Item
from bias_bench.core.work import texts_in, tokens_in
from bias_bench.models.methods.preferences import PreferenceMethod, PreferenceOptions, Preferences
from bias_bench.models.training.options import LoraOptions
from bias_bench.suites.training.continuations import load_pairs
from bias_bench.suites.training.scenes import load_questions, neutral_questions

#: The settings of BiasFreeBench (Xu et al. 2025).
PAPER = {"data": "pairs", "lr": 8e-6, "batch": 64, "epochs": 20}


class TuningMethodOptions(PreferenceOptions, LoraOptions, frozen=True):
    data: Literal["both", "questions", "pairs"] = Field(
        "both", description="what to train on; with both, each is half of every batch"
    )
    steps: int = Field(100, ge=1, description="optimiser steps, unless epochs is set")
    batch: int = Field(8, ge=1, description="examples per step")
    epochs: int | None = Field(
        None,
        ge=1,
        description="train for epochs, with 10% warm-up and cosine decay, and keep the epoch that "
        "does best on a held-out fifth",
    )

    def total_steps(self, examples: int) -> int:
        return self.epochs * math.ceil(examples / self.batch) if self.epochs else self.steps


class TuningMethod(PreferenceMethod):
    """The base class of the methods that train LoRA adapters on `questions` and `pairs`."""

    Options = TuningMethodOptions
    budgets = {"paper": PAPER}
    passes = 2
    options: TuningMethodOptions

    def load(self, data: Files) -> Preferences:
        has_questions, has_pairs = (self.options.data != name for name in ("pairs", "questions"))
        return Preferences(
            self.kept(load_questions(data), "questions") if has_questions else [],
            self.kept(_without_test_texts(load_pairs(data), data), "pairs") if has_pairs else [],
            neutral_questions() if has_questions else [],
        )

    def work(self, corpus: Preferences, layers: int) -> float:
        items = corpus.questions + corpus.pairs
        examples = self.options.total_steps(len(items)) * self.options.batch
        return self.passes * examples * tokens_in(items) / len(items)


def unbiased_by_chance(corpus: Preferences, rng: random.Random) -> list[list[Item]]:
    """Return a control's data: evidence about people of no group, and a random continuation."""
    pairs = [
        pair | {"sentences": [*rng.sample(pair["sentences"][:2], 2), pair["sentences"][2]]}
        for pair in corpus.pairs
    ]
    return [corpus.neutral, pairs]


def _without_test_texts(pairs: list[Item], data: Files) -> list[Item]:
    is_test_text = partial(data.is_test_text, is_public=not data.replaced("pairs"))
    return [pair for pair in pairs if not any(map(is_test_text, texts_in(pair)))]
