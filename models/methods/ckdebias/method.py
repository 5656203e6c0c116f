"""CK-Debias: L = (1 − α)·L_C + α·L_BP + λ·L_Re."""

import math
import random
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.method import Fidelity, FitReport, Method
from bias_bench.models.backbone import Backbone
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

    def __call__(self) -> Tensor:
        aligned = next(self.aligned)
        return self.loss(aligned, self.encode(aligned + next(self.biased)))

    def loss(self, aligned: list[Prompt], batch: Batch) -> Tensor:
        """`batch` holds the aligned bundles, then the biased ones."""
        known, options, cut = self.knowledge, self.options, len(aligned)
        vectors = torch.stack([one.mean(0) for one in batch.states])
        vectors = vectors.unflatten(0, batch.logits.shape[:2])
        weights = vectors.new_tensor([prompt.weight for prompt in aligned])
        l_c = loss_c(vectors[:cut], known.target_vectors, known.two_rho_squared, weights)
        l_bp = loss_bp(batch.logits[cut:, :, known.target_ids])
        l_re = loss_re(batch.states, batch.untouched)
        return (1 - options.alpha) * l_c + options.alpha * l_bp + options.lambda_ * l_re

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
    budgets = {"paper": {"steps": None, "epochs": 4, "lr": 5e-5}}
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
        steps = options.steps or math.ceil(options.epochs * max(aligned, biased) / options.batch)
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
