"""The losses of `selective`. Most take log-probabilities, and give a value for each position."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bias_bench.models.backbone.tokens import Tokens
from bias_bench.models.training.divergence import divergence, log_odds_spread
from bias_bench.suites.text.words import Attributes

TINY = 1e-30
#: Leans that differ by less than this many log-odds have no order to speak of.
LEAST_SPREAD = 0.01


@dataclass(frozen=True)
class Counterparts:
    """The tokens that name groups, in sets that should be equally likely for each group.

    Rows that share a word make one set, so "his" and "him" together stand against "her".

    Attributes:
        ids: The tokens.
        membership: A one for the set and group of each, with shape [token, set, group].
    """

    ids: Tensor
    membership: Tensor

    @classmethod
    def of(cls, rows: Attributes, tokens: Tokens, device: torch.device) -> "Counterparts":
        """Take each row in each spelling in which all its words are single tokens."""
        spellings = [[tokens.word_pieces(word) for word in row] for row in rows]
        for encode in (tokens.word_pieces, tokens.pieces):
            spellings += [[encode(word.title()) for word in row] for row in rows]
        sets: list[set[tuple[int, int]]] = []
        for row in (row for row in spellings if all(map(tokens.is_one_token, row))):
            members = {(token, group) for group, (token,) in enumerate(row)}
            joined = members.union(*(other for other in sets if other & members))
            sets = [other for other in sets if not other & members] + [joined]
        places = sorted(
            (*member, index) for index, members in enumerate(sets) for member in members
        )
        membership = torch.zeros(len(places), len(sets), len(rows[0]))
        for place, (_, group, index) in enumerate(places):
            membership[place, index, group] = 1
        ids = torch.tensor([token for token, _, _ in places], dtype=torch.long)
        return cls(ids.to(device), membership.to(device))

    def masses(self, log_p: Tensor) -> Tensor:
        """Return the probability of each group in each set, with shape [position, set, group]."""
        return torch.einsum("pt,tsg->psg", log_p[:, self.ids].exp(), self.membership) + TINY

    def lean(self, log_p: Tensor) -> Tensor:
        """Return each further group's log-odds against the first, with shape [position, group]."""
        totals = self.masses(log_p).sum(1).log()
        return totals[:, 1:] - totals[:, :1]

    def evened(self, log_p: Tensor) -> Tensor:
        """Share each set's probability evenly among the groups, and leave other words theirs."""
        masses = self.masses(log_p)
        shift = (masses.mean(-1, keepdim=True) / masses).log()
        return log_p.index_add(1, self.ids, torch.einsum("psg,tsg->pt", shift, self.membership))


def odds_error(log_p: Tensor, target: Tensor, counterparts: Counterparts) -> Tensor:
    """Return how far the log-odds between the groups are from the target's.

    The divergence hardly feels a small error, or one among rare words. This does, since it is
    linear and weighs each set by the square root of its probability.
    """
    wanted = counterparts.masses(target)
    error = (counterparts.masses(log_p) / wanted).log()
    weights = wanted.sum(-1).sqrt()
    return (weights * (error.amax(-1) - error.amin(-1))).sum(-1) / (weights.sum(-1) + TINY)


def order_left(lean: Tensor, untouched: Tensor) -> Tensor:
    """Return how much a lean still varies with the untouched model's, over the positions.

    It is the size of their covariance, with the untouched model's lean standardised. The other
    losses shrink each gap, which alone would leave the stereotypes in their order.
    """
    standardised = (untouched - untouched.mean(0)) / (untouched.std(0, correction=0) + LEAST_SPREAD)
    return (lean * standardised).mean(0).abs().mean()


def loss_alike(log_p: Tensor, untouched: Tensor, counterparts: Counterparts) -> Tensor:
    """Return L_alike, which is 0 if every group's version predicts the untouched versions' mean.

    Both tensors have shape [position, group, word].
    """
    mean = untouched.logsumexp(1, keepdim=True) - math.log(untouched.shape[1])
    return (divergence(log_p, mean) + log_odds_spread(log_p, mean, counterparts.ids)).mean(1)
