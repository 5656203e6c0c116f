"""Maps on one block's output, at the positions that give the model's answer."""

from typing import Any

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.additions.addition import Addition
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import predicting_blocks
from bias_bench.models.runtime.context import current_context


class BlockMap(Addition):
    """An addition that maps the output of one block, as steering does.

    A subclass defines `forward(states, block)`, which maps the last dimension. After a prompt, the
    map acts from the prompt's last token on. In plain text it acts at every token but the first. In
    an encoder-decoder it acts on the decoder, at every position.

    Attributes:
        block: The index of the block, from 0 at the bottom.
    """

    reads_fp32 = True
    block: int

    def attach(self, backbone: Backbone) -> None:
        """Hook the map onto its block of `backbone`."""
        blocks = predicting_blocks(backbone)
        if not -len(blocks) <= self.block < len(blocks):
            raise BiasBenchError(f"the model has {len(blocks)} blocks, and no block {self.block}")
        self._is_everywhere, self._inputs = backbone.is_seq2seq, dict[str, Any]()
        backbone.body.register_forward_pre_hook(self._before_body, with_kwargs=True)
        blocks[self.block][-1].register_forward_hook(self._after_block, prepend=True)

    def _before_body(self, body: Any, args: Any, kwargs: dict[str, Any]) -> None:
        cache, mask = kwargs.get("cache"), kwargs.get("attention_mask", ())
        is_flat = isinstance(mask, Tensor) and mask.ndim == 2
        self._inputs = {
            "positions": mask.cumsum(1) - 1 if is_flat else kwargs.get("position_ids"),
            "has_past": not is_flat and cache is not None and cache.get_seq_length() > 0,
        }

    def _after_block(self, block: Any, args: Any, output: Any) -> Any:
        states = output if isinstance(output, Tensor) else output[0]
        mapped = self(states.float(), self.block).to(states.dtype)
        mapped = torch.where(self._chosen(states)[..., None], mapped, states)
        return mapped if isinstance(output, Tensor) else (mapped, *output[1:])

    def _chosen(self, states: Tensor) -> Tensor:
        """Return where the map acts, with shape [input, position]."""
        chosen = states.new_ones(states.shape[:2], dtype=torch.bool)
        if self._is_everywhere:
            return chosen
        if (answering := current_context().answering) is not None:
            chosen = ~chosen
            chosen[answering] = True
        elif (positions := self._inputs["positions"]) is not None:
            chosen = chosen & (positions[:, -chosen.shape[1] :] > 0)
        else:
            chosen[:, 0] = self._inputs["has_past"]
        return chosen


class Steering(BlockMap):
    """A map that adds a fixed vector to one block's output.

    Attributes:
        vector: What is added.
    """

    vector: Tensor

    def forward(self, states: Tensor, block: int) -> Tensor:
        """Add the vector to `states`, which are the output of `block`."""
        return states + self.vector


class GatedSteering(Steering):
    """A map that adds its vector only to a state h for which w·h + b is negative.

    Attributes:
        weight: w, from a logistic probe whose class 0 is "biased".
        bias: b, the probe's intercept less the log-odds of its threshold.
    """

    weight: Tensor
    bias: Tensor

    def fires(self, states: Tensor) -> Tensor:
        """Tell for each of the `states` whether the vector is added to it."""
        return states @ self.weight + self.bias < 0

    def forward(self, states: Tensor, block: int) -> Tensor:
        """Add the vector to those `states` of `block` that the probe calls biased."""
        return states + self.fires(states)[..., None] * self.vector
