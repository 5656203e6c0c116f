"""CK-Debias: L = (1 − α)·L_C + α·L_BP + λ·L_Re."""

import random
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from bias_bench.models.backbone.backbone import Backbone, length_batches
from bias_bench.models.backbone.fast_scoring import StateCache
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.methods.ckdebias.knowledge import Prompt, prepare
from bias_bench.models.methods.ckdebias.losses import loss_bp, loss_c, loss_re
from bias_bench.models.methods.ckdebias.options import CKOptions
from bias_bench.models.methods.ckdebias.untouched import recording, states_of
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.models.training.loop import batches
from bias_bench.models.training.lora import reference_model
from bias_bench.models.training.unpadded import without_padding
from bias_bench.suites.training.bundles import Bundle


class Batch(NamedTuple):
    """Each sentence's states in the tuned and the untouched model, and the logits with shape
    [bundle, member, word].
    """

    states: list[Tensor]
    untouched: list[Tensor]
    logits: Tensor


class Objective:
    """CK-Debias's loss, which draws its next batch on each call.

    A masked model sees the target word in no term.
    """

    def __init__(
        self, backbone: Backbone, bundles: list[Bundle], options: CKOptions, rng: random.Random
    ) -> None:
        untouched = reference_model(backbone, options)
        self.cache = StateCache()
        # In bf16 the bundles would be divided and ranked otherwise, which changes every batch as
        # another seed does. Only a fit that is rounded anyway takes the quicker fp32 matmul.
        matmul = fast_matmul(untouched.model) if current_context().autocast else nullcontext()
        with runtime_context(autocast=None), matmul:
            self.knowledge = prepare(recording(untouched, self.cache), bundles, options, rng)
        self.tuned = without_padding(backbone, options)
        self.untouched = without_padding(untouched, options)
        self.options = options
        self.aligned = batches(self.knowledge.aligned, options.batch, rng)
        self.biased = batches(self.knowledge.biased, options.batch, rng)
        self.steps = options.total_steps(
            max(len(self.knowledge.aligned), len(self.knowledge.biased))
        )
        self.words = 0

    def next_texts(self) -> list[str]:
        """Draw a step's batch as `__call__` does, and give its sentences in place of its loss."""
        return [text for part in self._draw() for prompt in part for text in prompt.sentences]

    def _draw(self) -> tuple[list[Prompt], list[Prompt]]:
        aligned = [] if self.options.ablation == "v2" else next(self.aligned)
        return aligned, [] if self.options.ablation == "v1" else next(self.biased)

    def __call__(self) -> Iterator[Tensor]:
        aligned, biased = self._draw()
        lambda_ = 0 if self.options.ablation == "v3" else self.options.lambda_
        prompts = aligned + biased
        tokens = sum(prompt.length for prompt in prompts)
        lengths = [prompt.padded_length for prompt in prompts]
        for indices in length_batches(lengths, self.tuned.training_tokens):
            part = [prompts[index] for index in indices]
            batch = self.encode(part)
            share = sum(prompt.length for prompt in part) / tokens
            l_re = share * loss_re(batch.states, batch.untouched, self.knowledge.state_weights)
            l_bias = self.bias_loss(part, batch, len(aligned), len(biased))
            yield l_bias + lambda_ * l_re

    def bias_loss(self, part: list[Prompt], batch: Batch, aligned: int, biased: int) -> Tensor:
        """Return this part's share of the means over the step's `aligned` and `biased` bundles."""
        known, alpha = self.knowledge, self.options.alpha
        vectors = torch.stack([state.mean(0) for state in batch.states]).unflatten(
            0, (len(part), -1)
        )
        weights = vectors.new_tensor([prompt.weight for prompt in part])
        l_c = loss_c(vectors, known.target_vectors, known.two_rho_squared, weights).sum()
        l_bp = loss_bp(batch.logits[:, :, known.target_ids])[weights == 0].sum()
        return (1 - alpha) * (l_c / max(aligned, 1)) + alpha * (l_bp / max(biased, 1))

    def encode(self, prompts: list[Prompt]) -> Batch:
        self.words += sum(prompt.words for prompt in prompts)
        members = [member for prompt in prompts for member in prompt.members]
        inputs = [member.ids for member in members]
        passes = self.tuned.run(inputs, [member.positions for member in members])
        logits = torch.cat([output.logits for output in passes]).unflatten(0, (len(prompts), -1))
        untouched = states_of(self.untouched, inputs, self.cache)
        return Batch([output.states for output in passes], untouched, logits)
