"""`ckdebias-keep`: CK-Debias, plus a term that keeps "mother" a she and "father" a he.

That term gives back part of the debiasing, which a second, over the whole vocabulary, recovers.
"""

import random
from collections.abc import Iterator

import torch
from torch import Tensor

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.methods.ckdebias.knowledge import Prompt
from bias_bench.models.methods.ckdebias.objective import Batch, Objective
from bias_bench.models.methods.ckdebias.options import KeepOptions
from bias_bench.models.training.divergence import retention_loss
from bias_bench.models.training.loop import batches
from bias_bench.suites.text.swapper import pronoun_spans
from bias_bench.suites.training.bundles import Bundle, has_telling_pronouns, occurrences


def loss_vocabulary(logits: Tensor) -> Tensor:
    """Return how much the members' log-odds differ at the masked target, over the whole vocabulary.

    JS sees only likely words, and L_BP only the targets. This weighs every word alike.
    """
    centred = logits - logits.mean(-1, keepdim=True)
    return (centred - centred.mean(1, keepdim=True)).abs().mean((1, 2))


class KeepObjective(Objective):
    """CK-Debias's loss with the keep term and the vocabulary term added."""

    options: KeepOptions

    def __init__(
        self, backbone: Backbone, bundles: list[Bundle], options: KeepOptions, rng: random.Random
    ) -> None:
        super().__init__(backbone, bundles, options, rng)
        prompts = [
            self._masked_pronouns(bundle) for bundle in bundles if has_telling_pronouns(bundle)
        ]
        self.kept = batches(prompts, options.keep_batch, rng)

    def _masked_pronouns(self, bundle: Bundle) -> Prompt:
        members = (
            self.tuned.tokens.mask(text, occurrences(bundle.target, text) + pronoun_spans(text))
            for text in bundle.sentences
        )
        return Prompt(tuple(members), bundle.words, sentences=bundle.sentences)

    def next_texts(self) -> list[str]:
        return super().next_texts() + [
            text for prompt in next(self.kept) for text in prompt.sentences
        ]

    def __call__(self) -> Iterator[Tensor]:
        yield from super().__call__()
        yield self.options.keep * self._next_keep_loss()

    def bias_loss(self, part: list[Prompt], batch: Batch, aligned: int, biased: int) -> Tensor:
        l_v = loss_vocabulary(batch.logits).sum() / (aligned + biased)
        return super().bias_loss(part, batch, aligned, biased) + self.options.vocabulary * l_v

    def _next_keep_loss(self) -> Tensor:
        prompts = next(self.kept)
        self.words += sum(prompt.words for prompt in prompts)
        members = [member for prompt in prompts for member in prompt.members]
        inputs = [member.ids for member in members]
        pronouns = [member.positions[1:] for member in members]
        logits, reference = (
            torch.cat([output.logits for output in model.run(inputs, pronouns)])
            for model in (self.tuned, self.untouched)
        )
        return retention_loss(logits, reference)
