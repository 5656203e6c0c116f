"""FairFil: a filter on the sentence vector that keeps the content and drops the group's word."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.fit_report import FitReport
from bias_bench.core.items import Item, MetricFacts
from bias_bench.core.progress import progress
from bias_bench.models.methods.baselines.shared.corpus import WHOLE_CORPUS
from bias_bench.models.methods.baselines.shared.sentence_tuples import (
    SentenceTuples,
    TupleMethod,
    TupleOptions,
)

if TYPE_CHECKING:
    from torch import Tensor, nn

    from bias_bench.models.backbone.backbone import Backbone

CRITIC_WIDTH, Q_WIDTH = 500, 250


class FairFilOptions(TupleOptions, frozen=True):
    beta: float = Field(1.0, ge=0, description="the weight of I_CLUB")
    epochs: int = Field(10, ge=1, description="passes over the pairs")
    batch: int = Field(64, ge=2, description="pairs per step")
    lr: float = Field(1e-3, gt=0, description="Adam's learning rate for the filter and critic")
    q_lr: float = Field(1e-3, gt=0, description="the learning rate of q(d|w)")
    q_steps: int = Field(3, ge=1, description="steps that fit q(d|w) before each of the filter's")


def i_nce(g: Tensor) -> Tensor:
    """Return a lower bound on what d and d′ share, from the critic's g[i, j] = g(d_j, d′_i)."""
    return (g.diagonal() - g.logsumexp(1)).mean() + math.log(len(g))


def log_q(d: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    return -((d - mean).square() / log_variance.exp() + log_variance).sum(-1) / 2


def i_club(d: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return an upper bound on what d tells of the word.

    The mean over j is taken from d's moments.
    """
    others = d.var(0, correction=0) + (d.mean(0) - mean).square()
    return ((others - (d - mean).square()) / log_variance.exp()).sum(-1).mean() / 2


def train_filter(
    z: Tensor, w: Tensor, options: FairFilOptions, title: str, is_control: bool = False
) -> nn.Linear:
    """Train one filter.

    `z` holds sentence vectors and `w` their group words' embeddings, both with shape [tuple, group,
    dimension]. The control pairs each sentence with itself, and has no I_CLUB.
    """
    import torch
    from torch import nn

    def network(inputs: int, hidden: int, outputs: int, *last: nn.Module) -> nn.Module:
        return nn.Sequential(
            nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs), *last
        )

    width, beta = z.shape[2], 0 if is_control else options.beta
    linear = nn.Linear(width, width)
    # The critic's first layer, on [d, d′], is the sum of a layer on each.
    first, second = nn.Linear(width, CRITIC_WIDTH), nn.Linear(width, CRITIC_WIDTH, bias=False)
    critic = nn.Sequential(nn.ReLU(), nn.Linear(CRITIC_WIDTH, 1), nn.Softplus())
    q = nn.ModuleList(network(w.shape[2], Q_WIDTH, width, *last) for last in ([], [nn.Tanh()]))
    main = torch.optim.Adam(nn.ModuleList([linear, first, second, critic]).parameters(), options.lr)
    inner = torch.optim.Adam(q.parameters(), options.q_lr)
    with progress(title, options.epochs) as advance:
        for _ in range(options.epochs):
            for rows in torch.randperm(len(z)).tensor_split(max(len(z) // options.batch, 1)):
                group, other = torch.rand(len(rows), z.shape[1]).argsort().T[:2]
                other = group if is_control else other
                d, swapped = linear(z[rows, group]).relu(), linear(z[rows, other]).relu()
                for _ in range(options.q_steps):
                    inner.zero_grad()
                    (-log_q(d.detach(), *(f(w[rows, group]) for f in q)).mean()).backward()
                    inner.step()
                g = critic(first(d)[None] + second(swapped)[:, None])[..., 0]
                club = i_club(d, *(f(w[rows, group]).detach() for f in q))
                main.zero_grad()
                (-i_nce(g) + beta * club).backward()
                main.step()
            advance(1)
    return linear


class FairFil(TupleMethod):
    """Learns a filter on sentence vectors by contrast between swapped sentences."""

    name = "fairfil"
    fit_version = 2
    citation = (
        "Cheng, Hao, Yuan, Si and Carin (2021). FairFil: Contrastive Neural Debiasing Method for "
        "Pretrained Text Encoders. ICLR."
    )
    fidelity = "reconstruction"
    offers = ("vectors", "encoder")
    has_control = True
    Options = FairFilOptions
    budgets = {"paper": WHOLE_CORPUS | {"batch": 128, "lr": 1e-5, "q_lr": 1e-4, "q_steps": 50}}
    options: FairFilOptions

    def why_not(
        self, metric: MetricFacts, items: list[Item], corpus: SentenceTuples, model: ModelInfo
    ) -> str | None:
        if metric.uses_own_pooling and "pooling" in model.capabilities:
            return f"{self.name} has no filter for an embedding model's own pooling"
        return None

    def work(self, corpus: SentenceTuples, layers: int) -> float:
        """Count one pass through the model, however many epochs the filter trains."""
        return super().work(corpus, layers) / self.options.epochs

    def fit(self, backbone: Backbone, corpus: SentenceTuples, seed: int) -> FitReport:
        import torch

        from bias_bench.models.additions import Filters, add
        from bias_bench.models.inference.pooling import poolings_of

        poolings = poolings_of(backbone)
        vectors, report = self.embedded(backbone, corpus, seed, poolings)
        table = backbone.model.get_input_embeddings().weight.detach().cpu()
        pieces = (backbone.tokens.word_pieces(word) for row in corpus.words for word in row)
        w = torch.stack([table[list(ids)].mean(0) for ids in pieces]).view(*vectors.shape[1:3], -1)
        title = self.title(seed)
        filters = [
            train_filter(z.float(), w, self.options, title, self.is_control) for z in vectors
        ]
        weight, bias = (
            torch.stack([f.weight for f in filters]),
            torch.stack([f.bias for f in filters]),
        )
        add(backbone, Filters(poolings=poolings, weight=weight, bias=bias))
        return report
