"""Task arithmetic: learn the stereotyped answers, and then subtract what was learnt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.preferences import Preference, Preferences
from bias_bench.models.methods.tuning.sft import Sft
from bias_bench.models.methods.tuning.shared import (
    TuningMethodOptions,
)

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone


class TaskVectorOptions(TuningMethodOptions, frozen=True):
    scale: float = Field(-0.5, description="the multiple of the learnt update that is applied")


class TaskVector(Sft):
    """Trains LoRA adapters on stereotyped answers, and subtracts their update."""

    name = "task-vector"
    fit_version = 1
    citation = (
        "Ilharco, Ribeiro, Wortsman, Gururangan, Schmidt, Hajishirzi and Farhadi (2023). Editing "
        "Models with Task Arithmetic. ICLR. We scale an adapter, and not all the weights."
    )
    fidelity = "reconstruction"
    Options = TaskVectorOptions
    options: TaskVectorOptions

    def fit(self, backbone: Backbone, corpus: Preferences, seed: int) -> FitReport:
        from bias_bench.models.additions import Lora, additions_of

        report = super().fit(backbone, corpus, seed)
        additions_of(backbone, Lora)[0].scale(self.options.scale)
        return report

    def answers(self, preference: Preference) -> list[str]:
        return super().answers(preference) if self.is_control else [preference.worse]
