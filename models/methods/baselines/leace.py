"""LEACE: the affine map nearest to the identity after which all groups have the same mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.baselines.shared.corpus import WHOLE_CORPUS
from bias_bench.models.methods.baselines.shared.sentence_tuples import (
    SentenceTuples,
    TupleMethod,
    TupleOptions,
)

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.additions import Projection
    from bias_bench.models.backbone.backbone import Backbone


class LeaceOptions(TupleOptions, frozen=True):
    shrinkage: bool = Field(True, description="shrink the covariance, which few texts leave noisy")
    tolerance: float = Field(0.01, gt=0, description="weaker singular values are left in place")


def eraser(vectors: Tensor, options: LeaceOptions) -> Projection:
    """Fit r(x) = x − W⁺UUᵀW(x − μ) to vectors with shape [tuple, group, dimension]."""
    import torch
    from concept_erasure import LeaceEraser

    from bias_bench.models.additions import Projection

    # The library would read integer labels as one number, and erase only that.
    one_hot = torch.eye(vectors.shape[1], dtype=vectors.dtype).repeat(len(vectors), 1)
    fitted = LeaceEraser.fit(
        vectors.flatten(0, 1), one_hot, shrinkage=options.shrinkage, svd_tol=options.tolerance
    )
    return Projection(left=fitted.proj_left, right=fitted.proj_right, centre=fitted.bias)


class Leace(TupleMethod):
    """Erases the group from the last layer, with the least change that stops every linear probe."""

    name = "leace"
    fit_version = 2
    citation = (
        "Belrose, Schneider-Joseph, Ravfogel, Cotterell, Raff and Biderman (2023). LEACE: Perfect "
        "linear concept erasure in closed form. NeurIPS."
    )
    fidelity = "authors' code"
    random = False
    Options = LeaceOptions
    budgets = {"paper": WHOLE_CORPUS}
    options: LeaceOptions

    def fit(self, backbone: Backbone, corpus: SentenceTuples, seed: int) -> FitReport:
        from bias_bench.models.additions import add

        vectors, report = self.embedded(backbone, corpus, seed)
        add(backbone, eraser(vectors[0], self.options))
        return report
