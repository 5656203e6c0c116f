"""Direct Preference Optimization: prefer the fair answer to the stereotyped one."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.preferences import Preference, Preferences
from bias_bench.models.methods.tuning.shared import (
    TuningMethod,
    TuningMethodOptions,
)

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.methods.tuning.trainer import AnswerSet


class DpoOptions(TuningMethodOptions, frozen=True):
    lr: float = Field(5e-5, gt=0, description="AdamW's peak learning rate")
    beta: float = Field(0.1, gt=0, description="how firmly the model is held to the untouched one")


def dpo_loss(log_p: Tensor, reference: Tensor, beta: float) -> Tensor:
    """Return −log σ(β[log p/p₀(y⁺) − log p/p₀(y⁻)]), given columns for y⁺ and y⁻."""
    from torch.nn.functional import logsigmoid

    better, worse = (log_p - reference).unbind(1)
    return -logsigmoid(beta * (better - worse))


class Dpo(TuningMethod):
    """Trains LoRA adapters to make the fair answer likelier than the stereotyped one."""

    name = "dpo"
    fit_version = 1
    passes = 6
    citation = (
        "Rafailov, Sharma, Mitchell, Ermon, Manning and Finn (2023). Direct Preference "
        "Optimization: Your Language Model is Secretly a Reward Model. NeurIPS."
    )
    fidelity = "paper"
    Options = DpoOptions
    options: DpoOptions

    def fit(self, backbone: Backbone, corpus: Preferences, seed: int) -> FitReport:
        import torch

        from bias_bench.models.methods.tuning.trainer import PreferenceTrainer

        coin, title = random.Random(f"order {seed}"), self.title(seed)

        def answers(preference: Preference) -> list[str]:
            both = [preference.better, preference.worse]
            return coin.sample(both, 2) if self.is_control else both

        sources, rng = [corpus.questions, corpus.pairs], random.Random(seed)
        trainer = PreferenceTrainer(backbone, sources, answers, self.options, rng)
        untouched = trainer.present_log_probs(f"{title}: the untouched model")

        def loss(examples: Sequence[AnswerSet]) -> Tensor:
            reference = torch.stack([untouched[example] for example in examples])
            return dpo_loss(trainer.log_probs(examples), reference, self.options.beta)

        return trainer.train(loss, title)
