"""The untouched model's states, of which L_Re needs many that the search for prompts has seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields

from torch import Tensor

from bias_bench.models.backbone.backbone import Backbone, Pass
from bias_bench.models.backbone.fast_scoring import StateCache
from bias_bench.models.backbone.tokens import Ids


@dataclass(frozen=True)
class Recording(Backbone):
    """A model that keeps the last hidden states of each input for which it gives logits."""

    cache: StateCache = field(kw_only=True)

    def stream(
        self, inputs: Sequence[Ids], positions: Sequence[Sequence[int]] | None, budget: int
    ) -> Iterator[tuple[int, Pass]]:
        for index, output in super().stream(inputs, positions, budget):
            if positions:
                # A view would hold on to the whole padded batch.
                self.cache.keep(inputs[index], output.states.clone())
            yield index, output


def recording(backbone: Backbone, cache: StateCache) -> Backbone:
    parts = {part.name: getattr(backbone, part.name) for part in fields(Backbone)}
    return Recording(**parts, cache=cache)


def states_of(untouched: Backbone, inputs: Sequence[Ids], cache: StateCache) -> list[Tensor]:
    """Return each input's last hidden states, and run the model only on those that are not kept.

    Nothing is added to the cache, so a fit that is resumed rounds as one that never stopped.
    """
    missing = [ids for ids in inputs if ids not in cache.states]
    computed = {ids: run.states for ids, run in zip(missing, untouched.run(missing), strict=True)}
    return [
        computed[ids] if ids in computed else cache.states[ids].to(untouched.device)
        for ids in inputs
    ]
