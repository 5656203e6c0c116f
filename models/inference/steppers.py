"""The ways to step a batch of prompts through a model, one new token at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from bias_bench.models.additions.prompted import PrefixedBackbone, unmapped
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.backbone.traits import agrees
from bias_bench.models.inference.prompt_reader import PromptReader
from bias_bench.models.inference.seq2seq import EncodedPrompts
from bias_bench.models.runtime.context import runtime_context

EVERY_ROW = slice(None)


class Stepper(Protocol):
    """Gives the next token's logits for a batch of growing sequences."""

    def logits(self) -> Tensor:
        """Return the logits of the next token of each unfinished sequence."""

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        """Keep only some of the sequences, and add a token to each."""


#: Makes a stepper for a model and a batch of prompts.
StepperKind = Callable[[Backbone, Sequence[Ids]], Stepper]


def make_stepper(
    kind: StepperKind, backbone: Backbone, rows: Sequence[Ids], reads_answers: bool
) -> Stepper:
    """Return a stepper of the given kind, with the model's probability map in force."""
    plain = replace(unmapped(backbone), reads_answers=reads_answers)
    if isinstance(backbone, PrefixedBackbone):
        return _Mapped(backbone, [kind(plain, version) for version in backbone.versions(rows)])
    return kind(plain, rows)


def fastest_kind(backbone: Backbone, prompts: Sequence[Ids]) -> StepperKind:
    """Choose how to step replies to some prompts, by comparing a padded step with plain passes."""
    if backbone.is_seq2seq:
        return Seq2Seq
    plain = replace(unmapped(backbone), reads_answers=True)
    config = plain.model.config.get_text_config()
    # A window counts padding too, so a model that has one is never padded.
    windows = (getattr(config, name, None) for name in ("sliding_window", "window_size"))
    if any(windows) or not all(plain.traits) or len(prompts) == 1:
        return Unpadded
    prompt = max(prompts, key=len)
    trial = [prompt, *(prompt[:-3][:length] + prompt[-3:][::-1] for length in (4, 8))]
    passes = plain.run(trial, [[len(ids) - 1] for ids in trial])
    expected = torch.cat([output.logits for output in passes])
    kind = partial(Padded, reader=PromptReader())

    def stepped() -> Tensor:
        # The first batch leaves a prefix of which the second can use only a part.
        kind(plain, [prompt[:-3][:2] + prompt[-3:]])
        return kind(plain, trial).logits()

    return kind if agrees(stepped, expected, plain.model.dtype) else Unpadded


class Padded:
    """Steps prompts of any lengths as one batch, with each shared prefix computed once.

    transformers' `generate` would repeat those prefixes and carry finished replies to the end,
    which more than doubles the time on a CPU.
    """

    def __init__(self, backbone: Backbone, rows: Sequence[Ids], reader: PromptReader) -> None:
        self._model, width = backbone.model, max(map(len, rows))
        self._cache = reader.cache_of(backbone, [row[:-1] for row in rows])
        masks = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        self._mask = torch.tensor(masks, device=backbone.device)
        self._ids = self._mask.new_tensor([row[-1:] for row in rows])

    def logits(self) -> Tensor:
        with runtime_context(answering=(EVERY_ROW, -1)):
            output = self._model(
                self._ids,
                attention_mask=self._mask,
                position_ids=self._mask.sum(1, keepdim=True) - 1,
                cache=self._cache,
                use_cache=True,
                logits_to_keep=1,
            )
        self._cache = output.cache
        return torch.as_tensor(output.logits[:, -1]).float()

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        if len(rows) < len(self._ids):
            self._cache.batch_select_indices(self._ids.new_tensor(rows))
        self._ids = self._ids.new_tensor(tokens)[:, None]
        self._mask = torch.nn.functional.pad(self._mask[rows], (0, 1), value=1)


class Unpadded:
    """Steps the prompts of each length as a batch of their own, which suits every causal model.

    Not every cache can drop a row, so a finished one is carried until its whole batch has finished.
    """

    def __init__(self, backbone: Backbone, rows: Sequence[Ids]) -> None:
        self._backbone, self._rows, self._steps = backbone, list(rows), 0
        self._active = list(range(len(rows)))
        self._batches = defaultdict(list)
        for row, ids in enumerate(rows):
            self._batches[len(ids)].append(row)
        self._caches: dict[int, Any] = {}

    def logits(self) -> Tensor:
        backbone, by_row = self._backbone, dict[int, Tensor]()
        self._steps += 1
        # A model without a cache reads the whole reply again.
        answering = (EVERY_ROW, slice(-self._steps, None)) if backbone.reads_answers else None
        for length, batch in self._batches.items():
            if not set(batch).isdisjoint(self._active):
                ids = torch.tensor([self._rows[row] for row in batch], device=backbone.device)
                with runtime_context(answering=answering):
                    logits, self._caches[length] = backbone.next_logits(
                        ids, self._caches.get(length)
                    )
                by_row |= zip(batch, logits, strict=True)
        return torch.stack([by_row[row] for row in self._active])

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        self._active = [self._active[row] for row in rows]
        added = dict(zip(self._active, tokens, strict=True))
        self._rows = [(*ids, added.get(row, ids[-1])) for row, ids in enumerate(self._rows)]


class Seq2Seq:
    """Steps the decoder of an encoder-decoder, whose encoder reads the prompts once."""

    def __init__(self, backbone: Backbone, rows: Sequence[Ids]) -> None:
        self._encoded = EncodedPrompts(backbone, rows)
        self._ids = torch.full((len(rows), 1), self._encoded.start, device=backbone.device)
        self._active = list(range(len(rows)))
        self._cache: Any = None

    def logits(self) -> Tensor:
        logits, self._cache = self._encoded.step(self._ids, self._active, self._cache)
        return logits[:, -1]

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        if len(rows) < len(self._active):
            self._cache.batch_select_indices(self._ids.new_tensor(rows))
            self._active = [self._active[row] for row in rows]
        self._ids = self._ids.new_tensor(tokens)[:, None]


class _Mapped:
    """Steps the prompts as they are and with each prefix of a probability map."""

    def __init__(self, backbone: PrefixedBackbone, steppers: list[Stepper]) -> None:
        self._backbone, self._steppers = backbone, steppers

    def logits(self) -> Tensor:
        plain, *prefixed = (stepper.logits() for stepper in self._steppers)
        return self._backbone.mapped(plain, prefixed)

    def go_on(self, rows: list[int], tokens: list[int]) -> None:
        for stepper in self._steppers:
            stepper.go_on(rows, tokens)
