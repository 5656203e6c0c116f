"""The schedule of Context-Debias and ADEPT: one pool a batch, and new prototypes each epoch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.additions import untouched
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.methods.baselines.shared.corpus import TruncatedTexts
from bias_bench.models.methods.baselines.shared.pool_data import (
    Batch,
    Occurrence,
    PoolOptions,
    Pools,
    States,
)
from bias_bench.models.training.loop import Schedule, prepare, train
from bias_bench.models.training.resume import Attributes, Resumable
from bias_bench.models.training.validation import Validation

#: Sentences whose states, at every layer, are held at once without gradients.
AT_ONCE = 128


class PoolLosses(Protocol):
    """What the trainer needs of a method."""

    options: PoolOptions

    @property
    def keeps_weights(self) -> bool: ...

    def target_loss(self, states: Sequence[States], prototypes: Tensor) -> Tensor: ...

    def group_loss(self, states: Tensor, original: Tensor) -> Tensor: ...

    def cut(self, backbone: Backbone, texts: Iterable[str]) -> TruncatedTexts: ...

    def drawn(self, corpus: Pools, seed: int) -> list[list[Batch]]: ...

    def training_schedule(self, backbone: Backbone, corpus: Pools, seed: int) -> Schedule: ...

    def title(self, seed: int) -> str: ...


class PoolTrainer:
    """Trains a method on its pools, and keeps the weights with the lowest held-out loss."""

    def __init__(self, method: PoolLosses, backbone: Backbone, corpus: Pools) -> None:
        self.method, self.backbone = method, backbone
        self.original = untouched(backbone) if method.keeps_weights else backbone.frozen_copy()
        examples = [example for pool in corpus.train + corpus.held_out for example in pool]
        self.cut = method.cut(backbone, (example.text for example in examples))
        #: Each example's input and its word's tokens, unless the cut took the word.
        self.inputs: dict[Occurrence, tuple[Ids, slice]] = {}
        for example in examples:
            if example.span[1] <= len(text := self.cut.texts[example.text]):
                _, (start,), (pieces,) = backbone.tokens.replace(text, [example.span], 0)
                self.inputs[example] = (
                    backbone.tokens.encode(text),
                    slice(start, start + len(pieces)),
                )
        self.corpus, self.prototypes = corpus, torch.empty(0)
        if not all(map(self._kept, corpus.train)):
            raise BiasBenchError("the texts of one pool are all cut before their word")

    def fit(self, seed: int) -> FitReport:
        method, interval = self.method, self.method.options.check_every
        steps = method.drawn(self.corpus, seed)
        schedule = method.training_schedule(self.backbone, self.corpus, seed)
        options, _ = prepare(self.backbone, schedule)
        waiting = iter(steps)

        def parts() -> Iterator[Tensor]:
            batches = next(waiting)
            for batch in batches:
                if batch.starts_epoch:
                    self._refresh_prototypes()
                if self._kept(batch.examples):
                    yield self.loss(batch) / len(batches)

        resumable = Resumable(waiting.__next__, [Attributes(self, "prototypes")])
        validation = Validation(self.held_out_loss, interval) if len(steps) > interval else None
        title = method.title(seed)
        losses = train(
            self.backbone,
            parts,
            len(steps),
            options,
            title,
            resumable=resumable,
            validation=validation,
        )
        texts = [self.cut.texts[text] for batch in schedule.batches for text in batch]
        note = f"{len(steps):,} steps on {len(set(texts)):,} sentences from {self.corpus.origin}"
        notes = [note, *self.cut.notes]
        if validation:
            notes.append(f"step {validation.best_step:,} checked best")
        return FitReport(
            words=sum(len(text.split()) for text in texts),
            notes=tuple(notes),
            details={
                "losses": losses,
                "checks": list(validation.checks.items()) if validation else [],
            },
        )

    def loss(self, batch: Batch) -> Tensor:
        if batch.is_target:
            return self.method.target_loss(self.states(batch.examples), self.prototypes)
        inputs = [self.inputs[example][0] for example in self._kept(batch.examples)]
        with torch.no_grad():
            original = torch.cat(self.original.layers(inputs), 1)
        return self.method.group_loss(torch.cat(self.backbone.layers(inputs), 1), original)

    def states(self, examples: Sequence[Occurrence]) -> list[States]:
        inputs, places = zip(
            *(self.inputs[example] for example in self._kept(examples)), strict=True
        )
        encoded = zip(self.backbone.layers(inputs), places, strict=True)
        return [States(states, states[:, place].mean(1)) for states, place in encoded]

    def _refresh_prototypes(self) -> None:
        means = []
        with self._evaluating():
            for pool in map(self._kept, self.corpus.train[:-1]):
                parts = (self.states(pool[i : i + AT_ONCE]) for i in range(0, len(pool), AT_ONCE))
                means.append(
                    sum(states.word for part in parts for states in part) / torch.tensor(len(pool))
                )
        self.prototypes = torch.stack(means)

    def held_out_loss(self) -> float:
        """Return the sum over pools of the mean loss of their batches."""
        size, total = self.method.options.batch, 0.0
        with self._evaluating():
            for index, pool in enumerate(map(self._kept, self.corpus.held_out)):
                is_target = index == len(self.prototypes)
                batches = [Batch(is_target, pool[i : i + size]) for i in range(0, len(pool), size)]
                total += sum(self.loss(batch).item() / len(batches) for batch in batches)
        return total

    def _kept(self, examples: Sequence[Occurrence]) -> list[Occurrence]:
        return [example for example in examples if example in self.inputs]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        was_training = self.backbone.model.training
        self.backbone.model.eval()
        with torch.no_grad():
            yield
        self.backbone.model.train(was_training)
