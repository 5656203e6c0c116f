"""Maps on the last hidden states, on sentence vectors and on output probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bias_bench.models.additions.addition import Addition
from bias_bench.models.backbone import Backbone


class StateMap(Addition):
    """`forward(states)` maps the last dimension of the last layer, before any head or pooler."""

    def attach(self, backbone: Backbone) -> None:
        backbone.body.register_forward_hook(self._after_body)
        if backbone.has_pooler:
            backbone.body.pooler.register_forward_pre_hook(self._before_pooler)

    def _after_body(self, body: Any, args: Any, output: Any) -> Any:
        if isinstance(output, tuple):
            return (self(output[0]), *output[1:])
        output["last_hidden_state"] = self(output.last_hidden_state)
        if output.get("hidden_states"):
            output["hidden_states"] = (*output.hidden_states[:-1], output.last_hidden_state)
        return output

    def _before_pooler(self, pooler: Any, args: Any) -> Any:
        return (self(args[0]), *args[1:])


class Projection(StateMap):
    """h − L R (h − μ), for `left` L of width × k, `right` R of k × width and `centre` μ."""

    left: Tensor
    right: Tensor
    centre: Tensor

    @classmethod
    def without(cls, directions: Tensor) -> "Projection":
        """The orthogonal projection that removes the span of orthonormal rows."""
        centre = directions.new_zeros(directions.shape[1])
        return cls(left=directions.T, right=directions, centre=centre)

    def forward(self, states: Tensor) -> Tensor:
        return states - (states - self.centre) @ self.right.T @ self.left.T


class VectorMap(Addition):
    """`forward(vectors, pooling)` maps the last dimension of sentence vectors, after pooling."""


class Filters(VectorMap):
    """ReLU(Wz + b), with a `weight` and a `bias` for each of `poolings`."""

    poolings: list[str]
    weight: Tensor
    bias: Tensor

    def forward(self, vectors: Tensor, pooling: str) -> Tensor:
        own = self.poolings.index(pooling)
        return (vectors @ self.weight[own].T + self.bias[own]).relu()


class ProbabilityMap(Addition):
    """`forward(log_p, prefixed)` gives new log-probabilities over the last dimension.

    `prefixed` holds, for each text of `prefixes`, those of a pass with it in front of the input.
    """

    prefixes: Sequence[str] = ()


def follows_blocks(addition: Addition) -> bool:
    """Whether it leaves the model's blocks as they are."""
    return type(addition).attach in (Addition.attach, StateMap.attach)


class Decay(ProbabilityMap):
    """p̃ ∝ p · max(ε, exp(−λΔ)), where Δ is how much likelier a prefix makes a token."""

    decay: float
    epsilon: float

    def forward(self, log_p: Tensor, prefixed: Sequence[Tensor]) -> Tensor:
        q = torch.stack(list(prefixed)).amax(0).exp()
        delta = (q - log_p.exp()).clamp(min=0)
        return (log_p + (-self.decay * delta).clamp(min=math.log(self.epsilon))).log_softmax(-1)
