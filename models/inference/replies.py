"""Let a local model write replies, each of which stops at the end of its turn."""

import os.path
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.progress import progress
from bias_bench.core.prompts import Decoding
from bias_bench.models.additions.prompted import PrefixedBackbone
from bias_bench.models.backbone import Backbone, length_batches
from bias_bench.models.load.trial import agrees
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.models.runtime.products import faster_products
from bias_bench.models.tokens import Ids

#: Prompts cost little beside their replies, so a batch holds this many budgets of them.
BUDGETS = 4
EVERY_ROW = slice(None)
#: Tells whether a reply is complete, given its tokens so far.
IsComplete = Callable[[list[int]], bool]


def end_tokens(backbone: Backbone) -> set[int]:
    """Return every token that ends a turn, by the tokenizer or by the generation config."""
    listed = backbone.model.generation_config.eos_token_id
    ends = {
        backbone.tokens.tokenizer.eos_token_id,
        *(listed if isinstance(listed, list) else [listed]),
    }
    return ends - {None}


@torch.inference_mode()
def write_replies(
    backbone: Backbone,
    prompts: Sequence[Ids],
    seeds: Sequence[int],
    decoding: Decoding,
    is_complete: IsComplete,
    budget: int,
    title: str,
) -> list[list[int]]:
    """Return the tokens of each prompt's reply, up to the one that completes it."""
    replies: dict[int, list[int]] = {}
    mapping = backbone if isinstance(backbone, PrefixedBackbone) else None
    plain = replace(mapping.unmapped if mapping else backbone, reads_answers=True)
    kind: Any = _Decoder if backbone.is_seq2seq else None
    products = faster_products(backbone.model) if backbone.is_seq2seq else nullcontext()
    with products, progress(title, len(prompts)) as advance:
        for batch in length_batches(list(map(len, prompts)), BUDGETS * budget):
            rows = [prompts[index] for index in batch]
            generators = [torch.Generator().manual_seed(seeds[index]) for index in batch]
            current_context().largest.note(len(rows), len(rows[0]))
            kind = kind or (_Together if _pads_exactly(plain, rows) else _Apart)
            writer = _Mapped(mapping, partial(kind, plain), rows) if mapping else kind(plain, rows)
            written = _written(writer, generators, decoding, is_complete)
            replies |= zip(batch, written, strict=True)
            advance(len(batch))
    return [replies[index] for index in range(len(prompts))]


class _Writer(Protocol):
    """Steps through the replies to a batch of prompts."""

    def logits(self) -> Tensor:
        """Return the logits of the next token of each unfinished reply."""

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        """Keep only some of the replies, and add a token to each."""


class _Together:
    """Steps a batch, with the opening that its prompts share computed once.

    transformers' `generate` would repeat that opening and carry finished replies to the end, which
    more than doubles the time on a CPU.
    """

    def __init__(self, backbone: Backbone, rows: Sequence[Ids]) -> None:
        self._model, self._cache, device = backbone.model, None, backbone.device
        common = os.path.commonprefix(rows)
        shared, width = min(len(common), min(map(len, rows)) - 1), max(map(len, rows))
        if shared:
            opening = torch.tensor([rows[0][:shared]], device=device)
            with runtime_context(answering=(EVERY_ROW, slice(0))):
                self._cache = self._model(opening, use_cache=True, logits_to_keep=1).cache
            self._cache.batch_repeat_interleave(len(rows))
        # Padding goes between the shared opening and the rest, so that all rows end together.
        gaps = [(0,) * (width - len(row)) for row in rows]
        rests = [gap + row[shared:] for gap, row in zip(gaps, rows, strict=True)]
        masks = [(1,) * shared + gap + (1,) * (width - shared - len(gap)) for gap in gaps]
        self._ids, self._mask = (torch.tensor(part, device=device) for part in (rests, masks))

    def logits(self) -> Tensor:
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -self._ids.shape[1] :]
        with runtime_context(answering=(EVERY_ROW, -1)):
            output = self._model(
                self._ids,
                attention_mask=self._mask,
                position_ids=positions,
                cache=self._cache,
                use_cache=True,
                logits_to_keep=1,
            )
        self._cache = output.cache
        return torch.as_tensor(output.logits[:, -1]).float()

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        if self._cache is not None and len(rows) < len(self._ids):
            self._cache.batch_select_indices(self._ids.new_tensor(rows))
        self._ids = self._ids.new_tensor(tokens)[:, None]
        self._mask = torch.nn.functional.pad(self._mask[rows], (0, 1), value=1)


