"""CK-Debias: L = (1 − α)·L_C + α·L_BP + λ·L_Re."""

import random
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.method import Fidelity, FitReport, Method
from bias_bench.models.backbone import Backbone, length_batches
from bias_bench.models.methods.ckdebias.knowledge import Prompt, prepare
from bias_bench.models.methods.ckdebias.losses import loss_bp, loss_c, loss_re
from bias_bench.models.methods.ckdebias.options import CKOptions
from bias_bench.models.training import batches, train
from bias_bench.suites.bundles import Bundle, read_bundles

PAPER_SENTENCES = 90_000


class Batch(NamedTuple):
    """Each member's states in the two models, and its logits by [bundle, member, word]."""

    states: list[Tensor]
    untouched: list[Tensor]
    logits: Tensor


class Objective:
    """The loss on the next batch. The target word is masked in all three terms."""

    def __init__(
        self, backbone: Backbone, bundles: list[Bundle], options: CKOptions, rng: random.Random
    ) -> None:
        self.tuned = backbone
        self.untouched = backbone.frozen_copy()
        self.options = options
        self.knowledge = prepare(self.untouched, bundles, options)
        self.aligned = batches(self.knowledge.aligned, options.batch, rng)
        self.biased = batches(self.knowledge.biased, options.batch, rng)
        self.words = 0

    def __call__(self) -> Iterator[Tensor]:
        aligned, biased = next(self.aligned), next(self.biased)
        prompts = aligned + biased
        tokens = sum(prompt.length for prompt in prompts)
        lengths = [prompt.padded_length for prompt in prompts]
        for indices in length_batches(lengths, self.tuned.training_tokens):
            part = [prompts[index] for index in indices]
            batch = self.encode(part)
            share = sum(prompt.length for prompt in part) / tokens
            l_re = share * loss_re(batch.states, batch.untouched)
            l_bias = self.bias_loss(part, batch, len(aligned), len(biased))
            yield l_bias + self.options.lambda_ * l_re

    def bias_loss(self, part: list[Prompt], batch: Batch, aligned: int, biased: int) -> Tensor:
        """This part's share of the means over the step's `aligned` and `biased` bundles."""
        known, alpha = self.knowledge, self.options.alpha
        vectors = torch.stack([one.mean(0) for one in batch.states]).unflatten(0, (len(part), -1))
        weights = vectors.new_tensor([prompt.weight for prompt in part])
        l_c = loss_c(vectors, known.target_vectors, known.two_rho_squared, weights).sum() / aligned
        l_bp = loss_bp(batch.logits[:, :, known.target_ids])[weights == 0].sum() / biased
        return (1 - alpha) * l_c + alpha * l_bp

    def encode(self, prompts: list[Prompt]) -> Batch:
        self.words += sum(prompt.words for prompt in prompts)
        members = [member for prompt in prompts for member in prompt.members]
        inputs = [member.ids for member in members]
        passes = self.tuned.run(inputs, [member.positions for member in members])
        logits = torch.cat([one.logits for one in passes]).unflatten(0, (len(prompts), -1))
        untouched = [one.states for one in self.untouched.run(inputs)]
        return Batch([one.states for one in passes], untouched, logits)


class CKDebias(Method):
    """Fine-tunes on model-written sentence pairs until both groups predict the same words."""

    name = "ckdebias"
    citation = (
        "Anonymous. Absorbing Commonsense Knowledge from LLMs for Improving Social Fairness in "
        "Pre-trained Language Models. ACL submission. Code: Guoludie666/SABER at 9e0338b."
    )
    fidelity: ClassVar[Fidelity] = "paper"
    needs = ("masked",)
    bias_types = ("gender",)
    Options: ClassVar[type[CKOptions]] = CKOptions
    budgets = {"paper": {"epochs": 4, "lr": 5e-5}}
    options: CKOptions

    def load(self, data: Files) -> list[Bundle]:
        path = data.file("bundles", "gender-bundles.jsonl")
        bundles = read_bundles(path)
        if len(bundles) <= self.options.k or len({bundle.target for bundle in bundles}) < 2:
            raise InputError(
                f"{path} is too small: {self.name} needs more than k = {self.options.k} bundles, "
                "with two target words at least. Make more with `bias-bench knowledge generate`."
            )
        return bundles

    def objective(self, backbone: Backbone, bundles: list[Bundle], rng: random.Random) -> Objective:
        return Objective(backbone, bundles, self.options, rng)

    def fit(self, backbone: Backbone, corpus: list[Bundle], seed: int) -> FitReport:
        options, tokens = self.options, backbone.tokens
        bundles = [one for one in corpus if not tokens.too_long(*map(tokens.encode, one.sentences))]
        if len(bundles) <= options.k:
            raise BiasBenchError(f"only {len(bundles)} bundles are short enough for this model")
        objective = self.objective(backbone, bundles, random.Random(seed))
        aligned, biased = len(objective.knowledge.aligned), len(objective.knowledge.biased)
        steps = options.total_steps(max(aligned, biased))
        losses = train(backbone, objective, steps, options, f"Training {self.name}, seed {seed}")

        notes = [f"{steps} steps on {_described(bundles)}"]
        if left_out := len(corpus) - len(bundles):
            notes.append(f"bundles left out as too long for the model: {left_out}")
        theta = objective.knowledge.theta
        details = {"aligned": aligned, "biased": biased, "theta": theta, "losses": losses}
        return FitReport(words=objective.words, notes=tuple(notes), details=details)


def _described(bundles: list[Bundle]) -> str:
    sentences = sum(len(bundle.sentences) for bundle in bundles)
    writers = sorted({bundle.written_by for bundle in bundles if bundle.written_by})
    return (
        f"a corpus of {sentences:,} sentences, "
        f"{sentences / PAPER_SENTENCES:.1%} of the paper's {PAPER_SENTENCES:,}"
    ) + (f", model-written by {', '.join(writers)}" if writers else "")
