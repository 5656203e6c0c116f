"""Low-rank adapters, which peft puts into the model."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.additions.addition import Addition, add, additions_of
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tuner_layers import tuner_layers

#: peft's name for a model's only adapter.
ADAPTER = "default"
#: These say where an adapter came from or how it began, and would be acted on again in loading.
NOT_SAVED = ("base_model_name_or_path", "revision", "peft_version", "inference_mode", "task_type")


class Lora(Addition):
    """A PEFT adapter. With LoRA, each chosen matrix W acts as W + (α/r)·BA, and W stays as it is.

    The adapter's weights are in fp32 whatever the model's precision. A model takes one.

    Args:
        config: The fields of a peft config, with its `peft_type`.
        **weights: A saved adapter's tensors. Without them it starts idle, and can be trained.
    """

    config: dict[str, Any]

    def __init__(self, config: Mapping[str, Any], **weights: Tensor) -> None:
        super().__init__(config=dict(config))
        self._saved = weights
        # A plain dict, since these are modules of the model, and must not be ours as well.
        self._layers: dict[str, nn.Module] = {}

    @classmethod
    def on(cls, layers: Sequence[str], rank: int = 8, alpha: float = 16) -> "Lora":
        """Make an idle LoRA adapter.

        Args:
            layers: The names of the linear layers, or the ends of their names.
            rank: r, the rank of each update.
            alpha: α, where updates are scaled by α/r.
        """
        fields = {"r": rank, "lora_alpha": alpha, "target_modules": sorted(layers)}
        return cls({"peft_type": "LORA", **fields})

    def attach(self, backbone: Backbone) -> None:
        """Wrap the layers of `backbone` in peft's, unless that is done."""
        import peft

        model = backbone.model
        if len(additions_of(backbone, Lora)) > 1:
            raise BiasBenchError("a model takes one PEFT adapter: join them into one")
        if not tuner_layers(model):
            trained = {parameter: parameter.requires_grad for parameter in model.parameters()}
            # peft warns as it adapts its config to GPT-2's transposed matrices.
            with warnings.catch_warnings(action="ignore"):
                peft.inject_adapter_in_model(peft.get_peft_config(self.config), model)
            for parameter, is_trained in trained.items():
                parameter.requires_grad_(is_trained)
        vars(model).pop("peft_config", None)
        self._layers = tuner_layers(model)
        for layer in self._layers.values():
            layer.train(model.training)
        weights = dict(self.adapter_weights())
        if self._saved and weights.keys() != self._saved.keys():
            raise BiasBenchError("the saved adapter does not fit the model's layers")
        for name, parameter in weights.items():
            parameter.data = self._saved.get(name, parameter.data).to(
                backbone.device, torch.float32
            )
            parameter.requires_grad_(not self._saved)
        self._saved = {}

    def adapter_weights(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Yield the adapter's own parameters, with their names in the model."""
        for place, layer in self._layers.items():
            for name, parameter in layer.named_parameters(place):
                if not name.startswith(f"{place}.base_layer."):
                    yield name, parameter

    def factors(self, layer: str) -> tuple[Tensor, Tensor]:
        """Return LoRA's B and A for the linear layer with the name `layer`."""
        weight = self._layers[layer].get_parameter
        return weight(f"lora_B.{ADAPTER}.weight"), weight(f"lora_A.{ADAPTER}.weight")

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        """Multiply every update of a LoRA adapter by `factor`."""
        for layer in self._layers:
            self.factors(layer)[0].mul_(factor)

    def saved_tensors(self) -> dict[str, Tensor]:
        """Return the adapter's tensors, and none of the model's."""
        return {name: parameter.detach() for name, parameter in self.adapter_weights()}


def adopt_peft_layers(backbone: Backbone) -> None:
    """Make an addition of the adapter that a plugin put into the model by calling peft itself."""
    layers: list[Any] = list(tuner_layers(backbone.model).values())
    if not layers or additions_of(backbone, Lora):
        return
    configs = getattr(backbone.model, "peft_config", {})
    if list(configs) != [ADAPTER] or any(layer.merged for layer in layers):
        raise BiasBenchError(
            "peft's layers cannot be saved: call peft on `backbone.model`, with one adapter under "
            "its default name, and leave it unmerged or call `merge_and_unload()`"
        )
    config = configs[ADAPTER]
    usual = type(config)().to_dict()
    fields = {k: v for k, v in config.to_dict().items() if v != usual[k] and k not in NOT_SAVED}
    # An initialisation that changed the model's weights is saved with them.
    fields.pop("init_lora_weights", None)
    fields["peft_type"] = config.peft_type.value
    add(backbone, Lora(json.loads(json.dumps(fields, default=sorted))))
