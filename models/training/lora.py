"""What `tuning=lora` changes in training: the parameters that move, and the model to compare to."""

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.additions import Lora, add, additions_of, untouched
from bias_bench.models.additions.addition import is_added
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import blocks, linear_layers, predicting_blocks
from bias_bench.models.backbone.tuner_layers import base_layers
from bias_bench.models.training.options import TrainingOptions


def train_only_lora(backbone: Backbone, options: TrainingOptions) -> Lora:
    """Freeze the model's own weights, and return its adapter.

    If it has none yet, one is put on each linear layer of a block that was not frozen.
    """
    if not additions_of(backbone, Lora):
        layers = linear_layers(backbone, blocks(backbone) + predicting_blocks(backbone))
        if not (names := [name for name, layer in layers.items() if layer.weight.requires_grad]):
            raise BiasBenchError("LoRA finds no linear layer in a block that is not frozen")
        add(backbone, Lora.on(names, options.lora_rank, options.lora_alpha))
    with base_layers(backbone.model):
        for name, parameter in backbone.model.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and is_added(name))
    adapter: Lora = additions_of(backbone, Lora)[0]
    return adapter


def reference_model(backbone: Backbone, options: TrainingOptions) -> Backbone:
    """Return the model as it is before training, which under LoRA needs no second copy."""
    return untouched(backbone) if options.tuning == "lora" else backbone.frozen_copy()
