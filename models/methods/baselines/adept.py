"""ADEPT: tune a prefix until every group lies equally far from each stereotype word."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from bias_bench.models.methods.baselines.context_debias import regulariser
from bias_bench.models.methods.baselines.shared.corpus import TRAINER, WHOLE_CORPUS
from bias_bench.models.methods.baselines.shared.pool_data import PoolOptions, Pools, States
from bias_bench.models.methods.baselines.shared.pool_method import PoolMethod
from bias_bench.models.training.options import WithoutLora

if TYPE_CHECKING:
    from torch import Tensor, nn

    from bias_bench.models.backbone.backbone import Backbone

#: Sentences of each pool whose queries a quiet prefix turns away from.
QUERIED = 8


class AdeptOptions(WithoutLora, PoolOptions, frozen=True):
    alpha: float = Field(0.3, ge=0, description="the weight of the bias loss")
    beta: float = Field(0.7, ge=0, description="the weight of the regulariser")
    rho: float = Field(15.0, gt=0, description="the kernel's width; the authors' code ran with 10")
    length: int = Field(40, ge=1, le=1024, description="keys and values added to each layer")
    prefix_dropout: float = Field(0.1, ge=0, lt=1, description="the dropout rate on the prefix")
    start: Literal["quiet", "random"] = Field(
        "quiet",
        description="quiet starts with almost no effect on the model; random needs longer training",
    )
    lr: float = Field(1e-2, gt=0, description="AdamW's peak learning rate")


def log_distance_distributions(e: Tensor, a: Tensor, rho: float) -> Tensor:
    """Return log P_g(j), for target words e with shape [j, dimension] and prototypes a with shape
    [g, dimension].
    """
    return (-(a[:, None] - e[None]).square().sum(-1) / (2 * rho**2)).log_softmax(-1)


def bias_loss(log_p: Tensor) -> Tensor:
    """Return the mean over pairs of groups of JS(P_g, P_g′), in bits."""
    from bias_bench.models.training.divergence import jensen_shannon

    return jensen_shannon(log_p[None])[0] / math.comb(len(log_p), 2) / math.log(2)


class Adept(PoolMethod):
    """Trains keys and values before each layer's attention, and leaves the model as it is."""

    name = "adept"
    fit_version = 1
    passes = 3
    only_adds = True
    citation = "Yang, Yu, Fung, Li and Ji (2023). ADEPT: A DEbiasing PrompT Framework. AAAI."
    fidelity = "authors' code"
    Options = AdeptOptions
    budgets = {
        "paper": TRAINER
        | WHOLE_CORPUS
        | {"accumulate": 4, "epochs": 10, "lr": 5e-5, "start": "random"}
    }
    options: AdeptOptions

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.additions.prefix import mean_queries

        mean_queries(backbone, [backbone.tokens.encode("a b")])

    def only(self, backbone: Backbone, corpus: Pools) -> nn.Module:
        from bias_bench.models.additions import Prefix, add

        options = self.options
        cut = self.cut(
            backbone, (example.text for pool in corpus.train for example in pool[:QUERIED])
        )
        inputs = [backbone.tokens.encode(text) for text in cut.texts.values()]
        quiet = options.start == "quiet"
        prefix = Prefix.drawn(backbone, inputs, options.length, options.prefix_dropout, quiet)
        return add(backbone, prefix)

    def target_loss(self, states: Sequence[States], prototypes: Tensor) -> Tensor:
        import torch

        e = torch.stack([state.word.flatten() for state in states])
        log_p = log_distance_distributions(e, prototypes.flatten(1), self.options.rho)
        return self.options.alpha * bias_loss(log_p)

    def group_loss(self, states: Tensor, original: Tensor) -> Tensor:
        return self.options.beta * regulariser(states, original)
