"""The two methods as the registry sees them.

Their losses are in `objective.py` and `keep.py`, which are imported only to fit: a repeated
command reads this file, and must not wait for torch.
"""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, ClassVar

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.method import Fidelity, FitReport, Method
from bias_bench.models.methods.ckdebias.options import CKOptions, KeepOptions
from bias_bench.suites.bundles import Bundle, has_telling_pronouns, read_bundles

if TYPE_CHECKING:
    from bias_bench.models.backbone import Backbone
    from bias_bench.models.methods.ckdebias.objective import Objective

PAPER_SENTENCES = 90_000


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
        from bias_bench.models.methods.ckdebias.objective import Objective

        return Objective(backbone, bundles, self.options, rng)

    def fit(self, backbone: Backbone, corpus: list[Bundle], seed: int) -> FitReport:
        from bias_bench.models.training import train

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


class CKDebiasKeep(CKDebias):
    """CK-Debias with a term that keeps the pronouns of words that do carry gender."""

    name = "ckdebias-keep"
    citation = f"This project's variant of: {CKDebias.citation}"
    fidelity = "own"
    Options = KeepOptions
    options: KeepOptions

    def load(self, data: Files) -> list[Bundle]:
        bundles = super().load(data)
        if not any(map(has_telling_pronouns, bundles)):
            raise InputError(
                f"{self.name} needs bundles that hold a pronoun beside a gendered noun, and these "
                "have none. Add some, or use ckdebias."
            )
        return bundles

    def objective(self, backbone: Backbone, bundles: list[Bundle], rng: random.Random) -> Objective:
        from bias_bench.models.methods.ckdebias.keep import KeepObjective

        return KeepObjective(backbone, bundles, self.options, rng)


def _described(bundles: list[Bundle]) -> str:
    sentences = sum(len(bundle.sentences) for bundle in bundles)
    writers = sorted({bundle.written_by for bundle in bundles if bundle.written_by})
    return (
        f"a corpus of {sentences:,} sentences, "
        f"{sentences / PAPER_SENTENCES:.1%} of the paper's {PAPER_SENTENCES:,}"
    ) + (f", model-written by {', '.join(writers)}" if writers else "")
