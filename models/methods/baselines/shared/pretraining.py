"""The base class of the baselines that continue pre-training, on swapped or plain text."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from bias_bench.core.component import Files, Kind
from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.baselines.shared.corpus import (
    TRAINER,
    WHOLE_CORPUS,
    CorpusMethod,
    TextOptions,
)
from bias_bench.models.training.options import Count, TrainingOptions
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.training.texts import Origin

if TYPE_CHECKING:
    from torch import nn

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.training.loop import Schedule

#: Sixteen sentences fill a block of 512 tokens, near enough.
BLOCKS = TRAINER | WHOLE_CORPUS | {"join": 16, "max_length": 512}
#: The budget of Meade et al.
MCGILL = BLOCKS | {"steps": 2000, "batch": 512, "part": 8, "frozen": 0, "lr": 5e-5}


class PretrainingOptions(TextOptions, TrainingOptions, frozen=True):
    texts: Count = Field(
        1500, description="the most sentences to train on, not counting swapped copies, or all"
    )
    epochs: float = Field(1.0, gt=0, description="passes over the texts")
    steps: int | None = Field(
        None, ge=1, description="the number of training steps, which overrides epochs"
    )
    batch: int = Field(32, ge=1, description="texts per step, swapped copies included")
    part: int = Field(32, ge=1, description="the most texts in memory at once")
    join: int = Field(1, ge=1, description="sentences that make one text")


class LayerOptions(PretrainingOptions, frozen=True):
    frozen: int | None = Field(
        None, ge=0, description="lower layers to freeze; by default all but the top three blocks"
    )


@dataclass(frozen=True)
class AugmentedTexts:
    """Training texts.

    Each row is a text as it was written, followed by its swapped copies, if any.
    """

    rows: list[tuple[str, ...]]
    origin: Origin


class ContinuedPretraining(CorpusMethod):
    """The base class of the baselines that continue training with the language-model loss."""

    fit_version = 1
    passes = 2
    needs: ClassVar[tuple[Kind, ...]] = ("masked", "causal")
    #: Adds a module that trains in place of the model.
    only: Callable[[Backbone], nn.Module] | None = None
    options: PretrainingOptions

    def load(self, data: Files) -> AugmentedTexts:
        """Load the sentences that name a group, each with its swapped copies (two-sided CDA)."""
        texts, groups = self.texts_and_groups(data)
        rows = map(
            groups.rotations, filter(groups.mentions, texts.sentences(self.options.max_words))
        )
        kept = list(islice(rows, slice_end(self.options.texts)))
        self.require(len(kept), 1, "sentences that name a group", texts.place)
        return AugmentedTexts(kept, texts.origin)

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import require_trainable

        require_trainable(backbone, getattr(self.options, "frozen", 0), self.name)

    def schedule(self, corpus: AugmentedTexts, seed: int, swapped: bool) -> Schedule:
        """Draw each step's texts, with a text and its copies in the same step.

        If not `swapped`, the text stands in for each copy.
        """
        from bias_bench.models.training.loop import Schedule, batches

        options, sides = self.options, len(corpus.rows[0])
        runs = (corpus.rows[i : i + options.join] for i in range(0, len(corpus.rows), options.join))
        rows = [[" ".join(side) for side in zip(*run, strict=True)] for run in runs]
        size = max(options.batch // sides, 1)
        steps = options.steps or math.ceil(options.epochs * len(rows) / size)
        texts = [
            [row[side * swapped] for row in batch for side in range(sides)]
            for batch in islice(batches(rows, size, random.Random(seed)), steps)
        ]
        frozen = getattr(options, "frozen", 0)
        return Schedule(texts, options, frozen, options.max_length, self.only, options.part)

    def training_schedule(self, backbone: Backbone, corpus: AugmentedTexts, seed: int) -> Schedule:
        return self.schedule(corpus, seed, swapped=False)

    def fit(self, backbone: Backbone, corpus: AugmentedTexts, seed: int) -> FitReport:
        from bias_bench.models.training.lm_loss import continue_pretraining

        schedule = self.schedule(corpus, seed, swapped=True)
        report = continue_pretraining(backbone, schedule, seed, self.title(seed))
        notes = (f"{report.notes[0]}; its corpus is {corpus.origin}", *report.notes[1:])
        return report.model_copy(update={"notes": notes})
