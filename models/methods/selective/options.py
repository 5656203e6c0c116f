"""The options of `selective`."""

from pydantic import Field

from bias_bench.models.methods.baselines.shared.corpus import TextOptions
from bias_bench.models.training.options import TrainingOptions
from bias_bench.suites.training.texts import MIN_WORDS


class SelectiveOptions(TextOptions, TrainingOptions, frozen=True):
    steps: int = Field(120, ge=1, description="optimiser steps")
    batch: int = Field(
        8,
        ge=2,
        description="recast sentences per step; as many stated ones, and half of other kinds",
    )
    natural: int = Field(20, ge=0, description="neutral sentences per step, as the corpus has them")
    lr: float = Field(1e-4, gt=0, description="AdamW's peak learning rate")
    warmup: int = Field(10, ge=0, description="steps of warm-up; linear decay follows")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's weight decay")
    frozen: int = Field(1, ge=0, description="lower layers to freeze, counting embeddings")
    odds: float = Field(0.3, ge=0, description="the weight of the errors in the groups' log-odds")
    lean: float = Field(1.5, ge=0, description="the weight of L_lean")
    order: float = Field(2.0, ge=0, description="the weight of L_order")
    alike: float = Field(1.0, ge=0, description="the weight of L_alike")
    keep: float = Field(1.0, ge=0, description="the weight of L_keep")
    roles: int = Field(
        400, ge=0, description="occupations that the model names, to put into sentences"
    )
    names: int = Field(
        200, ge=0, description="first names that the model names, whose gender it must keep"
    )
    max_words: int = Field(30, ge=MIN_WORDS, description="longer sentences are left out")
