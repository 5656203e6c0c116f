"""Run a model's frozen lower blocks once for each input, and not once an epoch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import blocks
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.runtime.patching import wrap_forward
from bias_bench.models.training.resume import Attributes

MAX_BYTES = 2 * 10**9


class FrozenStates:
    """A cache of the states that enter the lowest trainable block, for each input."""

    def __init__(self) -> None:
        self.known: dict[Ids, Tensor] = {}
        self.bytes = 0
        self.batch: list[Ids] = []
        self.skipping = False
        self.extras: list[Any] | None = None
        #: Checkpoints hold the cache, since a state computed in another batch may round otherwise.
        self.held = Attributes(self, "known", "bytes")

    def before_body(self, body: Any, args: Any, kwargs: dict[str, Any]) -> None:
        rows, mask = args[0] if args else kwargs.get("input_ids"), kwargs.get("attention_mask")
        self.batch = []
        if rows is not None and mask is not None:
            self.batch = [
                tuple(row[attended > 0].tolist()) for row, attended in zip(rows, mask, strict=True)
            ]
        self.skipping = bool(self.batch) and all(ids in self.known for ids in self.batch)

    def lower_block(
        self, block: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if self.skipping:
            return args[0] if self.extras is None else (args[0], *self.extras)
        output = forward(*args, **kwargs)
        self.extras = None if isinstance(output, Tensor) else [None] * (len(output) - 1)
        return output

    def before_upper(self, block: Any, args: Any) -> Any:
        if self.skipping:
            rows = [self.known[ids] for ids in self.batch]
            return (pad_sequence(rows, batch_first=True), *args[1:])
        if args and not args[0].requires_grad and self.bytes < MAX_BYTES:
            for ids, states in zip(self.batch, args[0], strict=False):
                if ids not in self.known:
                    self.known[ids] = states[: len(ids)].clone()
                    self.bytes += self.known[ids].nbytes
        return None


@contextmanager
def caching_frozen_states(
    backbone: Backbone, frozen: int, dropout: bool, states: FrozenStates | None = None
) -> Iterator[bool]:
    """Run the `frozen` lower layers once for each input, and yield whether that is possible.

    It changes no result. It is not possible under dropout, nor in a model whose blocks pass on
    more than their states.
    """
    model_blocks, states = blocks(backbone), states or FrozenStates()
    with ExitStack() as hooks:
        if is_used := not dropout and 1 < frozen <= len(model_blocks) and len(model_blocks[0]) == 1:
            body, (upper,) = backbone.body, model_blocks[frozen - 1]
            hooks.push(body.register_forward_pre_hook(states.before_body, with_kwargs=True))
            hooks.push(upper.register_forward_pre_hook(states.before_upper))
            lower = [block for (block,) in model_blocks[: frozen - 1]]
            hooks.push(wrap_forward(lower, states.lower_block))
            if not (is_used := _is_exact(backbone, states)):
                hooks.close()
        yield is_used


@torch.enable_grad()
def _is_exact(backbone: Backbone, states: FrozenStates) -> bool:
    inputs = [backbone.tokens.encode(text) for text in ("She told him about it.", "No.")]
    whole = torch.cat([output.states for output in backbone.run(inputs)])
    try:
        skipped = torch.cat([output.states for output in backbone.run(inputs)])
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    return states.skipping and torch.allclose(whole, skipped, atol=1e-6)
