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
    level: Literal["token", "sentence"] = Field("token", description="the word, or every position")
    square: Literal["products", "mean"] = Field(
        "products", description="mean is the authors' code, in which opposite signs cancel"
    )
    freeze_embeddings: bool = Field(False, description="leave the token embeddings as they are")


def bias_loss(h: Tensor, v: Tensor, square: str = "products") -> Tensor:
    """Σ_g mean ⟨h, v_g⟩², for h by [word, layer, dimension] and v by [group, layer, dimension]."""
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
            h = torch.stack([one.word for one in states])
        else:
            h = torch.cat([one.sentence for one in states], 1).transpose(0, 1)
        return options.alpha * bias_loss(h[:, layers], prototypes[:, layers], options.square)

    def group_loss(self, states: Tensor, original: Tensor) -> Tensor:
        layers = LAYERS[self.options.layers]
        return self.options.beta * regulariser(states[layers], original[layers])
