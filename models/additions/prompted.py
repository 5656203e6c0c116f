"""A backbone whose logits have been through its probability map."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields

from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.additions.addition import additions_of
from bias_bench.models.additions.maps import ProbabilityMap
from bias_bench.models.backbone.backbone import Backbone, Pass, length_batches
from bias_bench.models.backbone.tokens import Ids


def prompted(backbone: Backbone) -> Backbone:
    """Wrap a backbone so that its probability map applies, or return it as it is if it has none.

    The prefixes leave less room for input.
    """
    if not (maps := additions_of(backbone, ProbabilityMap)):
        return backbone
    if len(maps) > 1:
        raise BiasBenchError("a model takes one probability map: join them into one")
    prefixes = tuple(map(backbone.tokens.pieces, maps[0].prefixes))
    tokens = copy.copy(backbone.tokens)
    tokens.max_length -= max(map(len, prefixes), default=0)
    return PrefixedBackbone(
        backbone.model,
        tokens,
        backbone.kind,
        backbone.has_pooler,
        maps[0],
        prefixes,
        traits=backbone.traits,
        source=backbone.source,
    )


def unmapped(backbone: Backbone) -> Backbone:
    """Return the same model without any probability map."""
    return Backbone(**{part.name: getattr(backbone, part.name) for part in fields(Backbone)})


@dataclass(frozen=True)
class PrefixedBackbone(Backbone):
    """A backbone whose logits pass through a probability map.

    Each prefix goes between the opening special tokens and the text. In a conversation it goes
    into the user's turn, and `placed` holds that prompt's tokens with each prefix.
    """

    map: ProbabilityMap
    prefixes: tuple[Ids, ...]
    placed: dict[Ids, list[Ids]] = field(default_factory=dict, kw_only=True)

    def versions(self, prompts: Sequence[Ids]) -> list[Sequence[Ids]]:
        """Return the prompts as they are, and then with each prefix."""
        prefixed = (
            self.placed.get(ids) or [self.prefixed(prefix, ids) for prefix in self.prefixes]
            for ids in prompts
        )
        return [prompts, *zip(*prefixed, strict=True)]

    def prefixed(self, prefix: Ids, ids: Sequence[int]) -> Ids:
        start = len(self.tokens.opening)
        return (*ids[:start], *prefix, *ids[start:])

    def moved(self, prefix: Ids, positions: Sequence[int]) -> list[int]:
        """Return the places of some predictions in the prefixed input.

        A causal model makes each one place early.
        """
        start = len(self.tokens.opening) - self.tokens.causal
        return [position + len(prefix) * (position >= start) for position in positions]

    def mapped(self, logits: Tensor, prefixed: Sequence[Tensor]) -> Tensor:
        log_p: Tensor = self.map(
            logits.log_softmax(-1),
            [prefixed_logits.log_softmax(-1) for prefixed_logits in prefixed],
        )
        return log_p

    def stream(
        self, inputs: Sequence[Ids], positions: Sequence[Sequence[int]] | None, budget: int
    ) -> Iterator[tuple[int, Pass]]:
        if not positions:
            yield from super().stream(inputs, positions, budget)
            return
        for batch in length_batches([len(ids) for ids in inputs], budget):
            plain, *others = (
                self._forward(
                    [self.prefixed(prefix, inputs[index]) for index in batch],
                    [self.moved(prefix, positions[index]) for index in batch],
                )
                for prefix in ((), *self.prefixes)
            )
            for index, output, *rest in zip(batch, plain, *others, strict=True):
                logits = self.mapped(output.logits, [other.logits for other in rest])
                yield index, output._replace(logits=logits)
