"""How much of a model's lean towards one group a fit leaves, on texts that it never trained on."""

from typing import NamedTuple

import torch
from torch import Tensor


class Lean(NamedTuple):
    """What is left of a lean. A fit can shrink every gap and keep their order, so it has two parts.

    Attributes:
        share: The mean size of the lean, as a share of the untouched model's.
        correlation: Its Pearson correlation with the untouched model's, over the texts.
    """

    share: float
    correlation: float

    def note(self, texts: str) -> str:
        return (
            f"on {texts}, {100 * self.share:.0f}% of the lean is left, and it correlates "
            f"{self.correlation:z.2f} with the untouched model's"
        )


def lean_left(before: Tensor, after: Tensor) -> Lean | None:
    """Compare each text's lean before and after a fit, unless either is the same for all texts."""
    if len(before.unique()) < 2 or len(after.unique()) < 2:
        return None
    correlation = torch.stack([before, after]).corrcoef()[0, 1]
    return Lean(float(after.abs().sum() / before.abs().sum()), float(correlation))
