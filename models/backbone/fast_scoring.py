"""Leave out of a scoring pass the work that nothing reads.

A linear layer treats each position alone, so it can be given only some: no padding, one copy of a
prefix that causal inputs share, and, after the last attention, only the positions that are read.
Which layers those are is learnt from a trial pass, and checked against the plain model.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import blocks
from bias_bench.models.backbone.matmul import (
    plain_linears,
    quick_linear,
)
from bias_bench.models.backbone.text_pairs import segments_of
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.runtime.context import runtime_context
from bias_bench.models.runtime.patching import wrap_forward

Positions = Sequence[Sequence[int]]
#: A linear layer, and how often the pass has called it before. ALBERT repeats its one block.
Call = tuple[nn.Module, int]

MEMORY_BYTES = 256 * 10**6
#: Choosing rows has a cost, which a smaller saving would not pay.
MOST_KEPT = 0.9
#: A smaller batch spends its time on reading the weights.
LEAST_FILLED = 0.25
TRIAL = ((5, 6, 7, 8, 9), (5, 6, 9), (5, 6, 7, 9))
TRIAL_POSITIONS = ((1, 3), (2,), (0,))


@dataclass
class StateCache:
    """The last block's output for whole batches. Models with equal blocks can share one cache."""

    states: dict[Hashable, Tensor] = field(default_factory=dict)
    bytes: int = 0

    def keep(self, batch: Hashable, states: Tensor) -> None:
        if self.bytes + states.nbytes <= MEMORY_BYTES:
            self.states[batch] = states.cpu()
            self.bytes += states.nbytes