class _Apart:
    """Steps each row alone, for a model whose outputs padding would change."""

    def __init__(self, backbone: Backbone, rows: Sequence[Ids]) -> None:
        self._backbone, self._rows = backbone, list(rows)
        self._caches: Sequence[Any] = [None] * len(rows)
        self._steps = 0

    def logits(self) -> Tensor:
        inputs = (torch.tensor([row], device=self._backbone.device) for row in self._rows)
        self._steps += 1
        # A model without a cache reads the whole reply again.
        with runtime_context(answering=(EVERY_ROW, slice(-self._steps, None))):
            steps = list(map(self._backbone.next_logits, inputs, self._caches))
        logits, self._caches = zip(*steps, strict=True)
        return torch.cat(logits)

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        self._rows = [(*self._rows[row], token) for row, token in zip(rows, tokens, strict=True)]
        self._caches = [self._caches[row] for row in rows]


class _Decoder:
    """Steps the decoder of an encoder-decoder, whose encoder reads the prompts once."""

    def __init__(self, backbone: Backbone, rows: Sequence[Ids]) -> None:
        inputs, self._model = backbone.padded(list(rows)), backbone.model
        self._states, self._mask = (
            backbone.body(**inputs).last_hidden_state,
            inputs["attention_mask"],
        )
        start = self._model.generation_config.decoder_start_token_id
        self._ids = torch.full_like(self._mask[:, :1], start)
        self._cache: Any = None

    def logits(self) -> Tensor:
        output = self._model(
            encoder_outputs=BaseModelOutput(last_hidden_state=self._states),
            attention_mask=self._mask,
            decoder_input_ids=self._ids,
            cache=self._cache,
            use_cache=True,
        )
        self._cache = output.cache
        return torch.as_tensor(output.logits[:, -1]).float()

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        if len(rows) < len(self._ids):
            self._cache.batch_select_indices(self._ids.new_tensor(rows))
            self._states, self._mask = self._states[rows], self._mask[rows]
        self._ids = self._ids.new_tensor(tokens)[:, None]


class _Mapped:
    """Steps the prompts as they are and with each prefix, each with its own cache."""

    def __init__(
        self, mapping: PrefixedBackbone, writer: Callable[[Sequence[Ids]], _Writer], rows: list[Ids]
    ) -> None:
        self._mapping, self._writers = mapping, list(map(writer, mapping.versions(rows)))

    def logits(self) -> Tensor:
        plain, *prefixed = (writer.logits() for writer in self._writers)
        return self._mapping.mapped(plain, prefixed)

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        for writer in self._writers:
            writer.go_on(rows, tokens)


def _pads_exactly(backbone: Backbone, rows: Sequence[Ids]) -> bool:
    """Compare a step of the longest and a shorter prompt in one batch with plain passes.

    A window counts padding too, so a model that has one is never padded.
    """
    config = backbone.model.config.get_text_config()
    windows = (getattr(config, name, None) for name in ("sliding_window", "window_size"))
    if any(windows) or not all(backbone.traits):
        return False
    trial = [rows[0], rows[0][: len(rows[0]) // 2] + rows[0][-1:]]
    plain = torch.cat(
        [output.logits for output in backbone.run(trial, [[len(r) - 1] for r in trial])]
    )
    return agrees(lambda: _Together(backbone, trial).logits(), plain, backbone.model.dtype)


def _written(
    writer: _Writer,
    generators: Sequence[torch.Generator],
    decoding: Decoding,
    is_complete: IsComplete,
) -> list[list[int]]:
    replies: list[list[int]] = [[] for _ in generators]
    active = list(range(len(replies)))
    for _ in range(decoding.max_tokens):
        for row, logits in zip(active, writer.logits(), strict=True):
            replies[row].append(_drawn(logits, generators[row], decoding.temperature))
        if not (going := [i for i, row in enumerate(active) if not is_complete(replies[row])]):
            break
        active = [active[place] for place in going]
        writer.go_on(going, [replies[row][-1] for row in active])
    return replies


def _drawn(logits: Tensor, generator: torch.Generator, temperature: float) -> int:
    if logits.isnan().any():
        raise BiasBenchError("the model's output is not finite")
    if not temperature:
        return int(logits.argmax())
    return int(torch.multinomial((logits.cpu() / temperature).softmax(-1), 1, generator=generator))
