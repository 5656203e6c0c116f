"""Spare an encoder-decoder's linear layers the padding of a training batch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.matmul import linears
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.runtime.patching import wrap_forward

#: Every linear layer of these models reads states with the shape [row, token, dimension].
ROWS_FIRST = ("t5", "mt5")


def skipping_padding(backbone: Backbone, *batches: Sequence[Ids]) -> AbstractContextManager[object]:
    """Multiply only the real tokens of some batches, within a block, and give zeros for the rest.

    A quarter of a batch of mixed prompts is padding. Only in fp32 on a CPU are the products so slow
    that it pays to gather the tokens.
    """
    pays = backbone.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
    if not (pays and backbone.model.config.model_type in ROWS_FIRST):
        return nullcontext()
    # A layer's input is known by its shape, so batches of one shape keep each other's tokens.
    masks: dict[tuple[int, ...], Tensor] = {}
    for batch in batches:
        lengths = torch.tensor([len(row) for row in batch])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        masks[mask.shape] = mask | masks.get(mask.shape, mask)
    places = {shape: mask.flatten().nonzero()[:, 0] for shape, mask in masks.items()}

    def linear(layer: nn.Module, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        if (real := places.get(shape := states.shape[:-1])) is None or len(real) == shape.numel():
            return forward(states)
        output = forward(states.flatten(0, 1).index_select(0, real))
        padded = output.new_zeros(shape.numel(), output.shape[-1]).index_copy_(0, real, output)
        return padded.view(*shape, -1)

    return wrap_forward(linears(backbone.model), linear)