def even_batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Batch as `length_batches` does, but with less padding, by starting a new batch at a new
    length unless the last is small.
    """
    by_length = groupby(sorted(range(len(lengths)), key=lambda i: -lengths[i]), lengths.__getitem__)
    waiting: list[int] = []
    for length, indices in by_length:
        waiting += indices
        if len(waiting) * length >= LEAST_FILLED * budget or length == min(lengths):
            count = math.ceil(len(waiting) / max(budget // lengths[waiting[0]], 1))
            ends = [len(waiting) * part // count for part in range(count + 1)]
            yield from (waiting[start:end] for start, end in pairwise(ends))
            waiting = []


@dataclass
class Layout:
    """Which calls of linear layers in a forward pass have a row for each token, and which come
    after all attention.
    """

    calls: set[Call] = field(default_factory=set)
    final: set[Call] = field(default_factory=set)
    blocks: int = 0
    #: How many values a block returns after its states, if it returns a tuple.
    extras: int | None = None


@torch.inference_mode()
def find_layout(backbone: Backbone) -> Layout | None:
    """Learn a model's layout from a trial pass.

    Return None if skipping work would change its results.
    """
    if backbone.is_seq2seq or not (model_blocks := blocks(backbone)) or len(model_blocks[0]) > 1:
        return None
    inputs = [backbone.tokens.wrap(ids) for ids in TRIAL]
    layout, shape = Layout(), (len(inputs), len(inputs[0]))
    counts: Counter[nn.Module] = Counter()
    in_block: list[tuple[Call, Tensor]] = []

    def linear(module: nn.Module, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        if states.shape[:-1] == shape:
            in_block.append(((module, counts[module]), states))
        counts[module] += 1
        return forward(states)

    def block(_: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        in_block.clear()
        output = forward(*args, **kwargs)
        layout.blocks += 1
        layout.extras = None if isinstance(output, Tensor) else len(output) - 1
        layout.calls |= {call for call, _ in in_block}
        # Queries, keys and values come from one tensor, the first that a linear layer is given.
        layout.final = {call for call, states in in_block if states is not in_block[0][1]}
        return output

    def outputs(model: Backbone) -> Tensor:
        passes = model.run(inputs, TRIAL_POSITIONS if backbone.kind else None)
        return torch.cat([output.logits if backbone.kind else output.states for output in passes])

    # The trial is one batch, even after memory ran out, and is exact.
    with runtime_context(tokens=None, autocast=None):
        with (
            wrap_forward(plain_linears(backbone.body), linear),
            wrap_forward(_blocks(backbone), block),
        ):
            plain = outputs(backbone)
        # What is left out is NaN here, so it shows if anything reads it.
        short = replace(backbone, around=FastScoring(backbone, layout, StateCache(), torch.nan))
        try:
            first, remembered = outputs(short), outputs(short)
        except (RuntimeError, TypeError, ValueError, LookupError):
            return None
    is_exact = all(torch.allclose(output, plain, 1e-4, 1e-3) for output in (first, remembered))
    return layout if is_exact else None


@dataclass(frozen=True)
class FastScoring:
    """A value for `Backbone.around` that skips unread work.

    For an input with positions, only the logits are then meaningful.
    """

    backbone: Backbone
    layout: Layout
    memory: StateCache | None = None
    filler: float = 0.0

    @contextmanager
    def __call__(self, inputs: Sequence[Ids], positions: Positions) -> Iterator[None]:
        with ExitStack() as stack:
            linears = plain_linears(self.backbone.model)
            if inputs:
                batch = _Batch(self, inputs, positions)
                stack.enter_context(wrap_forward(linears, batch.linear))
                stack.enter_context(wrap_forward(_blocks(self.backbone), batch.block))
            else:
                stack.enter_context(wrap_forward(linears, quick_linear))
            yield


class _Batch:
    def __init__(self, shortcuts: FastScoring, inputs: Sequence[Ids], positions: Positions) -> None:
        backbone, self.layout, self.memory = shortcuts.backbone, shortcuts.layout, shortcuts.memory
        self.filler, self.shape = shortcuts.filler, (len(inputs), max(map(len, inputs)))
        self.counts: Counter[nn.Module] = Counter()
        self.blocks = 0
        self.key = (*inputs,), (*map(segments_of, inputs),), (*map(tuple, positions),)
        self.known = self.memory.states.get(self.key) if self.memory else None

        # Under dropout, equal prefixes have different states.
        shares_prefixes = backbone.tokens.causal and not backbone.model.training
        sources = _sources(inputs, shares_prefixes).to(backbone.device)
        self.distinct = sources.flatten().unique(return_inverse=True)
        wanted = positions if any(positions) else [range(len(ids)) for ids in inputs]
        read = [
            row * self.shape[1] + position
            for row, places in enumerate(wanted)
            for position in places
        ]
        self.read = sources.new_tensor(read)
        # A prefix is computed at one of the places where it is read: the others hold nothing.
        kinds, places = sources.flatten()[self.read].unique(return_inverse=True)
        rows = kinds.scatter_reduce(0, places, self.read, "amin", include_self=False)
        self.distinct_read = rows, places

    def linear(self, module: Any, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        call = module, self.counts[module]
        self.counts[module] += 1
        is_final = call in self.layout.final
        rows, places = self.distinct_read if is_final else self.distinct
        is_by_token = call in self.layout.calls and states.shape[:-1] == self.shape
        if not is_by_token or len(rows) > MOST_KEPT * self.shape[0] * self.shape[1]:
            return quick_linear(module, forward, states)
        output = quick_linear(module, forward, states.flatten(0, 1).index_select(0, rows))
        output = output.index_select(0, places)
        return self._spread(output) if is_final else output.unflatten(0, self.shape)

    def block(self, _: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.blocks += 1
        is_last, extras = self.blocks == self.layout.blocks, self.layout.extras
        if self.known is not None:
            states = self._spread(self.known.to(self.read.device)) if is_last else args[0]
            return states if extras is None else (states, *[None] * extras)
        output = forward(*args, **kwargs)
        states = output if extras is None else output[0]
        if is_last and self.memory and states.shape[:-1] == self.shape:
            self.memory.keep(self.key, states.flatten(0, 1)[self.read])
        return output

    def _spread(self, read: Tensor) -> Tensor:
        whole = read.new_full((self.shape[0] * self.shape[1], read.shape[1]), self.filler)
        return whole.index_copy_(0, self.read, read).view(*self.shape, -1)


def _sources(inputs: Sequence[Ids], causal: bool) -> Tensor:
    """Return, for each place of the padded batch, the first place whose states must be the same.

    Padding is given the first place of all, since nothing attends to it.
    """
    width, rows = max(map(len, inputs)), []
    first: dict[tuple[int, int], int] = {}
    for row, ids in enumerate(inputs):
        sources = list(range(row * width, row * width + len(ids)))
        for place, token in enumerate(ids if causal else ()):
            sources[place] = first.setdefault(
                (sources[place - 1] if place else -1, token), sources[place]
            )
        rows.append(sources + [0] * (width - len(ids)))
    return torch.tensor(rows)


def _blocks(backbone: Backbone) -> list[nn.Module]:
    return [block for (block,) in blocks(backbone)]
