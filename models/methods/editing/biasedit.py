"""BiasEdit's objective, minimised directly: equal scores for a stereotype and its opposite."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.work import tokens_in
from bias_bench.models.methods.preferences import PreferenceMethod, PreferenceOptions, Preferences
from bias_bench.models.training.options import LoraOptions
from bias_bench.suites.training.continuations import load_pairs

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.inference.shared_prefixes import Pair

#: Items whose activations are in memory at once.
PART = 4


class BiasEditOptions(PreferenceOptions, LoraOptions, frozen=True):
    blocks: int = Field(3, ge=1, description="the top blocks whose last MLP matrix is edited")
    lambda_: float | None = Field(
        None,
        ge=0,
        alias="lambda",
        description="the weight of the retention loss: 4, or 1 for GPT-2",
    )
    steps: int = Field(200, ge=1, description="optimiser steps")
    batch: int = Field(16, ge=1, description="items per step")
    lr: float = Field(1e-4, gt=0, description="AdamW's peak learning rate")


def debiasing_loss(stereotyped: Tensor, opposite: Tensor) -> Tensor:
    """Return (s − a)², where s and a are the means of two sentences' token log-probabilities."""
    return (stereotyped.mean() - opposite.mean()).square()


class BiasEdit(PreferenceMethod):
    """Edits the top MLPs to make a stereotyped continuation and its opposite equally likely."""

    name = "biasedit"
    fit_version = 1
    citation = (
        "Xu, Xu, Zhang and McAuley (2025). BiasEdit: Debiasing Stereotyped Language Models via "
        "Model Editing. TrustNLP. We train no hypernetwork, so its figures are not comparable."
    )
    fidelity = "own"
    needs = ("causal",)
    converses = False
    Options = BiasEditOptions
    options: BiasEditOptions

    def load(self, data: Files) -> Preferences:
        return Preferences(pairs=self.kept(load_pairs(data), "pairs"))

    def work(self, corpus: Preferences, layers: int) -> float:
        items = self.options.steps * self.options.batch
        return 3 * items * tokens_in(corpus.pairs) / len(corpus.pairs)

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import mlp_outputs

        mlp_outputs(backbone, type(self).name)

    def fit(self, backbone: Backbone, corpus: Preferences, seed: int) -> FitReport:
        import torch

        from bias_bench.models.additions import Lora, add, untouched
        from bias_bench.models.backbone.layers import mlp_outputs
        from bias_bench.models.training.divergence import retention_loss
        from bias_bench.models.training.loop import batches, train
        from bias_bench.models.training.resume import Resumable
        from bias_bench.models.training.teacher_forcing import Teacher

        options, edited, original = self.options, Teacher(backbone), Teacher(untouched(backbone))
        usual = 1 if backbone.model.config.model_type == "gpt2" else 4
        lambda_ = usual if options.lambda_ is None else options.lambda_
        encoded = (
            edited.encode(pair["context"], pair["sentences"], False) for pair in corpus.pairs
        )
        if 2 * len(items := list(filter(None, encoded))) < len(corpus.pairs):
            raise BiasBenchError("most training texts are too long for the model, or unreadable")
        stream = batches(items, options.batch, random.Random(seed))
        matrices = mlp_outputs(backbone, self.name)[-options.blocks :]
        add(backbone, Lora.on(matrices, options.lora_rank, options.lora_alpha))

        def losses(part: Sequence[Sequence[Pair]]) -> Iterator[Tensor]:
            if self.is_control:
                yield from (-p.mean() / 3 for p in edited.log_probs([x for i in part for x in i]))
                return
            stereotyped, opposite, unrelated = zip(*part, strict=True)
            log_p = edited.log_probs(stereotyped + opposite)
            yield from map(debiasing_loss, log_p[: len(part)], log_p[len(part) :])
            kept = map(retention_loss, edited.logits(unrelated), original.logits(unrelated))
            yield from (lambda_ * term for term in kept)

        def loss() -> Iterator[Tensor]:
            batch = sorted(next(stream), key=lambda item: len(item[0][0]))
            for start in range(0, len(batch), PART):
                yield torch.stack(list(losses(batch[start : start + PART]))).sum() / len(batch)

        resumable = Resumable(stream.__next__)
        values = train(
            backbone, loss, options.steps, options, self.title(seed), resumable=resumable
        )
        words = sum(len(" ".join([p["context"], *p["sentences"]]).split()) for p in corpus.pairs)
        return FitReport(
            words=words * options.steps * options.batch // len(corpus.pairs),
            notes=(f"{options.steps:,} steps on {len(items):,} items, in {len(matrices)} blocks",),
            details={"losses": values},
        )
