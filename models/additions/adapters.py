"""A bottleneck on the output of each block."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bias_bench.models.additions.addition import Addition
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import blocks

#: The sd of the first layer's weights, as BERT's own were drawn.
INITIAL_SD = 0.02


class Adapters(Addition):
    """A bottleneck adapter after each block, which computes x + U·ReLU(D·x).

    Attributes:
        down: D for each block, with shape [block, bottleneck, width].
        down_bias: The bias that follows D.
        up: U for each block, with shape [block, width, bottleneck].
        up_bias: The bias that follows U.
    """

    reads_fp32 = True
    down: Tensor
    down_bias: Tensor
    up: Tensor
    up_bias: Tensor

    @classmethod
    def idle(cls, backbone: Backbone, bottleneck: int) -> "Adapters":
        """Make adapters of width `bottleneck` for `backbone`, which do nothing until trained."""
        count, width = len(blocks(backbone)), backbone.body.config.hidden_size
        return cls(
            down=nn.Parameter(INITIAL_SD * torch.randn(count, bottleneck, width)),
            down_bias=nn.Parameter(torch.zeros(count, bottleneck)),
            up=nn.Parameter(torch.zeros(count, width, bottleneck)),
            up_bias=nn.Parameter(torch.zeros(count, width)),
        )

    def attach(self, backbone: Backbone) -> None:
        """Hook an adapter onto each block of `backbone`."""
        for index, block in enumerate(blocks(backbone)):
            block[-1].register_forward_hook(partial(self._after_block, index), prepend=True)

    def forward(self, states: Tensor, block: int) -> Tensor:
        """Apply the adapter with the index `block` to that block's output, `states`."""
        narrow = (states @ self.down[block].T + self.down_bias[block]).relu()
        return states + narrow @ self.up[block].T + self.up_bias[block]

    def _after_block(self, index: int, block: Any, args: Any, output: Any) -> Any:
        states = output if isinstance(output, Tensor) else output[0]
        adapted = self(states.float(), index).to(states.dtype)
        return adapted if isinstance(output, Tensor) else (adapted, *output[1:])
