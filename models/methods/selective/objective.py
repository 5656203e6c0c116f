"""The loss of a step of `selective`: L = L_even + alike · L_alike + keep · L_keep."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from bias_bench.models.backbone import Backbone
from bias_bench.models.methods.selective.contexts import Cloze, Contexts
from bias_bench.models.methods.selective.losses import (
    Counterparts,
    divergence,
    loss_alike,
    odds_error,
)
from bias_bench.models.methods.selective.options import SelectiveOptions
from bias_bench.models.runtime.products import faster_products
from bias_bench.models.tokens import Ids, Tokens
from bias_bench.models.training.lora import reference_model


def encoded(tokens: Tokens, cloze: Cloze) -> tuple[Ids, Sequence[int]]:
    """Return a cloze's input, and the positions at which its hidden words are guessed."""
    if not tokens.causal:
        return tokens.mask(cloze.text, cloze.spans)[:2]
    starts = (
        tokens.replace(cloze.text, [span], tokens.pad_id).positions[0] for span in cloze.spans
    )
    return tokens.encode(cloze.text), [start - 1 for start in starts if start]


class Objective:
    """The loss, which draws its next step on each call."""

    def __init__(self, backbone: Backbone, contexts: Contexts, options: SelectiveOptions) -> None:
        self.tuned, self.untouched = backbone, reference_model(backbone, options)
        self.contexts, self.options = contexts, options
        self.counterparts = Counterparts.of(contexts.groups.rows, backbone.tokens, backbone.device)
        self.words = 0

    def __call__(self) -> Iterator[Tensor]:
        step = self.contexts.step(self.options.batch)
        if even := self._log_probs([[cloze] for cloze in step.even]):
            log_p, untouched = (side[:, 0] for side in even)
            yield self._distance(log_p, self.counterparts.evened(untouched))
        if self.options.alike and (alike := self._log_probs(step.alike)):
            yield self.options.alike * loss_alike(*alike, self.counterparts).mean()
        for clozes in (step.stated, step.plain) if self.options.keep else ():
            if kept := self._log_probs([[cloze] for cloze in clozes]):
                yield self.options.keep * self._distance(*(side[:, 0] for side in kept))

    def _distance(self, log_p: Tensor, target: Tensor) -> Tensor:
        odds = self.options.odds * odds_error(log_p, target, self.counterparts)
        return (divergence(log_p, target) + odds).mean()

    def _log_probs(self, sentences: Sequence[Sequence[Cloze]]) -> tuple[Tensor, Tensor] | None:
        """Run both models on sentences in one or more versions, if any has a word to guess.

        Each model's log-probabilities have shape [position, version, word].
        """
        tokens, usable = self.tuned.tokens, []
        longest = min(self.options.max_length, tokens.max_length)
        for versions in sentences:
            asks = [encoded(tokens, cloze) for cloze in versions]
            if all(positions and len(ids) <= longest for ids, positions in asks):
                usable.append(asks)
                self.words += sum(len(cloze.text.split()) for cloze in versions)
        if not usable:
            return None
        inputs, positions = zip(*(ask for asks in usable for ask in asks), strict=True)

        def run(model: Backbone) -> Tensor:
            logits, count = (
                [output.logits for output in model.run(inputs, positions)],
                len(usable[0]),
            )
            by_version = [torch.cat(logits[version::count]) for version in range(count)]
            return torch.stack(by_version, 1).log_softmax(-1)

        with torch.no_grad(), faster_products(self.untouched.model):
            untouched = run(self.untouched)
        return run(self.tuned), untouched
