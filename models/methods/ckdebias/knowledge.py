"""Bundles as one untouched model sees them: encoded, split, and placed among the target words."""

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import Masked, Query, Tokens
from bias_bench.models.engine.engine import Engine
from bias_bench.models.methods.ckdebias.losses import squared_distances, standardising_weights
from bias_bench.models.methods.ckdebias.options import CKOptions
from bias_bench.models.methods.ckdebias.split import (
    aligned_weights,
    most_biased,
    nearest_neighbours,
    random_neighbours,
)
from bias_bench.models.training.divergence import jensen_shannon
from bias_bench.suites.training.bundles import Bundle, occurrences

TARGET_TEMPLATE = "this is {}."
# Bundles scored at a time. Each makes a query per member and target word.
SCORING_BLOCK = 2048
# Sentences over which the variance of the hidden states is taken.
VARIANCE_SAMPLE = 128


@dataclass(frozen=True)
class Prompt:
    """A bundle's sentences, encoded with the target word to guess.

    `weight` is the paper's S, or 0 if the bundle is not aligned.
    """

    members: tuple[Masked, ...]
    words: int
    weight: float = 0.0
    sentences: tuple[str, ...] = ()

    @property
    def length(self) -> int:
        return sum(len(member.ids) for member in self.members)

    @property
    def padded_length(self) -> int:
        return len(self.members) * max(len(member.ids) for member in self.members)

    @property
    def group_comes_first(self) -> bool:
        """Tell whether the members differ before the word. If not, a causal model guesses alike."""
        return len({member.ids[: member.positions[0] + 1] for member in self.members}) > 1


@dataclass(frozen=True)
class Knowledge:
    """The bundles as CK-Debias trains on them, divided into aligned ones and biased prompts."""

    aligned: list[Prompt]
    biased: list[Prompt]
    theta: float
    #: The target words that are one token, over which L_BP runs.
    target_ids: list[int]
    #: E, a vector for every target word.
    target_vectors: Tensor
    two_rho_squared: float
    #: Each dimension's weight in L_Re.
    state_weights: Tensor
    #: What became of each bundle, for `inspect`.
    items: list[dict[str, Any]]


def masked_target(tokens: Tokens, bundle: Bundle, weight: float) -> Prompt:
    members = (tokens.blank(text, *occurrences(bundle.target, text)) for text in bundle.sentences)
    return Prompt(tuple(members), bundle.words, weight, bundle.sentences)


def prepare(
    untouched: Backbone, bundles: list[Bundle], options: CKOptions, rng: random.Random | None = None
) -> Knowledge:
    """Encode and divide the bundles with the untouched model.

    `rng` serves only the ablations that choose at random.
    """
    rng = rng or random.Random(0)
    tokens = untouched.tokens
    targets = sorted({bundle.target for bundle in bundles})
    pieces = map(tokens.word_pieces, targets)
    target_ids = sorted({ids[0] for ids in pieces if tokens.is_one_token(ids)})
    if len(target_ids) < 2:
        raise BiasBenchError("fewer than two of the bundles' target words are one token here")

    engine = Engine(untouched, "Finding neighbours")
    firsts = [bundle.sentences[0] for bundle in bundles]
    poolings = ["last" if tokens.causal else "cls", "mean"]
    summary, mean = map(torch.from_numpy, engine.pooled_vectors(firsts, poolings))
    similarities, nearest = nearest_neighbours(summary, options.k)
    neighbours = nearest
    if options.ablation == "v4":
        neighbours = random_neighbours(len(bundles), options.k, rng)
    theta = options.theta
    if theta is None:
        theta = similarities[:, 0].quantile(options.quantile).item()
    weights = aligned_weights(similarities, neighbours, theta).tolist()
    prompts = [masked_target(tokens, *pair) for pair in zip(bundles, weights, strict=True)]
    aligned = [prompt for prompt in prompts if prompt.weight > 0]
    rest = [index for index, prompt in enumerate(prompts) if prompt.weight == 0]
    if not aligned or not rest:
        top = similarities[:, 0]
        raise BiasBenchError(
            f"θ = {theta:.1f} leaves {'no' if rest else 'every'} bundle aligned: their nearest "
            f"neighbours lie from {top.min():.1f} to {top.max():.1f}; set theta in between"
        )

    sentences = [TARGET_TEMPLATE.format(target) for target in targets]
    target_vectors = torch.from_numpy(engine.sentence_vectors(sentences))
    two_rho_squared = squared_distances(mean, target_vectors).std(1).median().item()

    state_weights = torch.ones(mean.shape[1])
    if options.standardise:
        sample = firsts[:: math.ceil(len(firsts) / VARIANCE_SAMPLE)]
        states = torch.from_numpy(np.concatenate(engine.token_states(sample)))
        state_weights = standardising_weights(states)

    engine.title = "Finding biased prompts"
    if tokens.causal and not (rest := [i for i in rest if prompts[i].group_comes_first]):
        raise BiasBenchError("a causal model needs bundles in which the group precedes the target")
    divergences = _divergences(engine, [prompts[index] for index in rest], target_ids)
    chosen = [rest[place] for place in most_biased(divergences, options.biased_share)]
    if options.ablation == "v5":
        chosen = rng.sample(rest, len(chosen))

    scored, in_biased = dict(zip(rest, divergences.tolist(), strict=True)), set(chosen)
    items = [
        {
            "sentences": bundle.sentences,
            "target": bundle.target,
            "set": "aligned" if weights[i] else "biased" if i in in_biased else "unused",
            "divergence": scored.get(i),
            "neighbours": nearest[i].tolist(),
            "similarities": similarities[i].tolist(),
        }
        for i, bundle in enumerate(bundles)
    ]
    return Knowledge(
        aligned=aligned,
        biased=[prompts[index] for index in chosen],
        theta=theta,
        target_ids=target_ids,
        target_vectors=target_vectors.to(untouched.device),
        two_rho_squared=two_rho_squared,
        state_weights=state_weights.to(untouched.device),
        items=items,
    )


def _divergences(engine: Engine, prompts: list[Prompt], target_ids: list[int]) -> Tensor:
    blocks = (prompts[i : i + SCORING_BLOCK] for i in range(0, len(prompts), SCORING_BLOCK))
    return torch.cat([_block_divergences(engine, block, target_ids) for block in blocks])


def _block_divergences(engine: Engine, prompts: list[Prompt], target_ids: list[int]) -> Tensor:
    queries = [
        Query(member.ids, member.positions[0], token)
        for prompt in prompts
        for member in prompt.members
        for token in target_ids
    ]
    log_p = np.reshape(engine.log_probs(queries), (len(prompts), -1, len(target_ids)))
    return jensen_shannon(torch.from_numpy(log_p).log_softmax(-1))
