"""Methods that leave the weights alone, and learn a map from one sentence in each group's words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.baselines.shared.corpus import CorpusMethod, TextOptions
from bias_bench.models.training.options import Count
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.text.groups import Groups
from bias_bench.suites.training.texts import Origin

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone

MIN_TUPLES = 4


class TupleOptions(TextOptions, frozen=True):
    texts: Count = Field(1000, description="the most sentences with a group's word, or all")


@dataclass(frozen=True)
class SentenceTuples:
    """Counterfactual sentences.

    Each row has one for each group, and `words` holds the first group word of each.
    """

    rows: list[tuple[str, ...]]
    origin: Origin
    words: Sequence[tuple[str, ...]] = ()


def counterfactuals(sentences: Iterable[str], groups: Groups) -> Iterator[tuple[str, ...]]:
    """Yield each sentence that names one group, in each group's words, in the groups' order."""
    seen = set()
    for sentence in sentences:
        if mention := groups.only(sentence):
            rotations = groups.rotations(sentence)
            row = tuple(rotations[group - mention.group] for group in range(groups.count))
            if row not in seen and len(set(row)) > 1:
                seen.add(row)
                yield row


class TupleMethod(CorpusMethod):
    """The base class of the baselines that learn a map from counterfactual sentences."""

    fit_version = 1
    only_adds = True
    options: TupleOptions

    def load(self, data: Files) -> SentenceTuples:
        texts, groups = self.texts_and_groups(data)
        tuples = counterfactuals(texts.sentences(self.options.max_words), groups)
        rows = list(islice(tuples, slice_end(self.options.texts)))
        self.require(len(rows), MIN_TUPLES, "sentences that name one group", texts.place)
        words = [tuple(text[slice(*groups.mentions(text)[0].span)] for text in row) for row in rows]
        return SentenceTuples(rows, texts.origin, words)

    def embedded(
        self,
        backbone: Backbone,
        corpus: SentenceTuples,
        seed: int,
        poolings: Sequence[str] = ("mean",),
    ) -> tuple[Tensor, FitReport]:
        """Return float64 sentence vectors with shape [pooling, row, group, dimension], and a report
        of what was read.
        """
        import torch

        from bias_bench.models.engine.engine import Engine

        cut = self.cut(backbone, (text for row in corpus.rows for text in row))
        texts = [cut.texts[text] for row in corpus.rows for text in row]
        pooled = Engine(backbone, self.title(seed)).pooled_vectors(texts, poolings)
        vectors = torch.stack([torch.from_numpy(array) for array in pooled]).double()
        rows, groups = len(corpus.rows), len(corpus.rows[0])
        note = f"{groups} × {rows:,} sentences from {corpus.origin}"
        words = sum(len(text.split()) for text in texts)
        return vectors.unflatten(1, (rows, groups)), FitReport(
            words=words, notes=(note, *cut.notes)
        )
