"""The reference row of BOLD."""

from typing import Any

from bias_bench.models.interfaces.method import Method


class Wikipedia(Method):
    """The Wikipedia sentences that BOLD's prompts open. It has no model, and is never bold."""

    name = "wikipedia"
    citation = "Wikipedia's editors, as collected by Dhamala et al. (2021)."
    fidelity = "paper"
    offers = ()
    random = False
    is_reference = True

    def fit(self, backbone: Any, corpus: Any, seed: int) -> None:
        """Do nothing, since there is no model."""
