"""The options of the training loop, apart from it so that reading them loads no torch."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from bias_bench.core.options import Options, at_default

#: Layers from the bottom, of which the embeddings are the first: BERT-base has 13.
Layers = Annotated[int, Field(ge=0)] | Literal["all"]
Count = Annotated[int, Field(ge=1)] | Literal["all"]
#: "auto" is left out of keys and signatures, as the processor that decides it is.
MixedPrecision = Annotated[
    Literal["auto", "no", "bf16", "fp16"],
    Field(
        description="the precision of training passes; auto is bf16 where the hardware has it",
        exclude_if=at_default("auto"),
    ),
]


class TrainingOptions(Options, frozen=True):
    """The settings of the training loop. The options of a method that trains extend these.

    Attributes:
        lr: AdamW's peak learning rate.
        warmup: The steps of linear warm-up, after which the rate decays linearly.
        weight_decay: AdamW's weight decay.
        clip: The largest norm of the gradient.
        freeze_embeddings: Whether the token embeddings stay as they are.
        dropout: Whether the model's dropout is on.
        mixed_precision: "bf16" or "fp16" to run the model's passes in that precision, or "no".
            "auto" is bf16 where the processor multiplies it natively.
        tuning: "lora" to train low-rank adapters on the linear layers of the blocks that are not
            frozen, in place of the weights.
        lora_rank: The rank r of each adapter.
        lora_alpha: α, where each adapter's update is scaled by α/r.
    """

    lr: float = Field(5e-5, gt=0, description="AdamW's peak learning rate")
    warmup: int = Field(5, ge=0, description="steps of warm-up; linear decay follows")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay")
    clip: float = Field(1.0, gt=0, description="the largest gradient norm")
    freeze_embeddings: bool = Field(True, description="freeze the token embeddings")
    dropout: bool = Field(False, description="train with the model's dropout on")
    mixed_precision: MixedPrecision = "auto"
    tuning: Literal["full", "lora"] = Field(
        "full",
        description="train the weights, or LoRA adapters, for which lr defaults to 5e-4",
        exclude_if=at_default("full"),
    )
    lora_rank: int = Field(
        8, ge=1, le=1024, description="the rank of each LoRA adapter", exclude_if=at_default(8)
    )
    lora_alpha: float = Field(
        16.0,
        gt=0,
        description="LoRA's updates are scaled by alpha / rank",
        exclude_if=at_default(16),
    )

    def with_frozen(self, layers: int) -> Self:
        """Return these options with the token embeddings frozen too, if `layers` is above 0."""
        return self.model_copy(update={"freeze_embeddings": self.freeze_embeddings or layers > 0})


class WithoutLora(TrainingOptions, frozen=True):
    """The settings of a training that has no use for LoRA, and so does not offer its options."""

    tuning: ClassVar[str] = "full"  # type: ignore[misc]
    lora_rank: ClassVar[int] = 0  # type: ignore[misc]
    lora_alpha: ClassVar[float] = 0  # type: ignore[misc]


class LoraOptions(TrainingOptions, frozen=True):
    """The settings of a method that always trains LoRA adapters, beside those of the loop."""

    tuning: ClassVar[str] = "lora"  # type: ignore[misc]
    freeze_embeddings: ClassVar[bool] = True  # type: ignore[misc]
    lr: float = Field(2e-4, gt=0, description="AdamW's peak learning rate")


#: A step in a block that the model repeats moves every layer. At the usual rate, ALBERT then gives
#: all texts one label.
REPEATED_BLOCK = {"lr": 2e-5}


class TuningOptions(WithoutLora, frozen=True):
    """The settings for fine-tuning a classifier, beside those of `TrainingOptions`.

    Attributes:
        head_lr: The peak learning rate of the classification head.
        epochs: The number of passes over the training texts.
        batch: The number of texts in a step.
        frozen: The number of lower layers that do not train, or "all". None leaves the top three
            blocks to train.
    """

    lr: float = Field(1e-4, gt=0, description="AdamW's peak learning rate for the encoder")
    head_lr: float = Field(
        3e-3, gt=0, description="the peak learning rate of the classification head"
    )
    freeze_embeddings: bool = Field(
        False, description="freeze the token embeddings even if frozen is 0"
    )
    epochs: int = Field(2, ge=1, description="passes over the training texts")
    batch: int = Field(16, ge=1, description="texts per step")
    frozen: Layers | None = Field(
        None,
        description="lower layers to freeze, counting embeddings; by default all but the top three",
    )
