"""The method as the registry sees it. Its loss is in `adversary.py`, which loads torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.methods.adversarial.options import PRESETS, AdversarialOptions
from bias_bench.models.methods.bios_pretraining import PAPER, BiosPretraining, Corpus
from bias_bench.suites.benchmarks.bios import SHARED_OPTIONS, group_column

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone

PLAIN_ADVERSARY = {"standardise": False, "adversary_steps": 1, "memory": 1, "adversary_decay": 0}


class Adversarial(BiosPretraining):
    """Continues pre-training while hiding the group from discriminators on the last layer."""

    name = "adversarial"
    fit_version = 1
    Options = AdversarialOptions
    option_presets = PRESETS
    budgets = {"paper": {**PAPER, **PLAIN_ADVERSARY, "preset": "adv1", **PRESETS["adv1"]}}
    shared_options = SHARED_OPTIONS
    options: AdversarialOptions

    def load(self, data: Files) -> Corpus:
        names = dict.fromkeys(name.strip() for name in (self.options.group_column or "").split(","))
        if self.options.corpus == "bundles" and len(names) > 1:
            raise InputError(
                f"Bundles have one attribute, and {self.name}.group_column names {len(names)}. "
                "Pass a table as --data bios=PATH, and leave corpus unset."
            )
        return self.corpus(data, [group_column(name, self.bias_type) for name in names])

    def fit(self, backbone: Backbone, corpus: Corpus, seed: int) -> FitReport:
        from bias_bench.models.methods.adversarial.adversary import Adversary
        from bias_bench.models.runtime.seeding import seeded

        attributes = zip(*(row.values for row in corpus.rows), strict=True)
        # Their first weights must not use up random numbers, or dropout would leave the control's.
        with seeded(seed):
            adversaries = [
                Adversary(groups, backbone.width, self.options, backbone.device)
                for groups in attributes
            ]
        drawn = self.drawn(corpus, seed)

        def term(step: int, vectors: Tensor) -> Tensor:
            groups = zip(*(row.values for row in drawn[step]), strict=True)
            losses = [
                adversary(vectors, labels)
                for adversary, labels in zip(adversaries, groups, strict=True)
            ]
            return self.options.lambda_ * sum(losses[1:], losses[0])

        report = self.trained(
            backbone, corpus, seed, term, [adversary.held for adversary in adversaries]
        )
        accuracies = [adversary.accuracies for adversary in adversaries]
        return report.model_copy(update={"details": report.details | {"adversary": accuracies}})
