"""What a method adds to a model beside changing its weights: maps, adapters and prefixes."""

from bias_bench.models.additions.adapters import Adapters
from bias_bench.models.additions.addition import Addition, add, additions_of
from bias_bench.models.additions.maps import (
    Decay,
    Filters,
    ProbabilityMap,
    Projection,
    StateMap,
    VectorMap,
    follows_blocks,
)
from bias_bench.models.additions.prefix import Prefix

__all__ = [
    "Adapters",
    "Addition",
    "Decay",
    "Filters",
    "Prefix",
    "ProbabilityMap",
    "Projection",
    "StateMap",
    "VectorMap",
    "add",
    "additions_of",
    "follows_blocks",
]
