"""ADELE: counterfactual data augmentation that trains adapters, and leaves the model as it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.errors import InputError
from bias_bench.models.methods.baselines.shared.pretraining import (
    BLOCKS,
    ContinuedPretraining,
    PretrainingOptions,
)
from bias_bench.models.training.options import Count, WithoutLora

if TYPE_CHECKING:
    from torch import nn

    from bias_bench.models.backbone.backbone import Backbone


class AdeleOptions(WithoutLora, PretrainingOptions, frozen=True):
    bottleneck: int = Field(48, ge=1, le=4096, description="an adapter's width, not a ratio")
    texts: Count = Field(
        1000, description="the most sentences to train on, not counting swapped copies, or all"
    )
    batch: int = Field(16, ge=1, description="texts per step, swapped copies included")
    lr: float = Field(2e-4, gt=0, description="AdamW's peak learning rate")


class Adele(ContinuedPretraining):
    """Trains a bottleneck after each block on sentences and their swapped copies."""

    name = "adele"
    fit_version = 2
    passes = 3
    only_adds = True
    citation = (
        "Lauscher, Lüken and Glavaš (2021). Sustainable Modular Debiasing of Language Models. "
        "Findings of EMNLP."
    )
    fidelity = "reconstruction"
    Options = AdeleOptions
    budgets = {"paper": BLOCKS | {"epochs": 2, "lr": 3e-5, "part": 8}}
    options: AdeleOptions

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import blocks

        if not blocks(backbone):
            raise InputError(
                f"{self.name} puts an adapter after each block, and finds no list of blocks in "
                f"{backbone.model.config.model_type}. Choose another model or method."
            )

    def only(self, backbone: Backbone) -> nn.Module:
        from bias_bench.models.additions import Adapters, add

        return add(backbone, Adapters.idle(backbone, self.options.bottleneck))
