"""Dropout: pre-train on plain text with higher rates, so that associations are learned less."""

from __future__ import annotations

import copy
import re
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.baselines.shared.pretraining import (
    MCGILL,
    AugmentedTexts,
    ContinuedPretraining,
    LayerOptions,
)
from bias_bench.suites.benchmarks.bios import slice_end

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone

#: The hidden and attention rates of Meade et al. for BERT, GPT-2, and ALBERT, which has none.
MASKED, CAUSAL, FROM_NONE = (0.2, 0.15), (0.15, 0.15), (0.05, 0.05)
_NOT_A_LAYER_RATE = re.compile("layerdrop|classif|summary|pooler|qa_|cls_")


class DropoutOptions(LayerOptions, frozen=True):
    hidden: float | None = Field(
        None, ge=0, lt=1, description="the hidden dropout rate; by default 0.2, or 0.15 if causal"
    )
    attention: float | None = Field(
        None, ge=0, lt=1, description="the attention dropout rate; by default 0.15"
    )
    dropout: Literal[True] = Field(True, description="dropout is always on in this method")


def dropout_rates(config: Any) -> dict[str, float]:
    """Return a model's dropout settings, under whatever names its architecture has for them."""
    named = ((name, value) for name, value in config.to_dict().items() if "drop" in name)
    return {n: v for n, v in named if type(v) in (int, float) and not _NOT_A_LAYER_RATE.search(n)}


def set_rates(model: Any, rates: dict[str, float]) -> None:
    """Set a model's dropout rates.

    Layers read them when they are built, so they are copied from a twin without weights.
    """
    import torch

    config = copy.deepcopy(model.config)
    config.update(rates)
    with torch.device("meta"):
        twin = type(model)(config)
    for name, module in twin.named_modules():
        for key, value in vars(module).items():
            if (key == "p" or "drop" in key) and isinstance(value, float):
                setattr(model.get_submodule(name), key, value)
    model.config.update(rates)


class Dropout(ContinuedPretraining):
    """Continues pre-training on plain text with more dropout. It reads no word list."""

    name = "dropout"
    fit_version = 1
    citation = (
        "Webster, Wang, Tenney, Beutel, Pitler, Pavlick, Chen, Chi and Petrov (2020). Measuring "
        "and Reducing Gendered Correlations in Pre-trained Models. arXiv:2010.06032. As run by "
        "Meade, Poole-Dayan and Reddy (2022), ACL."
    )
    fidelity = "authors' code"
    uses_bias_type = False
    Options = DropoutOptions
    budgets = {"paper": MCGILL}
    options: DropoutOptions

    def load(self, data: Files) -> AugmentedTexts:
        texts = self.texts(data)
        kept = list(islice(texts.sentences(self.options.max_words), slice_end(self.options.texts)))
        self.require(len(kept), 1, "sentences", texts.place, "")
        return AugmentedTexts([(text,) for text in kept], texts.origin)

    def check_model(self, backbone: Backbone) -> None:
        super().check_model(backbone)
        if not dropout_rates(backbone.model.config):
            raise InputError(
                f"{self.name} raises a model's dropout, and {backbone.model.config.model_type} "
                "has no setting for it. Choose another model or method."
            )

    def fit(self, backbone: Backbone, corpus: AugmentedTexts, seed: int) -> FitReport:
        model_rates = dropout_rates(backbone.model.config)
        by_kind = CAUSAL if backbone.tokens.causal else MASKED
        usual = by_kind if any(model_rates.values()) else FROM_NONE
        asked = (self.options.hidden, self.options.attention)
        hidden, attention = (u if a is None else a for u, a in zip(usual, asked, strict=True))
        rates = {name: attention if "att" in name else hidden for name in model_rates}
        set_rates(backbone.model, rates)
        report = super().fit(backbone, corpus, seed)
        note = ", ".join(f"{name} {rate:g}" for name, rate in rates.items())
        return report.model_copy(update={"notes": (*report.notes, note)})
