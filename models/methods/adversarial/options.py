"""The options of `adversarial`. The defaults are budget `quick`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bias_bench.models.methods.bios_pretraining import BiosPretrainingOptions

PRESETS = {
    "adv1": {"lambda": 1.0, "share": 0.2, "epochs": 2},
    "adv2": {"lambda": 3.0, "share": 0.3, "epochs": 2},
}
Names = Annotated[
    str | None, BeforeValidator(lambda x: ",".join(map(str, x)) if isinstance(x, list) else x)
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
        None, description="one column per attribute, as A,B; unset, the bias type's name or group"
    )
    adversaries: int = Field(1, ge=1, le=32, description="K, the discriminators per attribute")
    diversity: float = Field(10.0, ge=0, description="λ_diff, which keeps those K apart")
    standardise: bool = Field(
        True, description="standardise their input over the batch, so that shrinking hides nothing"
    )
    adversary_steps: int = Field(10, ge=1, description="their steps for each of the encoder's")
    memory: int = Field(12, ge=1, description="the last batches that they train on")
    adversary_lr: float = Field(1e-3, gt=0, description="their learning rate")
    adversary_decay: float = Field(0.1, ge=0, description="their weight decay")
