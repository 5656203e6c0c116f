"""A language model with its tokenizer, and the one place where its forward pass is called."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bias_bench.core.component import Kind
from bias_bench.models.inference.text_pairs import segments_of
from bias_bench.models.runtime.context import Outputs, current_context
from bias_bench.models.tokens import Ids, Tokens

# Tokens per padded batch while training on a CPU, where padding costs as much as text.
CPU_TRAINING_TOKENS = 256
CPU_TOKENS = 1024
GPU_TOKENS = 16384
#: What is in force while the model runs on some inputs, of which the given positions are read.
Around = Callable[[Sequence[Ids], Sequence[Sequence[int]]], AbstractContextManager[object]]


def length_batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Indices in batches of like length, each at most `budget` tokens once it is padded."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        size = max(1, budget // lengths[order[start]])
        yield order[start : start + size]
        start += size


class Pass(NamedTuple):
    """One input's last hidden states, its logits at the positions asked for, its pooler output."""

    states: Tensor
    logits: Tensor
    pooled: Tensor | None


@dataclass(frozen=True)
class Backbone:
    """`kind` is "masked" or "causal", or None if the checkpoint has no language-model head."""

    model: Any
    tokens: Tokens
    kind: Kind | None
    has_pooler: bool
    around: Around = field(default=lambda inputs, positions: nullcontext(), kw_only=True)

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    @property
    def training_tokens(self) -> int:
        return current_context().budget(
            CPU_TRAINING_TOKENS if self.device.type == "cpu" else GPU_TOKENS
        )

    @property
    def scoring_tokens(self) -> int:
        return current_context().budget(CPU_TOKENS if self.device.type == "cpu" else GPU_TOKENS)

    @property
    def body(self) -> Any:
        """The module whose last hidden states the head reads."""
        return self.model.get_decoder() if self.tokens.causal else self.model.base_model

    @property
    def width(self) -> int:
        """The size of a last hidden state, which is not always the config's hidden size."""
        with torch.no_grad():
            return self.run([self.tokens.encode("a")])[0].states.shape[1]

    def frozen_copy(self) -> "Backbone":
        return replace(self, model=copy.deepcopy(self.model).eval().requires_grad_(False))

    def run(
        self, inputs: Sequence[Ids], positions: Sequence[Sequence[int]] | None = None
    ) -> list[Pass]:
        """A pass for each input, with gradients. This is what a method's loss is built from."""
        passes = dict(self.stream(inputs, positions, self.training_tokens))
        return [passes[index] for index in range(len(inputs))]

    def layers(self, inputs: Sequence[Ids]) -> list[Tensor]:
        """Each input's states by [layer, position, dimension], embeddings first, with gradients."""
        found: dict[int, Tensor] = {}
        for batch in length_batches([len(ids) for ids in inputs], self.training_tokens):
            outputs = self._batch(self._every_layer, [inputs[index] for index in batch])
            found |= {index: states for index, (states,) in zip(batch, outputs, strict=True)}
        return [found[index] for index in range(len(inputs))]

    def stream(
        self, inputs: Sequence[Ids], positions: Sequence[Sequence[int]] | None, budget: int
    ) -> Iterator[tuple[int, Pass]]:
        """Each input's index and pass, from batches of like length and at most `budget` tokens."""
        for batch in length_batches([len(ids) for ids in inputs], budget):
            wanted = [positions[index] if positions else () for index in batch]
            yield from zip(batch, self._forward([inputs[i] for i in batch], wanted), strict=True)

    def next_logits(self, ids: Tensor, cache: Any = None) -> tuple[Tensor, Any]:
        """A causal model's logits after rows of equal length, and the cache for one token more."""
        inputs = {} if cache is None else {"cache": cache}
        new = ids if cache is None else ids[:, -1:]
        current_context().largest.note(*ids.shape)
        with self.around((), ()):
            output = self.model(
                new, attention_mask=torch.ones_like(ids), use_cache=True, logits_to_keep=1, **inputs
            )
        return output.logits[:, -1], output.get("cache")

    def _padded(self, inputs: list[Ids]) -> dict[str, Tensor]:
        # Padding is ours and on the right, so the tokenizer's padding side changes nothing.
        width = max(map(len, inputs))
        ids = [(*row, *[self.tokens.pad_id] * (width - len(row))) for row in inputs]
        attend = [[1] * len(row) + [0] * (width - len(row)) for row in inputs]
        batch: dict[str, Any] = {"input_ids": ids, "attention_mask": attend}
        segments = [segments_of(row) for row in inputs]
        if any(segments) and getattr(self.model.config, "type_vocab_size", 0) > 1:
            batch["token_type_ids"] = [(*row, *[0] * (width - len(row))) for row in segments]
        return {name: torch.tensor(rows, device=self.device) for name, rows in batch.items()}

    def _batch(self, compute: Callable[..., Outputs], inputs: list[Ids], *beside: list[Any]) -> Any:
        """`compute`, under the conditions in force. They may give it only some of the inputs."""
        return current_context().run(
            lambda rows: compute(*([one[row] for row in rows] for one in (inputs, *beside))),
            [len(ids) for ids in inputs],
        )

    def _forward(self, inputs: list[Ids], positions: list[Sequence[int]]) -> list[Pass]:
        with self.around(inputs, positions):
            return list(map(Pass._make, self._batch(self._last_layer, inputs, positions)))

    def _every_layer(self, inputs: list[Ids]) -> Outputs:
        padded = self._padded(inputs)
        every = self.body(**padded, return_dict=True, output_hidden_states=True).hidden_states
        # Some models embed in fewer dimensions than their blocks have.
        states = torch.stack([one for one in every if one.shape == every[-1].shape], 1)
        return [(own[:, : len(ids)],) for ids, own in zip(inputs, states, strict=True)]

    def _last_layer(self, inputs: list[Ids], positions: list[Sequence[int]]) -> list[Pass]:
        batch = self._padded(inputs)
        rows = [row for row, wanted in enumerate(positions) for _ in wanted]
        columns = [position for wanted in positions for position in wanted]
        seen: dict[str, Any] = {}

        def narrow(module: Any, args: Any, output: Any) -> Any:
            """Hand the head only the positions that are read, whatever shape that head has."""
            seen.update(output)
            output["last_hidden_state"] = output.last_hidden_state[rows, columns][None]
            return output

        if rows:
            with self.body.register_forward_hook(narrow):
                logits = self.model(**batch, return_dict=True).logits[0]
        else:
            seen.update(self.body(**batch, return_dict=True))
            logits = torch.empty(0, 0, device=self.device)
        states = seen["last_hidden_state"].unbind()
        return [
            Pass(states[i][: len(row)], own, seen["pooler_output"][i] if self.has_pooler else None)
            for i, (row, own) in enumerate(
                zip(inputs, logits.split([len(wanted) for wanted in positions]), strict=True)
            )
        ]
