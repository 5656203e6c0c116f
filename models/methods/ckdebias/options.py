"""CK-Debias's options. The defaults are budget `quick`."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bias_bench.core.options import at_default
from bias_bench.models.training.options import TrainingOptions

QUICK_STEPS = 60
Ablation = Annotated[
    Literal["none", "v1", "v2", "v3", "v4", "v5"], BeforeValidator(lambda given: str(given).lower())
]


class CKOptions(TrainingOptions, frozen=True):
    alpha: float = Field(
        0.7, ge=0, le=1, description="α, L_BP's share of the bias loss; 0.2 for race under quick"
    )
    lambda_: float = Field(0.1, ge=0, alias="lambda", description="λ, the weight of L_Re")
    standardise: bool = Field(
        True, description="weigh each dimension in L_Re by its variance, so that λ suits any model"
    )
    k: int = Field(5, ge=1, description="K, the neighbours of each bundle")
    quantile: float = Field(0.5, gt=0, lt=1, description="θ, as a quantile of top-1 similarity")
    theta: float | None = Field(None, description="an absolute θ, in place of the quantile")
    biased_share: float = Field(
        0.55, gt=0, le=1, description="the share of unaligned bundles used as biased prompts"
    )
    batch: int = Field(8, ge=1, description="aligned bundles per step, and as many biased ones")
    steps: int | None = Field(
        None, ge=1, description=f"overrides epochs; {QUICK_STEPS} if neither is set"
    )
    epochs: float | None = Field(
        None,
        gt=0,
        description="passes over the aligned bundles or the biased prompts, whichever are more",
    )
    bundles: Annotated[int, Field(ge=2)] | Literal["all"] = Field(
        1200, description="the most bundles to train on, drawn by the seed, or all"
    )
    frozen: int = Field(
        0, ge=0, description="lower layers to freeze, counting embeddings", exclude_if=at_default(0)
    )
    max_words: int = Field(16, ge=4, description="the longest sentence of the authors' corpora")
    ablation: Ablation = Field(
        "none",
        description="v1: no L_BP; v2: no L_C; v3: no L_Re; v4: random neighbours; "
        "v5: random prompts",
    )

    def total_steps(self, bundles: int) -> int:
        by_epochs = self.epochs and math.ceil(self.epochs * bundles / self.batch)
        return self.steps or int(by_epochs or QUICK_STEPS)


class KeepOptions(CKOptions, frozen=True):
    keep: float = Field(0.1, ge=0, description="the weight of the keep term")
    vocabulary: float = Field(0.3, ge=0, description="the weight of the vocabulary term")
    keep_batch: int = Field(4, ge=1, description="bundles with pronouns per step")
