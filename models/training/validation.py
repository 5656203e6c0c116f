"""Check a model on held-out data while it trains, and keep the weights that did best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


@dataclass
class Validation:
    """Has `train` end with the weights of the least held-out loss. Of equal ones the later wins.

    Attributes:
        loss: A function that returns the held-out loss. It runs without dropout or gradients.
        every: The steps between two checks. There is always one after the last step.
        checks: The loss after each step that was checked.
    """

    loss: Callable[[], float]
    every: int
    checks: dict[int, float] = field(default_factory=dict, init=False)
    best: list[Tensor] = field(default_factory=list, init=False, repr=False)

    @property
    def best_step(self) -> int:
        """Return the step after which the weights did best."""
        return min(reversed(self.checks), key=self.checks.__getitem__)

    @torch.no_grad()
    def check(self, step: int, modules: Sequence[nn.Module], trained: Sequence[Tensor]) -> None:
        """Measure the `modules` after a `step`, and copy the `trained` parameters if best."""
        modes = [module.training for module in modules]
        for module in modules:
            module.eval()
        self.checks[step] = self.loss()
        for module, mode in zip(modules, modes, strict=True):
            module.train(mode)
        if self.best_step == step:
            self.best = [parameter.detach().clone() for parameter in trained]

    def restore(self, trained: Sequence[Tensor]) -> None:
        """Give the `trained` parameters their best values."""
        for parameter, value in zip(trained, self.best, strict=True):
            parameter.data.copy_(value)
