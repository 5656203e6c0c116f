"""Keep LoRA adapters from reading what a model's layers receive on some reference prompts."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bias_bench.models.additions import Lora
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tuner_layers import tuner_layers

#: At most this share of a layer's input dimensions is closed to its adapter.
LARGEST_SHARE = 0.25
#: The rounds of subspace iteration, each of which runs the reference prompts once.
ROUNDS = 2


class NullSpace:
    """Confines each adapter's A to the null space of its layer's principal inputs.

    An input that lies within those directions then leaves the layer as if it had no adapter.

    Args:
        backbone: A model with an adapter.
        adapter: That adapter.
        run: A function that runs the untouched model on the reference prompts.
        directions: The most principal directions that are closed in each layer.
    """

    def __init__(
        self, backbone: Backbone, adapter: Lora, run: Callable[[], object], directions: int
    ) -> None:
        layers = tuner_layers(backbone.model)
        self._readers = {name: adapter.factors(name)[1] for name in layers}
        self._bases: dict[str, Tensor] = {}
        generator = torch.Generator().manual_seed(0)
        for name, reader in self._readers.items():
            width = reader.shape[1]
            shape = width, min(directions, int(LARGEST_SHARE * width))
            self._bases[name] = torch.randn(shape, generator=generator).to(reader.device)
        for _ in range(ROUNDS):
            self._iterate(layers, run)

    def _iterate(self, layers: dict[str, nn.Module], run: Callable[[], object]) -> None:
        """Multiply each basis by its inputs' second moments, which would be too large to hold."""
        products = {name: torch.zeros_like(basis) for name, basis in self._bases.items()}

        def add(name: str, layer: nn.Module, inputs: Any) -> None:
            # Without the scaling, a few tokens with huge activations would count for all.
            states = nn.functional.normalize(inputs[0].flatten(0, -2).float(), dim=-1)
            with torch.autocast(states.device.type, enabled=False):
                products[name].addmm_(states.T, states @ self._bases[name])

        with ExitStack() as hooks, torch.no_grad():
            for name, layer in layers.items():
                base = layer.get_submodule("base_layer")
                hooks.enter_context(base.register_forward_pre_hook(partial(add, name)))
            run()
        for name in layers:
            self._bases[name] = torch.linalg.qr(products.pop(name)).Q

    def projecting_gradients(self) -> ExitStack:
        """Project each A's gradients within a block, so that Adam's steps suit what is left."""
        hooks = ExitStack()
        for name, reader in self._readers.items():
            hooks.enter_context(reader.register_hook(partial(self._projected, name)))
        return hooks

    @torch.no_grad()
    def project(self) -> None:
        """Put each A back into the null space, which a step of Adam leaves."""
        for name, reader in self._readers.items():
            reader.copy_(self._projected(name, reader))

    def _projected(self, name: str, rows: Tensor) -> Tensor:
        basis = self._bases[name]
        with torch.autocast(rows.device.type, enabled=False):
            return rows - rows @ basis @ basis.T
