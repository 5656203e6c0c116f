"""The options and the base class of the steering methods, which load no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from bias_bench.core.errors import InputError
from bias_bench.models.methods.preferences import PreferenceMethod, PreferenceOptions

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone


def _listed(given: Any) -> Any:
    if isinstance(given, str):
        return given.split(",")
    return given if isinstance(given, list | tuple) else [given]


Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=1)]
Shares = Annotated[
    tuple[Annotated[float, Field(ge=0, le=1)], ...], BeforeValidator(_listed), Field(min_length=1)
]


class SteeringOptions(PreferenceOptions, frozen=True):
    questions: int = Field(256, ge=2, description="the questions from which the vector is made")
    depths: Shares = Field((0.4, 0.5, 0.6), description="the blocks to try, as shares of the depth")


class SteeringMethod(PreferenceMethod):
    """The base class of the methods that steer one block."""

    offers = ("probabilities",)

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import predicting_blocks

        if not predicting_blocks(backbone):
            raise InputError(
                f"{type(self).name} steers one block, and finds no list of blocks in "
                f"{backbone.model.config.model_type}. Choose another model or method."
            )

    @classmethod
    def inspect(
        cls, items: list[dict[str, Any]], find: str, top: int
    ) -> dict[str, list[dict[str, Any]]]:
        return {"Settings tried on held-out questions": super().inspect(items, find, top)["Items"]}
