"""Sent-Debias: remove the directions in which a sentence moves when its group is swapped."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.baselines.shared.corpus import WHOLE_CORPUS
from bias_bench.models.methods.baselines.shared.sentence_tuples import (
    SentenceTuples,
    TupleMethod,
    TupleOptions,
)

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone


class SentDebiasOptions(TupleOptions, frozen=True):
    k: int = Field(1, ge=1, description="principal directions to remove")


def bias_subspace(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the principal directions of [tuple, group, dimension], and their variance shares."""
    import torch

    unit = vectors / vectors.norm(dim=-1, keepdim=True)
    residuals = (unit - unit.mean(1, keepdim=True)).flatten(0, 1)
    _, values, directions = torch.linalg.svd(residuals, full_matrices=False)
    rank = int(torch.linalg.matrix_rank(residuals))
    return directions[:rank], values[:rank].square() / values.square().sum()


class SentDebias(TupleMethod):
    """Projects the last layer away from the main direction between swapped sentences."""

    name = "sent-debias"
    fit_version = 2
    citation = (
        "Liang, Li, Zheng, Lim, Salakhutdinov and Morency (2020). Towards Debiasing Sentence "
        "Representations. ACL."
    )
    fidelity = "authors' code"
    random = False
    default_corpus = "sent-debias"
    Options = SentDebiasOptions
    budgets = {"paper": WHOLE_CORPUS}
    options: SentDebiasOptions

    def check_model(self, backbone: Backbone) -> None:
        if self.options.k >= (width := backbone.width):
            raise InputError(f"{self.name}.k would remove all {width} dimensions. Give fewer.")

    def fit(self, backbone: Backbone, corpus: SentenceTuples, seed: int) -> FitReport:
        from bias_bench.models.additions import Projection, add

        k = self.options.k
        vectors, report = self.embedded(backbone, corpus, seed)
        directions, shares = bias_subspace(vectors[0])
        if len(directions) < k:
            raise BiasBenchError(
                f"the swapped sentences differ in {len(directions)} directions, and k is {k}; "
                "give more text, or a lower k"
            )
        add(backbone, Projection.without(directions[:k]))
        return report.model_copy(update={"details": {"variance_shares": shares[:k].tolist()}})
