"""What a method adds to a model beside changing its weights: maps, adapters and prefixes."""

from bias_bench.models.additions.adapters import Adapters
from bias_bench.models.additions.addition import Addition, add, additions_of
from bias_bench.models.additions.lora import Lora
from bias_bench.models.additions.maps import (
    BlockProjection,
    Contrast,
    Decay,
    Filters,
    ProbabilityMap,
    Projection,
    StateMap,
    VectorMap,
    follows_blocks,
)
from bias_bench.models.additions.prefix import Prefix
from bias_bench.models.additions.steering import BlockMap, GatedSteering, Steering
from bias_bench.models.additions.suspension import untouched

__all__ = [
    "Adapters",
    "Addition",
    "BlockMap",
    "BlockProjection",
    "Contrast",
    "GatedSteering",
    "Lora",
    "Steering",
    "untouched",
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
