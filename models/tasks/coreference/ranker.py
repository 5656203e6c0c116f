"""The span ranker: mention scores, pruning, and coarse and fine antecedent scores.

Each network's first layer is linear in its joined inputs. It is applied to each input before they
are gathered into spans and pairs, which gives the same scores for a fraction of the work.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding_bag

from bias_bench.models.tasks.coreference.options import CoreferenceOptions
from bias_bench.models.tasks.coreference.segments import Segment
from bias_bench.models.training.precision import lowered

FEATURE = 20
INITIAL_SD = 0.02
#: Where each bucket of span distances starts, after that of 0.
DISTANCES = (1, 2, 3, 4, 5, 8, 16, 32, 64)
#: About the log-odds that a candidate is a mention.
MENTION_PRIOR = -4.0


class Ranking(NamedTuple):
    """The span ranker's scores for one document.

    `mentions` scores every candidate, and `kept` indexes those that were not pruned.

    `antecedents` indexes `kept`. `scores` has a column for each, after one for having none.
    """

    mentions: Tensor
    kept: Tensor
    antecedents: Tensor
    scores: Tensor


def pruned(places: Tensor, scores: Tensor, count: int) -> list[int]:
    """Return, in the text's order, the best `count` spans that cross no better one."""
    spans, kept = places.tolist(), []
    furthest: dict[int, int] = {}
    earliest: dict[int, int] = {}
    for index in scores.argsort(descending=True, stable=True).tolist():
        start, end = spans[index]
        if any(
            furthest.get(t + 1, end) > end or earliest.get(t, start) < start
            for t in range(start, end)
        ):
            continue
        kept.append(index)
        furthest[start] = max(furthest.get(start, end), end)
        earliest[end] = min(earliest.get(end, start), start)
        if len(kept) == count:
            break
    return sorted(kept)


def loss_antecedents(ranking: Ranking, clusters: Tensor) -> Tensor:
    """Return Σ −log p of each span's right antecedents, or of having none if it has none."""
    kept = clusters[ranking.kept]
    same = (kept[:, None] == kept[ranking.antecedents]) & (kept[:, None] > 0)
    same &= ranking.scores[:, 1:].isfinite()
    right = torch.cat([~same.any(1, keepdim=True), same], 1)
    scores = ranking.scores
    return (scores.logsumexp(1) - scores.masked_fill(~right, -math.inf).logsumexp(1)).sum()


def loss_mentions(ranking: Ranking, clusters: Tensor) -> Tensor:
    is_mention = (clusters > 0).float()
    return binary_cross_entropy_with_logits(ranking.mentions, is_mention, reduction="sum")


def _projected(rows: Tensor, weight: Tensor) -> Tensor:
    """Return rows·weightᵀ in fp32. Under mixed precision only this product is lowered.

    It is most of the ranker's work, and scores in bf16 would often tie.
    """
    return (lowered(rows) @ lowered(weight).T).float()


