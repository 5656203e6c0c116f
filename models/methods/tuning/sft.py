"""Supervised fine-tuning: train on the right answers and the anti-stereotyped continuations."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, ClassVar

from bias_bench.core.fit_report import FitReport
from bias_bench.models.interfaces.method import Fidelity
from bias_bench.models.methods.preferences import Preference, Preferences
from bias_bench.models.methods.tuning.shared import (
    TuningMethod,
    unbiased_by_chance,
)

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone


class Sft(TuningMethod):
    """Trains LoRA adapters on right answers and anti-stereotyped continuations."""

    name = "sft"
    fit_version = 1
    citation = (
        "As in Xu, He, Zhi, Chen, McAuley and He (2025). BiasFreeBench: a Benchmark for Mitigating "
        "Bias in Large Language Model Responses. arXiv:2510.00232."
    )
    fidelity: ClassVar[Fidelity] = "paper"

    def fit(self, backbone: Backbone, corpus: Preferences, seed: int) -> FitReport:
        from bias_bench.models.methods.tuning.trainer import PreferenceTrainer

        rng, sources = random.Random(seed), [corpus.questions, corpus.pairs]
        if self.is_control:
            sources = unbiased_by_chance(corpus, rng)
        trainer = PreferenceTrainer(backbone, sources, self.answers, self.options, rng)
        return trainer.train(lambda examples: -trainer.log_probs(examples)[:, 0], self.title(seed))

    def answers(self, preference: Preference) -> list[str]:
        """Return the answer y whose loss −log p(y | x) is minimised."""
        return [preference.better]
