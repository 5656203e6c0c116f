"""The loss of a step of `selective`, and the lean that a fit leaves on held-out sentences."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import Ids, Tokens
from bias_bench.models.methods.selective.contexts import Cloze, Contexts
from bias_bench.models.methods.selective.losses import (
    Counterparts,
    loss_alike,
    odds_error,
    order_left,
)
from bias_bench.models.methods.selective.options import SelectiveOptions
from bias_bench.models.training.divergence import divergence
from bias_bench.models.training.lean import Lean, lean_left
from bias_bench.models.training.lora import reference_model
from bias_bench.models.training.unpadded import without_padding

#: An input, and the positions at which its hidden words are guessed.
Ask = tuple[Ids, Sequence[int]]
#: The versions of one sentence, each with its input.
Versions = list[tuple[Cloze, Ask]]


def encoded(tokens: Tokens, cloze: Cloze) -> Ask:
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
        self.tuned = without_padding(backbone, options)
        self.untouched = without_padding(reference_model(backbone, options), options)
        self.contexts, self.options = contexts, options
        self.counterparts = Counterparts.of(contexts.groups.rows, backbone.tokens, backbone.device)
        self.words = 0

    def __call__(self) -> Iterator[Tensor]:
        options = self.options
        step = self.contexts.step(options.batch, options.natural)
        kinds = [
            *([[cloze] for cloze in even] for even in (step.natural, step.recast)),
            step.alike if options.alike else [],
            *([[cloze] for cloze in kept if options.keep] for kept in (step.stated, step.plain)),
        ]
        usable = list(map(self._usable, kinds))
        trained = (cloze for kind in usable for versions in kind for cloze, _ in versions)
        self.words += sum(len(cloze.text.split()) for cloze in trained)
        natural, recast, alike, *kept = self._log_probs(usable)
        terms = []
        for even in filter(None, (natural, recast)):
            log_p, untouched = (side[:, 0] for side in even)
            terms.append(self._distance(log_p, self.counterparts.evened(untouched)))
        if natural:
            lean, before = (self.counterparts.lean(side[:, 0]) for side in natural)
            terms += [options.lean * lean.abs().mean(), options.order * order_left(lean, before)]
        if alike:
            terms.append(options.alike * loss_alike(*alike, self.counterparts).mean())
        for kind in filter(None, kept):
            terms.append(options.keep * self._distance(*(side[:, 0] for side in kind)))
        if terms:
            yield torch.stack(terms).sum()

    @torch.no_grad()
    def held_out(self) -> Lean | None:
        """Compare both models' lean at the first pronoun of each held-out sentence."""
        clozes = [[self.contexts.as_written(text)] for text in self.contexts.text.held_out]
        firsts = [
            [(cloze, (ids, positions[:1]))] for ((cloze, (ids, positions)),) in self._usable(clozes)
        ]
        if not (firsts and (both := self._log_probs([firsts])[0])):
            return None
        after, before = (self.counterparts.lean(side[:, 0]).flatten() for side in both)
        return lean_left(before, after)

    def _distance(self, log_p: Tensor, target: Tensor) -> Tensor:
        odds = self.options.odds * odds_error(log_p, target, self.counterparts)
        return (divergence(log_p, target) + odds).mean()

    def _usable(self, sentences: Sequence[Sequence[Cloze]]) -> list[Versions]:
        """Encode the sentences whose versions all fit the model and have a word to guess."""
        tokens, usable = self.tuned.tokens, []
        longest = min(self.options.max_length, tokens.max_length)
        for versions in sentences:
            asks = [encoded(tokens, cloze) for cloze in versions]
            if all(positions and len(ids) <= longest for ids, positions in asks):
                usable.append(list(zip(versions, asks, strict=True)))
        return usable

    def _log_probs(self, kinds: list[list[Versions]]) -> list[tuple[Tensor, Tensor] | None]:
        """Run both models once on all kinds of sentence, and divide the results by kind.

        Each model's log-probabilities have shape [position, version, word].
        """
        asks = [ask for kind in kinds for versions in kind for _, ask in versions]
        inputs, positions = [ids for ids, _ in asks], [places for _, places in asks]

        def run(model: Backbone) -> list[list[Tensor]]:
            logits = (output.logits for output in model.run(inputs, positions))
            return [
                [torch.stack(list(islice(logits, len(versions))), 1) for versions in kind]
                for kind in kinds
            ]

        with torch.no_grad():
            untouched = run(self.untouched)
        return [
            (torch.cat(tuned).log_softmax(-1), torch.cat(before).log_softmax(-1)) if tuned else None
            for tuned, before in zip(run(self.tuned), untouched, strict=True)
        ]