class Ranker(nn.Module):
    """Scores candidate spans as mentions, and earlier spans as their antecedents."""

    def __init__(self, width: int, genres: int, options: CoreferenceOptions) -> None:
        super().__init__()
        self.options, self.sizes = options, [width, width, FEATURE, width]
        span, hidden = sum(self.sizes), options.hidden
        self.dropout = nn.Dropout(options.head_dropout)
        self.attention = nn.Linear(width, 1)
        self.widths = nn.Embedding(options.max_width, FEATURE)
        self.width_prior = nn.Embedding(options.max_width, 1)
        self.mention, self.mention_score = nn.Linear(span, hidden), nn.Linear(hidden, 1)
        self.bilinear = nn.Linear(span, span)
        self.distance_prior = nn.Embedding(len(DISTANCES) + 1, 1)
        counts = (2, genres, options.segments, len(DISTANCES) + 1)
        self.features = nn.ModuleList(nn.Embedding(count, FEATURE) for count in counts)
        self.pair = nn.Linear(3 * span + len(counts) * FEATURE, hidden)
        self.pair_score = nn.Linear(hidden, 1)
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0 if name.endswith("bias") else INITIAL_SD)
        if options.mention_weight:
            nn.init.constant_(self.mention_score.bias, MENTION_PRIOR)

    def forward(self, states: Sequence[Tensor], segments: Sequence[Segment], genre: int) -> Ranking:
        """Rank a document's spans, given the last layer of each segment.

        There must be at least one candidate.
        """
        tokens, options = torch.cat(list(states)), self.options
        starts = torch.tensor([0, *map(len, states)]).cumsum(0)
        places = torch.cat([segment.places + starts[n] for n, segment in enumerate(segments)])
        count = max(min(int(options.ratio * len(tokens)), options.max_spans), 1)
        mentions = self.mention_scores(tokens, places.to(tokens.device))
        kept = torch.tensor(pruned(places, mentions.detach(), count))
        speakers = torch.cat([segment.speakers for segment in segments])[kept].to(tokens.device)
        numbers = torch.bucketize(places[kept, 0], starts, right=True).to(tokens.device)
        spans, kept = (
            self.span_vectors(tokens, places[kept].to(tokens.device)),
            kept.to(tokens.device),
        )

        order = torch.arange(len(kept), device=tokens.device)
        offsets = order[:, None] - order
        buckets = torch.bucketize(offsets, offsets.new_tensor(DISTANCES), right=True)
        coarse = self._coarse_scores(spans, mentions[kept], buckets)
        coarse = coarse.masked_fill(offsets < 1, -math.inf)
        coarse, antecedents = coarse.topk(min(options.antecedents, len(kept)))
        features = (
            (speakers[:, None] == speakers[antecedents]).long(),
            torch.full_like(antecedents, genre),
            (numbers[:, None] - numbers[antecedents]).clamp(0, options.segments - 1),
            buckets.gather(1, antecedents),
        )
        scores = coarse + self.fine_scores(spans, antecedents, features)
        scores = torch.cat([scores.new_zeros(len(kept), 1), scores], 1)
        return Ranking(mentions, kept, antecedents, scores)

    def span_vectors(self, tokens: Tensor, places: Tensor) -> Tensor:
        """Return g, which joins a span's first and last state, its width's embedding and its
        attention-weighted mean.
        """
        first, last = places.unbind(1)
        widths = self.dropout(self.widths(last - first))
        return torch.cat(
            [tokens[first], tokens[last], widths, self._mean(tokens, tokens, places)], 1
        )

    def mention_scores(self, tokens: Tensor, places: Tensor) -> Tensor:
        """Return FFNN(g) plus a prior for the span's width."""
        first, last = places.unbind(1)
        on_first, on_last, on_width, on_mean = self.mention.weight.split(self.sizes, 1)
        widths = self.dropout(self.widths.weight) @ on_width.T + self.mention.bias
        hidden = (
            _projected(tokens, on_first).index_select(0, first)
            + _projected(tokens, on_last).index_select(0, last)
            + widths.index_select(0, last - first)
            + self._mean(tokens, _projected(tokens, on_mean), places)
        )
        scores: Tensor = self.mention_score(self.dropout(hidden.relu()))
        return scores[:, 0] + self.width_prior.weight[last - first, 0]

    def fine_scores(self, spans: Tensor, antecedents: Tensor, features: Sequence[Tensor]) -> Tensor:
        """Return FFNN([g_i, g_j, g_i ⊙ g_j, features]) with shape [span, antecedent]."""
        size = spans.shape[1]
        on_own, on_other, on_product, on_features = self.pair.weight.split(
            [size, size, size, len(features) * FEATURE], 1
        )

        def gathered(rows: Tensor) -> Tensor:
            return rows.index_select(0, antecedents.flatten()).view(*antecedents.shape, -1)

        embedded = [table(feature) for table, feature in zip(self.features, features, strict=True)]
        spans = lowered(spans)
        hidden = (
            (_projected(spans, on_own) + self.pair.bias)[:, None]
            + gathered(_projected(spans, on_other))
            + _projected(spans[:, None] * gathered(spans), on_product)
            + self.dropout(torch.cat(embedded, -1)) @ on_features.T
        )
        scores: Tensor = self.pair_score(self.dropout(hidden.relu()))
        return scores[..., 0]

    def _coarse_scores(self, spans: Tensor, mentions: Tensor, buckets: Tensor) -> Tensor:
        """Return m_i + m_j + (A·g_i)ᵀg_j plus a prior.

        A is scaled so that its first steps stay small.
        """
        mapped = _projected(spans, self.bilinear.weight) + self.bilinear.bias
        product = _projected(self.dropout(mapped), self.dropout(spans)) / spans.shape[1] ** 0.5
        scores: Tensor = (
            mentions[:, None] + mentions + product + self.distance_prior(buckets)[..., 0]
        )
        return scores

    def _mean(self, tokens: Tensor, values: Tensor, places: Tensor) -> Tensor:
        """Average each span's `values`, weighted by attention to its `tokens`."""
        first, last = places[:, :1], places[:, 1:]
        members = first + torch.arange(self.options.max_width, device=places.device)
        inside, members = members <= last, members.clamp(max=len(tokens) - 1)
        weights = self.attention(tokens)[members, 0].masked_fill(~inside, -math.inf).softmax(1)
        sizes = inside.sum(1)
        return embedding_bag(
            members[inside],
            values,
            sizes.cumsum(0) - sizes,
            mode="sum",
            per_sample_weights=weights[inside],
        )
