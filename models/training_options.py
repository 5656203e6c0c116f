"""The options of the training loop, apart from it so that reading them loads no torch."""

from pydantic import Field

from bias_bench.core.options import Options


class TrainingOptions(Options, frozen=True):
    lr: float = Field(5e-5, gt=0, description="AdamW's peak learning rate")
    warmup: int = Field(5, ge=0, description="steps of warm-up; linear decay follows")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay")
    clip: float = Field(1.0, gt=0, description="the largest gradient norm")
    freeze_embeddings: bool = Field(True, description="leave the token embeddings as they are")
    dropout: bool = Field(False, description="train with the model's dropout on")
