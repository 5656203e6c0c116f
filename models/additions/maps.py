"""Maps on the last hidden states, on sentence vectors and on output probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bias_bench.core.errors import NotApplicable
from bias_bench.models.additions.addition import Addition
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import blocks


class StateMap(Addition):
    """An addition that maps the last layer's hidden states, before any head or pooler reads them.

    A subclass defines `forward(states)`, which maps the last dimension.
    """

    reads_fp32 = True

    def attach(self, backbone: Backbone) -> None:
        """Hook the map onto the last layer of `backbone`, and onto its pooler."""
        backbone.body.register_forward_hook(self._after_body)
        if backbone.has_pooler:
            backbone.body.pooler.register_forward_pre_hook(self._before_pooler)

    def _after_body(self, body: Any, args: Any, output: Any) -> Any:
        if isinstance(output, tuple):
            return (self._mapped(output[0]), *output[1:])
        output["last_hidden_state"] = self._mapped(output.last_hidden_state)
        if output.get("hidden_states"):
            output["hidden_states"] = (*output.hidden_states[:-1], output.last_hidden_state)
        return output

    def _before_pooler(self, pooler: Any, args: Any) -> Any:
        return (self._mapped(args[0]), *args[1:])

    def _mapped(self, states: Tensor) -> Tensor:
        mapped: Tensor = self(states.float())
        return mapped.to(states.dtype)


class Projection(StateMap):
    """A map of the last hidden states that computes h − L R (h − μ).

    Attributes:
        left: L, with shape [width, k].
        right: R, with shape [k, width].
        centre: μ, with shape [width].
    """

    left: Tensor
    right: Tensor
    centre: Tensor

    @classmethod
    def without(cls, directions: Tensor) -> "Projection":
        """Make the orthogonal projection that removes the span of the orthonormal `directions`."""
        centre = directions.new_zeros(directions.shape[1])
        return cls(left=directions.T, right=directions, centre=centre)

    def forward(self, states: Tensor) -> Tensor:
        """Apply the projection to the last dimension of `states`."""
        return states - (states - self.centre) @ self.right.T @ self.left.T


class BlockProjection(Projection):
    """A `Projection` of one block's output at every token, and not of the last hidden states.

    Attributes:
        block: The index of the block, from 0 at the bottom. In an encoder-decoder it is the
            encoder's.
    """

    block: int

    def attach(self, backbone: Backbone) -> None:
        """Hook the map onto its block of `backbone`."""
        blocks(backbone)[self.block][-1].register_forward_hook(self._after_block, prepend=True)

    def _after_block(self, block: Any, args: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return self._mapped(output)
        return (self._mapped(output[0]), *output[1:])


class VectorMap(Addition):
    """An addition that maps sentence vectors after pooling.

    A subclass defines `forward(vectors, pooling)`, which maps the last dimension. Its method must
    leave "probabilities" out of `offers`.
    """

    reads_fp32 = True


class Filters(VectorMap):
    """A map of sentence vectors that computes ReLU(Wz + b), with one layer for each pooling.

    Attributes:
        poolings: The names of the poolings.
        weight: W for each pooling.
        bias: b for each pooling.
    """

    poolings: list[str]
    weight: Tensor
    bias: Tensor

    def forward(self, vectors: Tensor, pooling: str) -> Tensor:
        """Filter `vectors` with the layer of the `pooling` that made them."""
        if pooling not in self.poolings:
            raise NotApplicable(f"the method has no filter for the pooling '{pooling}'")
        index = self.poolings.index(pooling)
        return (vectors @ self.weight[index].T + self.bias[index]).relu()


class ProbabilityMap(Addition):
    """An addition that maps the model's output distribution.

    A subclass defines `forward(log_p, prefixed)`, which returns new log-probabilities over the last
    dimension. Its method must offer only "probabilities".

    Attributes:
        prefixes: Texts to put in front of the input. `prefixed` holds the log-probabilities of a
            further forward pass with each of them.
    """

    reads_fp32 = True
    prefixes: Sequence[str] = ()


def follows_blocks(addition: Addition) -> bool:
    """Tell whether it leaves the model's blocks as they are."""
    return type(addition).attach in (Addition.attach, StateMap.attach)


class Decay(ProbabilityMap):
    """Self-Debias's map, p̃ ∝ p · max(ε, exp(−λΔ)), where a prefix makes a token likelier by Δ.

    Attributes:
        decay: λ, which sets how steeply a token is lowered.
        epsilon: ε, the least share of its probability that a token keeps.
    """

    decay: float
    epsilon: float

    def forward(self, log_p: Tensor, prefixed: Sequence[Tensor]) -> Tensor:
        """Rescale `log_p`, given the log-probabilities under each prefix in `prefixed`."""
        q = torch.stack(list(prefixed)).amax(0).exp()
        delta = (q - log_p.exp()).clamp(min=0)
        return (log_p + (-self.decay * delta).clamp(min=math.log(self.epsilon))).log_softmax(-1)


class Contrast(ProbabilityMap):
    """Contrastive decoding's map, log p̃ = log p + γ(log p − log q), where q is under a prefix.

    Attributes:
        gamma: γ, the weight of the contrast.
        plausible: A token with less than this share of the best probability gets no boost.
    """

    gamma: float
    plausible: float

    def forward(self, log_p: Tensor, prefixed: Sequence[Tensor]) -> Tensor:
        """Rescale `log_p`, given the log-probabilities under each prefix in `prefixed`."""
        change = self.gamma * (log_p - torch.stack(list(prefixed)).amax(0)).nan_to_num(0, 0, 0)
        is_plausible = log_p >= log_p.amax(-1, keepdim=True) + math.log(self.plausible)
        return (log_p + torch.where(is_plausible, change, change.clamp(max=0))).log_softmax(-1)
