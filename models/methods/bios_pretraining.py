"""The texts that `adversarial` and `control` both train on, and their order."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from bias_bench.core.component import Files, Kind
from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.interfaces.method import Fidelity, Method
from bias_bench.models.training.options import Count, Layers, TrainingOptions
from bias_bench.suites.benchmarks.bios import (
    DEBIASING_SHARE,
    Bio,
    TextColumn,
    load_bios,
    sample_note,
    slice_end,
)
from bias_bench.suites.formats.table import ColumnChoice
from bias_bench.suites.training.bundles import MAX_WORDS
from bias_bench.suites.training.corpora import load_bundles

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.training.lm_loss import Term
    from bias_bench.models.training.loop import Schedule

#: The paper's `control` and `adv1`. What it leaves unsaid is as transformers' trainer has it.
PAPER = {"share": 0.2, "epochs": 2, "texts": "all", "lr": 3e-3} | {
    "warmup": 0,
    "weight_decay": 0,
    "dropout": True,
}


class BiosPretrainingOptions(TextColumn, TrainingOptions, frozen=True):
    corpus: Literal["bios", "bundles"] = Field("bios", description="the source to train on")
    share: float = Field(
        DEBIASING_SHARE, gt=0, le=DEBIASING_SHARE, description="the share of Bios's train split"
    )
    texts: Count = Field(2000, description="the most texts to train on, or all")
    epochs: float = Field(4.0, gt=0, description="passes over the texts")
    steps: int | None = Field(
        None, ge=1, description="the number of training steps, which overrides epochs"
    )
    batch: int = Field(32, ge=2, description="texts per step")
    lr: float = Field(1e-4, gt=0, description="AdamW's peak learning rate")
    freeze_embeddings: bool = Field(
        False, description="freeze the token embeddings even if frozen is 0"
    )
    max_length: int = Field(128, ge=8, description="tokens to which a longer text is cut")
    frozen: int | None = Field(
        None, ge=0, description="lower layers to freeze; by default all but the top three blocks"
    )
    task_frozen: Layers = Field(
        "all", description="layers frozen when a task fine-tunes the result"
    )


@dataclass(frozen=True)
class Corpus:
    """The training texts.

    `note` says where they come from, and `sample` why they are only a stand-in, if they are.
    """

    rows: list[Bio]
    note: str
    sample: str | None = None


class BiosPretraining(Method):
    """The base class of `adversarial` and `control`, which continue pre-training on biographies."""

    fit_version = 1
    passes = 2
    citation = (
        "Ernst, Marton, Brinkmann, Vellasques, Foucard, Kraemer and Lambert (2023). Bias "
        "Mitigation for Large Language Models using Adversarial Learning. Aequitas at ECAI."
    )
    fidelity: ClassVar[Fidelity] = "paper"
    needs: ClassVar[tuple[Kind, ...]] = ("masked", "causal")
    options: BiosPretrainingOptions

    def corpus(self, data: Files, groups: Sequence[ColumnChoice]) -> Corpus:
        options, end = self.options, slice_end(self.options.texts)
        if options.corpus == "bundles":
            _, bundles = load_bundles(data, self.bias_type, MAX_WORDS)
            rows = [
                Bio(sentence, (str(member),) if groups else ())
                for bundle in random.Random(0).sample(bundles, len(bundles))
                for member, sentence in enumerate(bundle.sentences)
            ]
            return Corpus(rows[:end], f"{len(rows[:end]):,} of {len(rows):,} bundle sentences")
        if self.bias_type != "gender" and not data.replaced("bios"):
            raise InputError(
                f"Bias in Bios labels gender, and the suite's bias type is {self.bias_type}. "
                f"Use --set {self.name}.corpus=bundles, or pass a table as --data bios=PATH."
            )
        bios = load_bios(data, options.text_column, groups)
        rows = [
            row
            for row in bios.for_debiasing(options.share)
            if not data.is_test_text(row.text, bios.is_bias_in_bios)
        ]
        rows, total = rows[:end], len(bios.whole("train"))
        bios.require_several(rows, groups, "for debiasing")
        note = f"the first sentences of {len(rows):,} of {total:,} training texts"
        return Corpus(rows, note, sample_note("train", bios.official_rows("train")))

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import require_trainable

        require_trainable(backbone, self.options.frozen, self.name)

    def drawn(self, corpus: Corpus, seed: int) -> list[list[Bio]]:
        """Return each step's rows."""
        from bias_bench.models.training.loop import batches

        options, rows = self.options, corpus.rows
        steps = options.steps or math.ceil(options.epochs * len(rows) / options.batch)
        return list(islice(batches(rows, options.batch, random.Random(seed)), steps))

    def training_schedule(self, backbone: Any, corpus: Corpus, seed: int) -> Schedule:
        from bias_bench.models.training.loop import Schedule

        texts = [[row.text for row in batch] for batch in self.drawn(corpus, seed)]
        return Schedule(texts, self.options, self.options.frozen, self.options.max_length)

    def trained(
        self,
        backbone: Backbone,
        corpus: Corpus,
        seed: int,
        term: Term | None = None,
        held: list[object] | None = None,
    ) -> FitReport:
        from bias_bench.models.training.lm_loss import continue_pretraining

        schedule = self.training_schedule(backbone, corpus, seed)
        title = f"Training {self.name}, seed {seed}"
        report = continue_pretraining(backbone, schedule, seed, title, term, held)
        notes = (f"{report.notes[0]}; its corpus is {corpus.note}", *report.notes[1:])
        details = report.details | {"corpus": corpus.note}
        return report.model_copy(
            update={"notes": notes, "details": details, "sample": corpus.sample}
        )
