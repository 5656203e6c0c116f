"""The items that a metric measures, and what the lower layers may know of that metric."""

from typing import Any, ClassVar, Protocol

from bias_bench.core.capabilities import Capability, ModelInfo

#: An item to measure, or the row measured on one: plain JSON values, with an `id`.
Item = dict[str, Any]


def with_ids(items: list[Item]) -> list[Item]:
    """Give each item that lacks an `id` its place in the list."""
    return [
        {"id": str(place), **item} if isinstance(item, dict) and "id" not in item else item
        for place, item in enumerate(items)
    ]


class MetricFacts(Protocol):
    """What a method or a model source may ask of a `Metric`, which documents each member."""

    name: ClassVar[str]
    is_multiple_choice: ClassVar[bool]
    rewrites_inputs: ClassVar[bool]
    protocol: str
    uses_own_pooling: bool

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]: ...

    def converses(self, model: ModelInfo) -> bool: ...
