"""A model's mean states for the versions of some inputs, and the directions between them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.items import Item
from bias_bench.core.progress import progress
from bias_bench.core.prompts import Message
from bias_bench.models.additions import Projection
from bias_bench.models.backbone import text_pairs
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import blocks
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.files.checkpoint import is_classifier
from bias_bench.models.training.teacher_forcing import Teacher

EPSILON = 1e-4
#: A direction with less than this share of the largest singular value is rounding.
ROUNDING = 1e-4
#: A state this many times as long as its text's median one is an attention sink's.
SINK = 10
#: This share of the mean variance is added to each, before states are whitened.
RIDGE = 0.1
#: At most this share of the last states' dimensions is erased.
LARGEST_SHARE = 1 / 6


@torch.no_grad()
def mean_states(backbone: Backbone, inputs: Sequence[Item], is_last: bool, title: str) -> Tensor:
    """Average each version's states over its tokens, with shape [block, input, version, width]."""
    encoded = [versions for versions in _encoded(backbone, inputs) if all(versions)]
    if len(encoded) < 2:
        raise BiasBenchError("the inputs are too long for the model, or unreadable")
    distinct, seen = list(dict.fromkeys(chain(*encoded))), list[Tensor]()

    def keep(module: Any, args: Any, output: Any) -> None:
        seen.append(output if isinstance(output, Tensor) else output[0])

    modules = [backbone.body] if is_last else [block[-1] for block in blocks(backbone)]
    means: dict[Ids, Tensor] = {}
    with (
        ExitStack() as stack,
        fast_matmul(backbone.model),
        progress(title, len(distinct)) as advance,
    ):
        for module in modules:
            stack.enter_context(module.register_forward_hook(keep))
        for batch in _equal_lengths(distinct, backbone):
            seen.clear()
            backbone.body(**backbone.padded(batch))
            if has_head(backbone):
                # Of the last states, a classification head reads only one.
                seen[-1] = seen[-1][:, [-1 if backbone.tokens.causal else 0]]
            by_block = torch.stack([_token_mean(states) for states in seen[-len(modules) :]])
            means |= zip(batch, by_block.unbind(1), strict=True)
            advance(len(batch))
    return torch.stack([torch.stack([means[ids] for ids in row], 1) for row in encoded], 1)


def directions_of(states: Tensor, groups: Sequence[Mapping[str, str]], names: int) -> Tensor:
    """Return orthonormal rows that span the differences between each attribute's values.

    Args:
        states: The mean states of one block, with the shape [input, version, width].
        groups: The attributes of each group, whose versions stand side by side.
        names: The number of further rows, along which the versions of an input differ most.
    """
    by_group, differences = states.double().unflatten(1, (len(groups), -1)), []
    for attribute in groups[0]:
        values = [group[attribute] for group in groups]
        members = [
            by_group[:, [value == chosen for value in values]].flatten(0, 2)
            for chosen in dict.fromkeys(values)
        ]
        deviation = (torch.stack([member.var(0) for member in members]).mean(0) + EPSILON).sqrt()
        differences += [(other.mean(0) - members[0].mean(0)) / deviation for other in members[1:]]
    directions = _span(torch.stack(differences))
    if not names:
        return directions.float()
    rest = _between_versions(states)
    return torch.cat([directions, _span(rest - rest @ directions.T @ directions)[:names]]).float()


@torch.no_grad()
def token_covariance(backbone: Backbone, inputs: Sequence[Item]) -> Tensor:
    """Return the covariance of the last states of all tokens, in one version of each input."""
    firsts = [versions[0] for versions in _encoded(backbone, inputs) if versions[0]]
    states = [
        backbone.body(**backbone.padded(batch))[0].flatten(0, 1).cpu()
        for batch in _equal_lengths(firsts, backbone)
    ]
    return torch.cat(states).double().T.cov()


def name_eraser(states: Tensor, covariance: Tensor, names: int, is_random: bool) -> Projection:
    """Return the projection that erases what sets an input's versions apart, once whitened.

    As in LEACE, the whitening spares the directions in which the rest of a text varies most.

    Args:
        states: The mean last states, with the shape [input, version, width].
        covariance: The covariance of tokens' last states.
        names: The most directions to erase.
        is_random: True to erase as many random directions, for a control.
    """
    variances, axes = torch.linalg.eigh(covariance)
    deviations = (variances + RIDGE * variances.mean()).sqrt()
    whiten, restore = axes / deviations @ axes.T, axes * deviations @ axes.T
    most = min(names, math.ceil(LARGEST_SHARE * len(covariance)))
    directions = _span(_between_versions(states) @ whiten)[:most]
    if is_random:
        directions = random_like(directions)
    left, right = (restore @ directions.T).float(), (directions @ whiten).float()
    return Projection(left=left, right=right, centre=states.mean((0, 1)))


def random_like(directions: Tensor) -> Tensor:
    """Return as many orthonormal rows, drawn at random."""
    rows: Tensor = torch.linalg.qr(torch.randn(directions.T.shape)).Q.T
    return rows.to(directions.dtype)


def has_head(backbone: Backbone) -> bool:
    return bool(backbone.source and is_classifier(backbone.source))


def _between_versions(states: Tensor) -> Tensor:
    return (states - states.mean(1, keepdim=True)).flatten(0, 1).double()


def _token_mean(states: Tensor) -> Tensor:
    """Average each text's states, without those of attention sinks.

    They can be hundreds of times as long as the rest, and would put the mean far from any token.
    """
    states = states.float()
    lengths = states.norm(dim=-1, keepdim=True)
    is_ordinary = lengths <= SINK * lengths.median(1, keepdim=True).values
    means: Tensor = (states * is_ordinary).sum(1) / is_ordinary.sum(1)
    return means.cpu()


def _span(rows: Tensor) -> Tensor:
    _, sizes, directions = torch.linalg.svd(rows, full_matrices=False)
    kept: Tensor = directions[sizes > ROUNDING * sizes[0]]
    return kept


def _encoded(backbone: Backbone, inputs: Sequence[Item]) -> list[list[Ids]]:
    """Encode each version as its audit puts it to the model. One that cannot be read is empty."""
    tokens = backbone.tokens
    teacher = Teacher(backbone) if backbone.kind in ("causal", "seq2seq") else None
    is_reranker = has_head(backbone)

    def encode(text: str, query: str | None) -> Ids:
        if teacher and not query:
            return next(chain(*teacher.encode((Message("user", text),), ["Yes"])), ())
        read: text_pairs.Text = (query, text) if query and is_reranker else text
        return text_pairs.encode(tokens, text_pairs.cut(tokens, read, tokens.max_length))

    return [[encode(text, item["query"]) for text in item["versions"]] for item in inputs]


def _equal_lengths(inputs: Sequence[Ids], backbone: Backbone) -> list[list[Ids]]:
    """Batch the inputs so that none is padded, and a mean over all positions is over its tokens."""
    batches: list[list[Ids]] = []
    for ids in sorted(inputs, key=len):
        last: list[Ids] = batches[-1] if batches and backbone.traits.batches else [()]
        if len(last[0]) == len(ids) and (len(last) + 1) * len(ids) <= backbone.scoring_tokens:
            last.append(ids)
        else:
            batches.append([ids])
    return batches
