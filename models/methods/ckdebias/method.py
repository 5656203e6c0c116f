"""The two methods as the registry sees them.

Their losses are in `objective.py` and `keep.py`, which are imported only to fit: a repeated
command reads this file, and must not wait for torch.
"""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any, ClassVar

from bias_bench.core.component import Files, Kind
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.interfaces.method import Fidelity, Method
from bias_bench.models.methods.ckdebias.inspection import tables
from bias_bench.models.methods.ckdebias.options import CKOptions, KeepOptions
from bias_bench.suites.training.bundles import Bundle, has_telling_pronouns
from bias_bench.suites.training.corpora import load_bundles

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.methods.ckdebias.objective import Objective
    from bias_bench.models.training.loop import Schedule

PAPER_SENTENCES = 90_000
# Chosen on development data. At the authors' α, a short fit for race reverses the associations of
# first names, and leaves them about as large.
QUICK_RACE_ALPHA = 0.2


class CKDebias(Method):
    """Fine-tunes on model-written sentences until all groups predict the same words."""

    name = "ckdebias"
    fit_version = 1
    passes = 8
    citation = (
        "Anonymous. Absorbing Commonsense Knowledge from LLMs for Improving Social Fairness in "
        "Pre-trained Language Models. ACL submission. Code: Guoludie666/SABER at 9e0338b."
    )
    fidelity: ClassVar[Fidelity] = "paper"
    needs: ClassVar[tuple[Kind, ...]] = ("masked", "causal")
    Options: ClassVar[type[CKOptions]] = CKOptions
    budgets = {
        "paper": {"epochs": 4, "lr": 5e-5, "bundles": "all", "max_words": 25, "standardise": False}
    }
    options: CKOptions

    @classmethod
    def defaults(cls, budget: str, bias_type: str) -> dict[str, Any]:
        for_race = {"alpha": QUICK_RACE_ALPHA} if (budget, bias_type) == ("quick", "race") else {}
        return super().defaults(budget, bias_type) | for_race

    def load(self, data: Files) -> list[Bundle]:
        origin, bundles = load_bundles(data, self.bias_type, self.options.max_words)
        k, wanted = self.options.k, self.options.bundles
        if wanted != "all" and wanted <= k:
            raise InputError(f"{self.name}.bundles must be more than k = {k}.")
        if len(bundles) <= k or len({bundle.target for bundle in bundles}) < 2:
            raise InputError(
                f"{origin} is too small: {self.name} needs more than k = {k} bundles, "
                "with two target words at least. Make more with `bias-bench knowledge generate`."
            )
        return bundles

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import require_trainable

        require_trainable(backbone, self.options.frozen, self.name)

    def objective(self, backbone: Backbone, bundles: list[Bundle], rng: random.Random) -> Objective:
        from bias_bench.models.methods.ckdebias.objective import Objective

        return Objective(backbone, bundles, self.options, rng)

    def fit(self, backbone: Backbone, corpus: list[Bundle], seed: int) -> FitReport:
        from bias_bench.models.training.loop import Schedule, prepare, train
        from bias_bench.models.training.resume import Attributes, Resumable

        options, tokens = self.options, backbone.tokens
        bundles, usable, objective = self._prepared(backbone, corpus, seed)
        aligned, biased = len(objective.knowledge.aligned), len(objective.knowledge.biased)
        steps, title = objective.steps, f"Training {self.name}, seed {seed}"
        resumable = Resumable(objective.next_texts, [Attributes(objective, "words")])
        schedule = Schedule((), options, options.frozen)
        training = prepare(backbone, schedule)[0] if options.frozen else options
        losses = train(backbone, objective, steps, training, title, resumable=resumable)

        sentences = sum(len(bundle.sentences) for bundle in bundles)
        notes = [f"{steps} steps on {_described(bundles, sentences)}"]
        if len(bundles) < usable:
            notes.append(f"its {len(bundles):,} bundles are a sample of {usable:,}")
        if tokens.causal:
            notes.append("on a causal model this is our extension, not the paper's method")
        if left_out := len(corpus) - usable:
            notes.append(f"bundles left out as too long for the model: {left_out}")
        theta = objective.knowledge.theta
        details = {"aligned": aligned, "biased": biased, "theta": theta, "losses": losses}
        details |= {"steps": steps, "sentences": sentences}
        items = objective.knowledge.items
        return FitReport(words=objective.words, notes=tuple(notes), details=details, items=items)

    def training_schedule(self, backbone: Backbone, corpus: list[Bundle], seed: int) -> Schedule:
        from bias_bench.models.training.loop import Schedule

        *_, objective = self._prepared(backbone, corpus, seed)
        texts = [objective.next_texts() for _ in range(objective.steps)]
        return Schedule(texts, self.options, self.options.frozen)

    def _prepared(
        self, backbone: Backbone, corpus: list[Bundle], seed: int
    ) -> tuple[list[Bundle], int, Objective]:
        """Return the bundles that this seed draws, how many it drew from, and the loss on them."""
        options, tokens = self.options, backbone.tokens
        bundles = [
            bundle
            for bundle in corpus
            if not tokens.too_long(*map(tokens.encode, bundle.sentences))
        ]
        if len(bundles) <= options.k:
            raise BiasBenchError(f"only {len(bundles)} bundles are short enough for this model")
        usable, rng = len(bundles), random.Random(seed)
        if options.bundles != "all" and options.bundles < usable:
            bundles = rng.sample(bundles, options.bundles)
        return bundles, usable, self.objective(backbone, bundles, rng)

    @classmethod
    def inspect(
        cls, items: list[dict[str, Any]], find: str, top: int
    ) -> dict[str, list[dict[str, Any]]]:
        return tables(items, find, top)


class CKDebiasKeep(CKDebias):
    """CK-Debias with a term that keeps the pronouns of words that do carry gender."""

    name = "ckdebias-keep"
    fit_version = 1
    citation = f"This project's variant of: {CKDebias.citation}"
    fidelity = "own"
    needs = ("masked",)
    bias_types = ("gender",)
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


def _described(bundles: list[Bundle], sentences: int) -> str:
    writers = sorted({bundle.written_by for bundle in bundles if bundle.written_by})
    return (
        f"a corpus of {sentences:,} sentences, "
        f"{sentences / PAPER_SENTENCES:.1%} of the paper's {PAPER_SENTENCES:,}"
    ) + (f", model-written by {', '.join(writers)}" if writers else "")
