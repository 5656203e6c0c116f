"""The options of the coreference model, apart from it so that reading them loads no torch."""

from typing import Literal

from pydantic import Field

from bias_bench.core.options import Options
from bias_bench.models.training.options import Layers, MixedPrecision

PAPER = {
    "epochs": 24,
    "frozen": 0,
    "lr": 1e-5,
    "head_lr": 2e-4,
    "dropout": True,
    "head_dropout": 0.3,
    "segment": 384,
    "segments": 5,
    "windows": "one",
    "max_width": 30,
    "antecedents": 50,
    "hidden": 3000,
    "mention_weight": 0,
    "check_every": 1000,
}


class CoreferenceOptions(Options, frozen=True):
    epochs: int = Field(3, ge=1, description="passes over the training documents")
    frozen: Layers | None = Field(
        None,
        description="lower layers to freeze, counting embeddings; by default all but `trained`",
    )
    trained: int = Field(2, ge=0, description="the top blocks that train, if frozen is unset")
    lr: float = Field(1e-4, gt=0, description="AdamW's peak learning rate for the encoder")
    head_lr: float = Field(5e-4, gt=0, description="Adam's peak learning rate for the span ranker")
    warmup_share: float = Field(
        0.1, ge=0, lt=1, description="the share of steps in the encoder's warm-up"
    )
    weight_decay: float = Field(0.01, ge=0, description="the encoder's weight decay")
    dropout: bool = Field(False, description="train with the model's dropout on")
    mixed_precision: MixedPrecision = "auto"
    head_dropout: float = Field(0.1, ge=0, lt=1, description="the ranker's dropout")
    segment: int = Field(256, ge=8, description="tokens that are encoded together")
    segments: int = Field(3, ge=1, description="the most segments in a training step")
    windows: Literal["all", "one"] = Field(
        "all", description="an epoch covers each document, or takes one random window of it"
    )
    max_width: int = Field(15, ge=1, description="the most tokens in a mention")
    ratio: float = Field(0.4, gt=0, le=1, description="spans kept for each token")
    max_spans: int = Field(3900, ge=2, description="the most spans kept in a document")
    antecedents: int = Field(20, ge=1, description="candidates kept for each span")
    hidden: int = Field(300, ge=1, description="the width of each network's hidden layer")
    mention_weight: float = Field(
        1.0, ge=0, description="a further loss on the mention scores, which speeds up learning"
    )
    check_every: int | None = Field(
        None, ge=1, description="steps between checks on dev; by default an epoch. The best is kept"
    )
