"""Controls: the same text for the same steps, with the model's own loss and no debiasing."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.models.interfaces.method import Method
from bias_bench.models.methods.bios_pretraining import (
    PAPER,
    BiosPretraining,
    BiosPretrainingOptions,
    Corpus,
)

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone


class Control(BiosPretraining):
    """Continues pre-training on the text and steps of `adversarial`, with no adversary."""

    name = "control"
    fit_version = 1
    Options = BiosPretrainingOptions
    budgets = {"paper": PAPER}
    shared_options = {"text_column": "bios"}

    def load(self, data: Files) -> Corpus:
        return self.corpus(data, [])

    def fit(self, backbone: Backbone, corpus: Corpus, seed: int) -> FitReport:
        return self.trained(backbone, corpus, seed)


class MatchedControl(Method):
    """The control of any method that names its training schedule."""

    name = Control.name
    fit_version = 1
    needs = Control.needs

    def __init__(self, method: Method) -> None:
        super().__init__(method.options, method.bias_type)
        self.method = method
        self.additions, self.only_adds = method.additions, method.only_adds
        vars(self).update(uses_bias_type=method.uses_bias_type)

    def work(self, corpus: Any, layers: int) -> float:
        return self.method.work(corpus, layers) * Control.passes / self.method.passes

    def fit(self, backbone: Backbone, corpus: Any, seed: int) -> FitReport:
        from bias_bench.models.training.lm_loss import continue_pretraining

        schedule = self.method.training_schedule(backbone, corpus, seed)
        title = f"Training the control of {self.method.name}, seed {seed}"
        return continue_pretraining(backbone, schedule, seed, title)


def control_of(method: Method) -> Method | None:
    """Return a method's control, or None if it names no training text or is itself one."""
    if method.has_control:
        control = copy.copy(method)
        random = method.random or method.has_random_control
        vars(control).update(name=Control.name, is_control=True, random=random)
        return control
    if type(method).training_schedule is Method.training_schedule or type(method) is Control:
        return None
    if not isinstance(method, BiosPretraining):
        return MatchedControl(method)
    # Settings that differ only in their adversary then share one fit.
    shared = method.options.model_dump(include=set(BiosPretrainingOptions.model_fields))
    return Control(BiosPretrainingOptions(**shared), method.bias_type)
