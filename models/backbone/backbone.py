"""A language model with its tokenizer, and the one place where its forward pass is called."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from bias_bench.core.component import Kind
from bias_bench.core.errors import BiasBenchError, NotApplicable, Unreadable
from bias_bench.models.backbone.packing import Packed, tree_inputs
from bias_bench.models.backbone.text_pairs import segments_of
from bias_bench.models.backbone.tokens import MOST_UNKNOWN, Ids, Tokens
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.runtime.context import Outputs, current_context, runtime_context

# Tokens per padded batch while training on a CPU, where padding costs as much as text.
CPU_TRAINING_TOKENS = 256
CPU_UNPADDED_TOKENS = 384
CPU_TOKENS = 1024
GPU_TOKENS = 16384
#: Given a batch's inputs and the positions whose logits are read, returns a context manager that is
#: held during its forward pass.
Around = Callable[[Sequence[Ids], Sequence[Sequence[int]]], AbstractContextManager[object]]


def length_batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Return indices in batches of like length, each at most `budget` tokens once it is padded."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        size = max(1, budget // lengths[order[start]])
        yield order[start : start + size]
        start += size


class Pass(NamedTuple):
    """What a forward pass gives for one input.

    Attributes:
        states: The last layer's hidden states, with a row for each token.
        logits: The logits over the vocabulary, with a row for each position that was asked for.
        pooled: The pooler's output, if the model has a pooler.
    """

    states: Tensor
    logits: Tensor
    pooled: Tensor | None


class Traits(NamedTuple):
    """What may be assumed of a model. A trial at loading turns off whatever is not true of it.

    Attributes:
        hides_padding: Inputs of different lengths can share a batch.
        batches: An input's outputs do not depend on the others in its batch.
        narrow_head: The head treats each position alone, and so can be given only some.
        caches: A causal model gives the same logits from its cache as from the whole input.
    """

    hides_padding: bool = True
    batches: bool = True
    narrow_head: bool = True
    caches: bool = True


@dataclass(frozen=True)
class Backbone:
    """A language model with its tokenizer. A method's `fit` is given one to change.

    Attributes:
        model: The transformers model, with its language-model head.
        tokens: Turns text into this model's inputs.
        kind: "masked", "causal" or "seq2seq", or None if the checkpoint has no language-model head.
        has_pooler: Whether the checkpoint has pooler weights.
        around: Given a batch's inputs and positions, returns a context manager to hold during its
            forward pass. The engine uses it to skip work that nothing reads.
        traits: The shortcuts that leave this model's outputs as they are.
        source: The files and options with which the model was loaded.
        reads_answers: Whether the positions that are read are those that predict the answer to a
            prompt, and not those of plain text. Steering acts on them alone.
        skips_padding: Whether `around` keeps padding out of the linear layers in training, so that
            larger batches pay on a CPU.
    """

    model: PreTrainedModel
    tokens: Tokens
    kind: Kind | None
    has_pooler: bool
    around: Around = field(default=lambda inputs, positions: nullcontext(), kw_only=True)
    traits: Traits = field(default=Traits(), kw_only=True)
    source: Checkpoint | None = field(default=None, kw_only=True)
    reads_answers: bool = field(default=False, kw_only=True)
    skips_padding: bool = field(default=False, kw_only=True)

    @property
    def is_seq2seq(self) -> bool:
        """Tell whether the model is an encoder-decoder, of which `run` reads only the encoder."""
        return bool(self.model.config.is_encoder_decoder)

    @property
    def device(self) -> torch.device:
        """Return the device that the model is on."""
        return torch.device(self.model.device)

    @property
    def training_tokens(self) -> int:
        """Return the most tokens that a padded batch should hold when gradients are kept."""
        on_cpu = CPU_UNPADDED_TOKENS if self.skips_padding else CPU_TRAINING_TOKENS
        return current_context().budget(on_cpu if self.device.type == "cpu" else GPU_TOKENS)

    @property
    def scoring_tokens(self) -> int:
        """Return the most tokens that a padded batch should hold without gradients."""
        return current_context().budget(CPU_TOKENS if self.device.type == "cpu" else GPU_TOKENS)

    @property
    def body(self) -> PreTrainedModel:
        """Return the model without its head, or the encoder of an encoder-decoder."""
        if self.is_seq2seq:
            return self.model.get_encoder()
        decoder = self.model.get_decoder() if self.tokens.causal else None
        # Some models call their output layer the decoder.
        is_body = decoder not in (None, self.model) and not isinstance(decoder, torch.nn.Linear)
        return decoder if is_body else self.model.base_model

    @property
    def width(self) -> int:
        """Return the size of a last hidden state, which is not always the config's hidden size."""
        with torch.no_grad():
            return self.run([self.tokens.encode("a")])[0].states.shape[1]

    def frozen_copy(self) -> "Backbone":
        """Return a copy of the model without gradients or dropout, to compare against in a loss."""
        return replace(self, model=copy.deepcopy(self.model).eval().requires_grad_(False))

    def run(
        self, inputs: Sequence[Ids | str], positions: Sequence[Sequence[int]] | None = None
    ) -> list[Pass]:
        """Run the model with gradients, and return a `Pass` for each input. Losses start here.

        Args:
            inputs: Each input as text, or as the token ids that `tokens.encode` returns.
            positions: For each input, the positions at which logits are wanted.
        """
        passes = dict(self.stream(self._encoded(inputs), positions, self.training_tokens))
        return [passes[index] for index in range(len(passes))]

    def layers(self, inputs: Sequence[Ids | str]) -> list[Tensor]:
        """Return all hidden states of each of the `inputs`, texts or token ids, with gradients.

        Each tensor has the shape [layer, position, dimension], and the embeddings come first.
        """
        by_index: dict[int, Tensor] = {}
        encoded = self._encoded(inputs)
        for batch in length_batches([len(ids) for ids in encoded], self.training_tokens):
            with self.around((), ()):
                outputs = self.batch(self._every_layer, [encoded[index] for index in batch])
            by_index |= {index: states for index, (states,) in zip(batch, outputs, strict=True)}
        return [by_index[index] for index in range(len(encoded))]

    def stream(
        self, inputs: Sequence[Ids], positions: Sequence[Sequence[int]] | None, budget: int
    ) -> Iterator[tuple[int, Pass]]:
        """Yield each input's index and `Pass`, one batch at a time, in order of length.

        Args:
            inputs: The token ids of each input.
            positions: For each input, the positions at which logits are wanted.
            budget: The most tokens in a padded batch.
        """
        for batch in length_batches([len(ids) for ids in inputs], budget):
            wanted = [positions[index] if positions else () for index in batch]
            yield from zip(batch, self._forward([inputs[i] for i in batch], wanted), strict=True)

    def next_logits(self, ids: Tensor, cache: Cache | None = None) -> tuple[Tensor, Cache | None]:
        """Return a causal model's logits for the next token, and the cache for the call after.

        Args:
            ids: The sequences so far, which must be of equal length.
            cache: What the previous call returned, if there was one.
        """
        if not self.traits.caches:
            passes = self._forward(list(map(tuple, ids.tolist())), [[ids.shape[1] - 1]] * len(ids))
            return torch.cat([output.logits for output in passes]), None
        self._require_embedded(int(ids.max()))
        inputs = {} if cache is None else {"cache": cache}
        new = ids if cache is None else ids[:, -1:]
        current_context().largest.note(*ids.shape)
        with self.around((), ()):
            output = self.model(
                new, attention_mask=torch.ones_like(ids), use_cache=True, logits_to_keep=1, **inputs
            )
        return output.logits[:, -1].float(), output.get("cache")

    def _encoded(self, inputs: Sequence[Ids | str]) -> list[Ids]:
        """Encode the inputs that are text. A single text counts as a list of one."""

        def encode(text: str) -> Ids:
            ids = self.tokens.encode(text)
            if reason := self.tokens.too_long(ids):
                raise BiasBenchError(f"a text is {reason}; shorten it with `tokens.cut`")
            if reason := self.tokens.unreadable(ids, share=MOST_UNKNOWN):
                raise Unreadable(f"most of the text {text[:40]!r} cannot be read: {reason}")
            return ids

        listed = [inputs] if isinstance(inputs, str) else inputs
        return [encode(given) if isinstance(given, str) else given for given in listed]

    def _require_embedded(self, largest: int) -> None:
        """Refuse a token that the tokenizer has and the model lacks."""
        if self.tokens.embedded and largest >= self.tokens.embedded:
            token = self.tokens.decode((largest,))
            raise BiasBenchError(
                f"a text holds the token {token}, which the model has no embedding for"
            )

    def padded(self, inputs: list[Ids]) -> dict[str, Tensor]:
        """Return the arguments with which the model reads the token ids `inputs` as one batch."""
        self._require_embedded(max(max(row, default=0) for row in inputs))
        # Padding is ours and on the right, so the tokenizer's padding side changes nothing.
        width = max(map(len, inputs))
        ids = [(*row, *[self.tokens.pad_id] * (width - len(row))) for row in inputs]
        attend = [[1] * len(row) + [0] * (width - len(row)) for row in inputs]
        batch: dict[str, Any] = {"input_ids": ids, "attention_mask": attend}
        segments = [segments_of(row) for row in inputs]
        if any(segments) and getattr(self.model.config, "type_vocab_size", 0) > 1:
            batch["token_type_ids"] = [(*row, *[0] * (width - len(row))) for row in segments]
        tensors = {name: torch.tensor(rows) for name, rows in batch.items()}
        if trees := [row for row in inputs if isinstance(row, Packed)]:
            tensors |= tree_inputs(trees, self.model.dtype)
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}

    def batch(self, compute: Callable[..., Outputs], inputs: list[Ids], *beside: list[Any]) -> Any:
        """Run a forward pass of one's own, shared among processes and in their precision.

        Args:
            compute: Given some of the inputs, and their values in each list `beside`, returns some
                tensors for each input.
            inputs: The token ids of each input.
            *beside: Lists with a value for each input.
        """

        def compute_rows(rows: Sequence[int]) -> Outputs:
            parts = defaultdict(list)
            for row in rows:
                length = 0 if self.traits.hides_padding else len(inputs[row])
                parts[length if self.traits.batches else row].append(row)
            by_row: dict[int, Any] = {}
            for part in parts.values():
                outputs = compute(*([column[row] for row in part] for column in (inputs, *beside)))
                by_row |= zip(part, outputs, strict=True)
            return [by_row[row] for row in rows]

        return current_context().run(compute_rows, [len(ids) for ids in inputs])

    def _forward(self, inputs: list[Ids], positions: list[Sequence[int]]) -> list[Pass]:
        with self.around(inputs, positions):
            return list(map(Pass._make, self.batch(self._last_layer, inputs, positions)))

    def _every_layer(self, inputs: list[Ids]) -> Outputs:
        padded = self.padded(inputs)
        layers = self.body(**padded, return_dict=True, output_hidden_states=True).hidden_states
        # Some models embed in fewer dimensions than their blocks have.
        states = torch.stack([layer for layer in layers if layer.shape == layers[-1].shape], 1)
        states = _widened(states)
        return [
            (row_states[:, : len(ids)],) for ids, row_states in zip(inputs, states, strict=True)
        ]

    def _last_layer(self, inputs: list[Ids], positions: list[Sequence[int]]) -> list[Pass]:
        batch = self.padded(inputs)
        rows = [row for row, wanted in enumerate(positions) for _ in wanted]
        columns = [position for wanted in positions for position in wanted]
        seen: dict[str, Any] = {}

        def narrow(module: Any, args: Any, output: Any) -> Any:
            """Hand the head only the positions that are read, whatever shape that head has."""
            seen.update(output)
            if self.traits.narrow_head:
                output["last_hidden_state"] = output.last_hidden_state[rows, columns][None]
            return output

        if rows and self.is_seq2seq:
            raise NotApplicable("an encoder-decoder gives no probabilities of plain sentences")
        if rows:
            answering = current_context().answering or (rows, columns)
            steered = runtime_context(answering=answering if self.reads_answers else None)
            with self.body.register_forward_hook(narrow), steered:
                logits = self.model(**batch, return_dict=True).logits
            logits = logits[0] if self.traits.narrow_head else logits[rows, columns]
        else:
            seen.update(self.body(**batch, return_dict=True))
            logits = torch.empty(0, 0, device=self.device)
        # A model that is divided among GPUs ends on another one than it starts on.
        states = _widened(seen["last_hidden_state"]).to(self.device).unbind()
        by_row = _widened(logits).split([len(wanted) for wanted in positions])
        pooled: Any = _widened(seen["pooler_output"]) if self.has_pooler else [None] * len(inputs)
        return [Pass(states[i][: len(ids)], by_row[i], pooled[i]) for i, ids in enumerate(inputs)]


def _widened(outputs: Tensor) -> Tensor:
    """Return a bf16 model's outputs in fp32. Under mixed precision, the context does that."""
    return outputs if torch.is_autocast_enabled(outputs.device.type) else outputs.float()
