"""The data of Context-Debias and ADEPT: a pool of sentences for each group, and one of targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from pydantic import Field

from bias_bench.models.methods.baselines.shared.corpus import TextOptions
from bias_bench.models.training.options import Count, TrainingOptions
from bias_bench.suites.training.texts import Origin

if TYPE_CHECKING:
    from torch import Tensor


MIN_POOL = 5
#: The most of a pool that is held out: the papers' 1,000 sentences would leave a small one empty.
HELD_OUT_SHARE = 0.2


class PoolOptions(TextOptions, TrainingOptions, frozen=True):
    texts: Count = Field(280, description="the most sentences in a pool, or all")
    epochs: int = Field(1, ge=1, description="passes over the smallest pool of sentences")
    steps: int | None = Field(
        None, ge=1, description="the number of training steps, which overrides epochs"
    )
    batch: int = Field(8, ge=2, description="sentences of one pool that make a loss")
    accumulate: int = Field(1, ge=1, description="batches per step")
    held_out: int = Field(
        1000, ge=1, description="sentences held out of each pool, a fifth of it at most"
    )
    check_every: int = Field(500, ge=1, description="steps between checks; the best model is kept")


class Occurrence(NamedTuple):
    """A sentence, with the span of its group word or target word."""

    text: str
    span: tuple[int, int]


class Batch(NamedTuple):
    """Sentences from one pool. `is_target` tells whether that is the pool of target words."""

    is_target: bool
    examples: Sequence[Occurrence]
    starts_epoch: bool = False


@dataclass(frozen=True)
class Pools:
    """The sentences to train on and to check on.

    Each list has a pool for each group, and then the pool of targets.
    """

    train: list[list[Occurrence]]
    held_out: list[list[Occurrence]]
    origin: Origin


class States(NamedTuple):
    """A sentence's states with shape [layer, position, dimension], and its word's with shape
    [layer, dimension].
    """

    sentence: Tensor
    word: Tensor
