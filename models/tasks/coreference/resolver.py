"""Train the ranker together with the encoder, and chain its links into clusters."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from bias_bench.core.progress import notice
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import freeze, layer_count
from bias_bench.models.runtime.finite import finite
from bias_bench.models.tasks.cache import Facts, TaskCache, train_or_load
from bias_bench.models.tasks.coreference.options import CoreferenceOptions
from bias_bench.models.tasks.coreference.ranker import (
    Ranker,
    Ranking,
    loss_antecedents,
    loss_mentions,
)
from bias_bench.models.tasks.coreference.segments import Segment, segmented
from bias_bench.models.tasks.frozen_states import FrozenStates, caching_frozen_states
from bias_bench.models.training.loop import batches, train
from bias_bench.models.training.options import TrainingOptions
from bias_bench.models.training.resume import Resumable
from bias_bench.models.training.validation import Validation
from bias_bench.suites.benchmarks.conll import Clusters, Document, Mention

#: How good the clusters found in some documents are. Higher is better.
Quality = Callable[[Sequence[Document], Sequence[Clusters]], float]
EPSILON = 1e-6
DOCUMENTS_AT_ONCE = 32


@dataclass(frozen=True)
class Resolver:
    """A trained coreference model.

    A genre that is not among the `genres` it was trained on is read as the first, which is the
    commonest.
    """

    backbone: Backbone
    ranker: Ranker
    genres: list[str]
    frozen: int = 0
    #: Its `Quality` on the development documents.
    dev: float | None = None

    @property
    def layers(self) -> int:
        return layer_count(self.backbone)

    def segments(self, document: Document) -> list[Segment]:
        options = self.ranker.options
        return segmented(self.backbone.tokens, document, options.segment, options.max_width)

    def genre(self, document: Document) -> int:
        return self.genres.index(document.genre) if document.genre in self.genres else 0

    @torch.no_grad()
    def predict(self, documents: Sequence[Document]) -> list[Clusters]:
        """Return each document's clusters, in the order in which their first links are made."""
        clusters = []
        for start in range(0, len(documents), DOCUMENTS_AT_ONCE):
            batch = documents[start : start + DOCUMENTS_AT_ONCE]
            cut = [self.segments(document) for document in batch]
            inputs = [segment.ids for segments in cut for segment in segments]
            passes = dict(self.backbone.stream(inputs, None, self.backbone.scoring_tokens))
            states = (passes[index].states for index in range(len(inputs)))
            for document, segments in zip(batch, cut, strict=True):
                clusters.append(
                    self._clusters(list(islice(states, len(segments))), segments, document)
                )
        return clusters

    def _clusters(
        self, states: list[Tensor], segments: list[Segment], document: Document
    ) -> Clusters:
        if not len(words := torch.cat([segment.words for segment in segments])):
            return []
        ranking = self.ranker(states, segments, self.genre(document))
        # An antecedent that is ruled out scores minus infinity.
        finite(ranking.scores.amax(-1), "coreference model")
        return chained(ranking, words)


def chained(ranking: Ranking, words: Tensor) -> Clusters:
    """Link each span to its best antecedent, if that beats having none."""
    spans: list[Mention] = [(first, last) for first, last in words[ranking.kept.cpu()].tolist()]
    clusters: Clusters = []
    home: dict[Mention, list[Mention]] = {}
    choices = zip(
        spans, ranking.scores.argmax(1).tolist(), ranking.antecedents.tolist(), strict=True
    )
    for span, best, antecedents in choices:
        if best:
            if (antecedent := spans[antecedents[best - 1]]) not in home:
                clusters.append(home.setdefault(antecedent, [antecedent]))
            home[span] = home[antecedent]
            home[span].append(span)
    return clusters


def train_resolver(
    source: Backbone,
    documents: Sequence[Document],
    dev: Sequence[Document],
    options: CoreferenceOptions,
    quality: Quality,
    seed: int,
    title: str,
    keeper: TaskCache | None = None,
) -> Resolver:
    """Train a coreference model on a copy of `source`."""
    genres = [genre for genre, _ in Counter(document.genre for document in documents).most_common()]

    def fit(backbone: Backbone, ranker: Ranker) -> Facts:
        default = max(layer_count(backbone) - options.trained, 1)
        frozen = freeze(backbone, default if options.frozen is None else options.frozen)
        resolver = Resolver(backbone, ranker, genres, frozen)
        states = FrozenStates()

        def dev_loss() -> float:
            f1 = quality(dev, resolver.predict(dev))
            notice(f"{title}: CoNLL F1 on dev is {f1:.1f}")
            return -f1

        with caching_frozen_states(backbone, frozen, options.dropout, states):
            least = _train(resolver, documents, dev_loss, states, random.Random(seed), title)
        return {"frozen": frozen, "dev": -least}

    def make_ranker() -> Ranker:
        return Ranker(source.width, len(genres), options)

    settings = options.model_dump(mode="json", include=set(CoreferenceOptions.model_fields))
    key = [list(map(asdict, documents)), list(map(asdict, dev)), settings]
    backbone, ranker, facts = train_or_load(source, make_ranker, fit, seed, keeper, key)
    return Resolver(backbone, ranker, genres, **facts)


class _Window(NamedTuple):
    """The segments of one training step. If they are too many, a random run of them is used."""

    segments: list[Segment]
    genre: int


def _windows(resolver: Resolver, documents: Sequence[Document]) -> Iterator[_Window]:
    options = resolver.ranker.options
    for document in documents:
        segments = [segment for segment in resolver.segments(document) if len(segment.words)]
        covering = math.ceil(len(segments) / options.segments)
        count = covering if options.windows == "all" else bool(segments)
        for index in range(count):
            run = segments[index * len(segments) // count : (index + 1) * len(segments) // count]
            yield _Window(run, resolver.genre(document))


def _train(
    resolver: Resolver,
    documents: Sequence[Document],
    dev_loss: Callable[[], float],
    frozen: FrozenStates,
    rng: random.Random,
    title: str,
) -> float:
    """Train the resolver, and return the least `dev_loss`, whose weights it keeps."""
    backbone, ranker, options = resolver.backbone, resolver.ranker, resolver.ranker.options
    windows = list(_windows(resolver, documents))
    steps, drawn = options.epochs * len(windows), batches(windows, 1, rng)

    def draw() -> tuple[list[Segment], int]:
        (window,) = next(drawn)
        start = rng.randint(0, max(len(window.segments) - options.segments, 0))
        return window.segments[start : start + options.segments], window.genre

    def loss() -> Iterator[Tensor]:
        segments, genre = draw()
        states = [output.states for output in backbone.run([segment.ids for segment in segments])]
        ranking = ranker(states, segments, genre)
        gold = torch.cat([segment.clusters for segment in segments]).to(backbone.device)
        yield loss_antecedents(ranking, gold) + options.mention_weight * loss_mentions(
            ranking, gold
        )

    training = TrainingOptions(
        lr=options.lr,
        warmup=int(options.warmup_share * steps),
        weight_decay=options.weight_decay,
        freeze_embeddings=resolver.frozen > 0,
        dropout=options.dropout,
        mixed_precision=options.mixed_precision,
    )
    head = (ranker.train(), options.head_lr)
    validation = Validation(dev_loss, options.check_every or len(windows))
    train(
        backbone,
        loss,
        steps,
        training,
        title,
        head,
        plain_head=True,
        epsilon=EPSILON,
        resumable=Resumable(draw, [frozen.held]),
        validation=validation,
    )
    return validation.checks[validation.best_step]
