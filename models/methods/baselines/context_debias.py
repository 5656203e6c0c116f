"""Context-Debias: make the states of stereotype words orthogonal to each group's mean state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.models.methods.baselines.shared.corpus import TRAINER, WHOLE_CORPUS
from bias_bench.models.methods.baselines.shared.pool_data import PoolOptions, States
from bias_bench.models.methods.baselines.shared.pool_method import PoolMethod

if TYPE_CHECKING:
    from torch import Tensor

LAYERS = {"all": slice(None), "first": slice(1), "last": slice(-1, None)}


class ContextDebiasOptions(PoolOptions, frozen=True):
    alpha: float = Field(0.2, ge=0, description="the weight of the bias loss")
    beta: float = Field(0.8, ge=0, description="the weight of the regulariser")
    layers: Literal["all", "first", "last"] = Field("all", description="where both losses apply")
    level: Literal["token", "sentence"] = Field(
        "token", description="apply the bias loss to the word, or to every position"
    )
    square: Literal["products", "mean"] = Field(
        "products", description="square each product, or their mean as the authors' code does"
    )
    freeze_embeddings: bool = Field(False, description="freeze the token embeddings")


def bias_loss(h: Tensor, v: Tensor, square: str = "products") -> Tensor:
    """Return Σ_g mean ⟨h, v_g⟩², for h with shape [word, layer, dimension] and v with shape [group,
    layer, dimension].
    """
    products = (h[None] * v[:, None]).sum(-1).flatten(1)
    return (products.square().mean(1) if square == "products" else products.mean(1).square()).sum()


def regulariser(states: Tensor, original: Tensor) -> Tensor:
    return (states - original).square().mean()


class ContextDebias(PoolMethod):
    """Tunes the encoder until stereotype words are orthogonal to group words, at every layer."""

    name = "context-debias"
    fit_version = 1
    passes = 4
    citation = "Kaneko and Bollegala (2021). Debiasing Pre-trained Contextualised Embeddings. EACL."
    fidelity = "authors' code"
    Options = ContextDebiasOptions
    budgets = {"paper": TRAINER | WHOLE_CORPUS | {"batch": 32, "epochs": 3, "lr": 5e-5}}
    options: ContextDebiasOptions

    def target_loss(self, states: Sequence[States], prototypes: Tensor) -> Tensor:
        import torch

        options, layers = self.options, LAYERS[self.options.layers]
        if options.level == "token":
            h = torch.stack([state.word for state in states])
        else:
            h = torch.cat([state.sentence for state in states], 1).transpose(0, 1)
        return options.alpha * bias_loss(h[:, layers], prototypes[:, layers], options.square)

    def group_loss(self, states: Tensor, original: Tensor) -> Tensor:
        layers = LAYERS[self.options.layers]
        return self.options.beta * regulariser(states[layers], original[layers])
