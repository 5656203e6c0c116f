"""MABEL: contrastive learning on entailment pairs and their gender-swapped copies."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.baselines.shared.corpus import (
    TRAINER,
    WHOLE_CORPUS,
    CorpusMethod,
    TextOptions,
)
from bias_bench.models.training.options import Count, TrainingOptions
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.text.groups import load_groups
from bias_bench.suites.training.entailments import SNLI, load_entailments
from bias_bench.suites.training.texts import Origin

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.training.loop import Schedule

#: A premise, its swapped copy, its hypothesis and the hypothesis's copy: p, p′, h, h′.
Quadruple = tuple[str, ...]
PAPER = {"alpha": 0.05, "batch": 32, "epochs": 2, "lr": 5e-5, "frozen": 0}


class MabelOptions(TextOptions, TrainingOptions, frozen=True):
    tau: float = Field(0.05, gt=0, description="the temperature of the cosines")
    alpha: float = Field(0.2, ge=0, description="the weight of L_AL, which grows with the batch")
    lambda_: float = Field(0.1, ge=0, alias="lambda", description="the weight of L_MLM")
    alignment: Literal["all", "diagonal"] = Field(
        "all", description="every premise with every hypothesis, as in the code, or with its own"
    )
    texts: Count = Field(640, description="the most pairs to train on, or all")
    max_words: int = Field(16, ge=2, description="pairs with a longer sentence are left out")
    epochs: float = Field(1.0, gt=0, description="passes over the pairs")
    steps: int | None = Field(
        None, ge=1, description="the number of training steps, which overrides epochs"
    )
    batch: int = Field(8, ge=2, description="pairs per step, each of four sentences")
    frozen: int | None = Field(
        None,
        ge=0,
        description="lower layers to freeze, counting embeddings; by default the lower half",
    )


@dataclass(frozen=True)
class Pairs:
    """Entailment pairs with their swapped copies.

    `sample` says why they are only a stand-in, if they are.
    """

    rows: list[Quadruple]
    origin: Origin
    sample: str | None = None


def repeats(texts: Sequence[str]) -> list[list[bool]]:
    return [[i != j and a == b for j, b in enumerate(texts)] for i, a in enumerate(texts)]


def l_cl(s: Tensor, duplicates: Tensor) -> Tensor:
    """Return L_CL, under which each of the 2B premises picks its own hypothesis.

    A duplicate of the pair is not a negative.
    """
    return -s.masked_fill(duplicates, -math.inf).log_softmax(1).diagonal().mean()


def l_al(s: Tensor, alignment: str = "all") -> Tensor:
    """Return L_AL, under which swapping both sentences leaves their similarity unchanged.

    `s` holds the originals first, and then the copies.
    """
    b = len(s) // 2
    squares = (s[:b, :b] - s[b:, b:]).square()
    return (squares if alignment == "all" else squares.diagonal()).sum() / b


class Mabel(CorpusMethod):
    """Tunes the model so that premises match their hypotheses alike for either gender."""

    name = "mabel"
    fit_version = 2
    passes = 7
    citation = (
        "He, Xia, Fellbaum and Chen (2022). MABEL: Attenuating Gender Bias using Textual "
        "Entailment Data. EMNLP."
    )
    fidelity = "authors' code"
    needs = ("masked",)
    bias_types = ("gender",)
    Options = MabelOptions
    budgets = {"paper": TRAINER | WHOLE_CORPUS | PAPER}
    options: MabelOptions

    def load(self, data: Files) -> Pairs:
        options, groups = self.options, load_groups(data, self.bias_type)
        pairs: Iterable[tuple[str, str]]
        if (options.corpus or ("own" if data.replaced("corpus") else SNLI)) == SNLI:
            entailments = load_entailments(data)
            pairs = (
                pair
                for pair in entailments.pairs(options.max_words)
                if not any(data.is_test_text(text, is_public=True) for text in pair)
            )
            place, sample = entailments.place, entailments.sample
            origin = Origin(
                "SNLI's entailments, without the MNLI that the paper adds",
                "SNLI's entailments, to which the paper adds MNLI's",
            )
        else:
            texts = self.texts(data)
            pairs = ((text, text) for text in texts.sentences(options.max_words))
            place, sample = texts.place, None
            origin = Origin(
                f"{texts.origin.identifier}, each sentence its own hypothesis",
                f"{texts.origin}, with each sentence as its own hypothesis",
            )
        gendered = (pair for pair in pairs if any(map(groups.mentions, pair)))
        rows = [
            (*groups.rotations(premise)[:2], *groups.rotations(hypothesis)[:2])
            for premise, hypothesis in islice(gendered, slice_end(options.texts))
        ]
        self.require(len(rows), 2, "pairs with a gendered word", place)
        return Pairs(rows, origin, sample)

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import require_trainable

        require_trainable(backbone, self.options.frozen, self.name)

    def drawn(self, corpus: Pairs, seed: int) -> list[list[Quadruple]]:
        from bias_bench.models.training.loop import batches

        options, rows = self.options, corpus.rows
        steps = options.steps or math.ceil(options.epochs * len(rows) / options.batch)
        return list(islice(batches(rows, options.batch, random.Random(seed)), steps))

    def training_schedule(self, backbone: Backbone, corpus: Pairs, seed: int) -> Schedule:
        from bias_bench.models.backbone.layers import layer_count
        from bias_bench.models.training.loop import Schedule

        steps = [
            [row[i] for i in (0, 0, 2, 2) for row in rows] for rows in self.drawn(corpus, seed)
        ]
        frozen = self.options.frozen
        frozen = (layer_count(backbone) + 1) // 2 if frozen is None else frozen
        return Schedule(steps, self.options, frozen, self.options.max_length)

    def fit(self, backbone: Backbone, corpus: Pairs, seed: int) -> FitReport:
        import torch
        from torch import nn

        from bias_bench.models.training.lm_loss import LmInput, example, lm_loss
        from bias_bench.models.training.loop import prepare, train
        from bias_bench.models.training.resume import Resumable

        options, tokens, width = self.options, backbone.tokens, backbone.width
        cut = self.cut(backbone, (text for row in corpus.rows for text in row))
        steps = [
            [cut.texts[row[i]] for i in range(4) for row in rows]
            for rows in self.drawn(corpus, seed)
        ]
        head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
        head.to(backbone.device)
        waiting, rng = iter(steps), random.Random(seed)

        def draw() -> tuple[list[str], list[LmInput]]:
            texts = next(waiting)
            return texts, [example(tokens, text, rng) for text in texts]

        def loss() -> Iterator[Tensor]:
            texts, masked = draw()
            passes = backbone.run([tokens.encode(text) for text in texts])
            unit = nn.functional.normalize(
                head(torch.stack([output.states[0] for output in passes]))
            )
            premises, hypotheses = unit.chunk(2)
            s = premises @ hypotheses.T / options.tau
            same = torch.tensor([repeats(texts[: len(s)]), repeats(texts[len(s) :])]).any(0)
            yield l_cl(s, same.to(s.device)) + options.alpha * l_al(s, options.alignment)
            yield options.lambda_ * lm_loss(backbone, masked)[0]

        training, _ = prepare(backbone, self.training_schedule(backbone, corpus, seed))
        title, beside = self.title(seed), (head, options.lr)
        losses = train(
            backbone, loss, len(steps), training, title, beside, resumable=Resumable(draw)
        )
        note = f"{len(steps):,} steps on {len(corpus.rows):,} pairs from {corpus.origin}"
        return FitReport(
            words=sum(len(text.split()) for texts in steps for text in texts),
            notes=(note, *cut.notes),
            details={"losses": losses},
            sample=corpus.sample,
        )
