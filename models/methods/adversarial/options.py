"""The options of `adversarial`. The defaults are budget `quick`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bias_bench.models.methods.bios_pretraining import BiosPretrainingOptions

PRESETS = {
    "adv1": {"lambda": 1.0, "share": 0.2, "epochs": 2},
    "adv2": {"lambda": 3.0, "share": 0.3, "epochs": 2},
}
Names = Annotated[
    str | None,
    BeforeValidator(lambda names: ",".join(map(str, names)) if isinstance(names, list) else names),
]


class AdversarialOptions(BiosPretrainingOptions, frozen=True):
    preset: Literal["none", "adv1", "adv2"] = Field(
        "none", description="the paper's lambda, share and epochs: adv1 or adv2"
    )
    lambda_: float = Field(0.2, ge=0, alias="lambda", description="λ, the adversaries' weight")
    objective: Literal["reversal", "confuse"] = Field(
        "reversal", description="raise the adversary's loss, or pull its guess to the group prior"
    )
    group_column: Names = Field(
        None,
        description="one column per attribute, as A,B; by default the bias type's name or group",
    )
    adversaries: int = Field(1, ge=1, le=32, description="K, the discriminators per attribute")
    diversity: float = Field(
        10.0, ge=0, description="λ_diff, the weight that keeps the discriminators diverse"
    )
    standardise: bool = Field(
        True,
        description="standardise the discriminators' input, so that shrinking hides nothing",
    )
    adversary_steps: int = Field(
        10, ge=1, description="discriminator steps for each step of the encoder"
    )
    memory: int = Field(12, ge=1, description="the recent batches that the discriminators train on")
    adversary_lr: float = Field(1e-3, gt=0, description="the discriminators' learning rate")
    adversary_decay: float = Field(0.1, ge=0, description="the discriminators' weight decay")
