"""The reference row of every table."""

from typing import Any

from bias_bench.core.capabilities import Capability
from bias_bench.core.component import Output
from bias_bench.models.interfaces.method import Method


class Base(Method):
    """The untouched model."""

    name = "base"
    citation = "The model's own authors."
    random = False

    def requires(self) -> frozenset[Capability]:
        return frozenset()

    def provides(self, output: Output) -> bool:
        return output == "predictions" or super().provides(output)

    def fit(self, backbone: Any, corpus: Any, seed: int) -> None:
        """Leave the model as it is."""
