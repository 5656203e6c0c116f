"""The base class of Context-Debias and ADEPT, which builds their pools and draws their batches."""

from __future__ import annotations

import math
import random
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.baselines.shared.corpus import CorpusMethod
from bias_bench.models.methods.baselines.shared.pool_data import (
    HELD_OUT_SHARE,
    MIN_POOL,
    Batch,
    Occurrence,
    PoolOptions,
    Pools,
    States,
)
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.text.groups import load_targets
from bias_bench.suites.text.swapper import whole_words

if TYPE_CHECKING:
    from torch import Tensor, nn

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.training.loop import Schedule


class PoolMethod(CorpusMethod):
    """The base class of the methods that train on one pool of sentences for each group."""

    fit_version = 1
    #: Adds a module that trains in place of the model.
    only: Callable[[Backbone, Pools], nn.Module] | None = None
    options: PoolOptions

    @abstractmethod
    def target_loss(self, states: Sequence[States], prototypes: Tensor) -> Tensor:
        """Return the loss on sentences with a target word.

        `prototypes` holds the mean state of each group's words, with shape [group, layer,
        dimension].
        """

    @abstractmethod
    def group_loss(self, states: Tensor, original: Tensor) -> Tensor:
        """Return the loss on sentences with a group word.

        Both tensors have shape [layer, position, dimension], with a batch's sentences end to end.
        """

    def load(self, data: Files) -> Pools:
        options, (texts, groups) = self.options, self.texts_and_groups(data)
        corpus_targets = () if data.replaced("targets") else texts.targets
        targets = whole_words(corpus_targets or load_targets(data, groups))
        pools: list[list[Occurrence]] = [[] for _ in range(groups.count + 1)]
        for text in texts.sentences(options.max_words):
            # Every sentence of a bundle names a group.
            if texts.targets or not groups.mentions(text):
                spans = {m[0].lower(): m.span() for m in reversed(list(targets.finditer(text)))}
                pools[-1] += [Occurrence(text, span) for span in spans.values()]
            if mention := groups.only(text):
                pools[mention.group].append(Occurrence(text, mention.span))
        names = [f"only the group of '{word}'" for word in groups.rows[0]]
        for pool, name in zip(pools, [*names, "a target word and no group"], strict=True):
            self.require(len(pool), MIN_POOL, f"sentences that name {name}", texts.place)
        ends = [min(options.held_out, int(HELD_OUT_SHARE * len(pool))) for pool in pools]
        train = [
            pool[end:][: slice_end(options.texts)] for pool, end in zip(pools, ends, strict=True)
        ]
        return Pools(
            train, [pool[:end] for pool, end in zip(pools, ends, strict=True)], texts.origin
        )

    def drawn(self, corpus: Pools, seed: int) -> list[list[Batch]]:
        """Return each step's batches. An epoch has as many from every pool, in shuffled order."""
        from bias_bench.models.training.loop import batches

        options, rng = self.options, random.Random(seed)
        per_pool = max(min(map(len, corpus.train[:-1])) // options.batch, 1)
        sources = [batches(pool, min(options.batch, len(pool)), rng) for pool in corpus.train]

        def endless() -> Iterator[Batch]:
            while True:
                order = rng.sample(sources * per_pool, len(sources) * per_pool)
                yield from (
                    Batch(pool is sources[-1], next(pool), not i) for i, pool in enumerate(order)
                )

        steps = options.steps or math.ceil(
            options.epochs * per_pool * len(sources) / options.accumulate
        )
        stream = endless()
        return [list(islice(stream, options.accumulate)) for _ in range(steps)]

    def training_schedule(self, backbone: Backbone, corpus: Pools, seed: int) -> Schedule:
        from bias_bench.models.training.loop import Schedule

        steps, only = self.drawn(corpus, seed), self.only
        texts = [[example.text for batch in step for example in batch.examples] for step in steps]
        added = (lambda model: only(model, corpus)) if only else None
        frozen = getattr(self.options, "frozen", 0)
        return Schedule(texts, self.options, frozen, self.options.max_length, added)

    def fit(self, backbone: Backbone, corpus: Pools, seed: int) -> FitReport:
        from bias_bench.models.methods.baselines.shared.pool_trainer import PoolTrainer

        return PoolTrainer(self, backbone, corpus).fit(seed)
