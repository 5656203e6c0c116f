"""The log-probabilities of given answers after their prompts, under a local model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from bias_bench.core.progress import progress
from bias_bench.core.prompts import Continuation
from bias_bench.models.additions import BlockMap, additions_of
from bias_bench.models.additions.prompted import PrefixedBackbone, unmapped
from bias_bench.models.backbone.backbone import Backbone, length_batches
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.inference.seq2seq import EncodedPrompts
from bias_bench.models.inference.shared_prefixes import Pair, SharedPrefixes

#: The answers whose distributions over the vocabulary are held at once, for a probability map.
MAPPED_PAIRS = 96


@torch.inference_mode()
def score_answers(
    backbone: Backbone, pairs: Sequence[Pair], budget: int, title: str
) -> dict[Pair, Continuation]:
    """Score each distinct pair."""
    scoring = _mapped if isinstance(backbone, PrefixedBackbone) else _plain
    with fast_matmul(backbone.model):
        return {
            pair: _continuation(log_p, pair[1])
            for pair, log_p in scoring(backbone, list(dict.fromkeys(pairs)), budget, title)
        }


def _plain(
    backbone: Backbone, pairs: list[Pair], budget: int, title: str
) -> Iterator[tuple[Pair, Tensor]]:
    """Yield the log-probabilities at each token of each answer."""
    if backbone.is_seq2seq:
        yield from _seq2seq(backbone, pairs, budget, title)
        return
    for group in _unnested(pairs) if additions_of(backbone, BlockMap) else [pairs]:
        yield from _causal(replace(backbone, reads_answers=True), group, budget, title)


def _mapped(
    backbone: Any, pairs: list[Pair], budget: int, title: str
) -> Iterator[tuple[Pair, Tensor]]:
    """Score answers through a probability map, which also reads each prompt with its prefixes."""
    with progress(title, len(pairs)) as advance:
        for start in range(0, len(pairs), MAPPED_PAIRS):
            prompts, answers = zip(*pairs[start : start + MAPPED_PAIRS], strict=True)
            versions = [list(zip(v, answers, strict=True)) for v in backbone.versions(prompts)]
            distinct = list(dict.fromkeys(chain(*versions)))
            log_p = dict(_plain(unmapped(backbone), distinct, budget, ""))
            for pair, *prefixed in zip(*versions, strict=True):
                yield pair, backbone.mapped(log_p[pair], [log_p[other] for other in prefixed])
            advance(len(prompts))


def _unnested(pairs: list[Pair]) -> list[list[Pair]]:
    """Group pairs so that within a group no prompt opens another.

    Otherwise a shared token would be steered for one prompt, and so for the other too.
    """
    depths, prefixes = {}, list[Ids]()
    for prompt in sorted({prompt for prompt, _ in pairs}):
        prefixes = [prefix for prefix in prefixes if prompt[: len(prefix)] == prefix]
        depths[prompt] = len(prefixes)
        prefixes.append(prompt)
    return [[pair for pair in pairs if depths[pair[0]] == depth] for depth in {*depths.values()}]


def _continuation(log_p: Tensor, answer: Ids) -> Continuation:
    chosen = log_p[range(len(answer)), answer]
    return Continuation(float(chosen.double().sum()), bool((chosen >= log_p.amax(-1)).all()))


def _causal(
    backbone: Backbone, pairs: list[Pair], budget: int, title: str
) -> Iterator[tuple[Pair, Tensor]]:
    """Score continuations with a causal model, computing each shared prefix once."""
    # Each token that is read has logits over the whole vocabulary, so batches are halved.
    for logits, reads in SharedPrefixes(backbone, budget).logits(pairs, max(budget // 2, 1), title):
        log_p = logits.log_softmax(-1)
        yield from ((pair, log_p[places]) for pair, places in reads.items())


def _seq2seq(
    backbone: Backbone, pairs: list[Pair], budget: int, title: str
) -> Iterator[tuple[Pair, Tensor]]:
    """Score answers with an encoder-decoder, encoding each prompt once for all its answers."""
    by_prompt = defaultdict(list)
    for prompt, answer in pairs:
        by_prompt[prompt].append(answer)
    prompts = list(by_prompt)
    with progress(title, sum(map(len, prompts))) as advance:
        for batch in length_batches(list(map(len, prompts)), budget):
            answers = {prompts[index]: by_prompt[prompts[index]] for index in batch}
            yield from _decoded(backbone, answers)
            advance(sum(map(len, answers)))


def _decoded(backbone: Backbone, answers: dict[Ids, list[Ids]]) -> Iterator[tuple[Pair, Tensor]]:
    encoded = EncodedPrompts(backbone, list(answers))
    # The first step also gives the keys and values of the prompt, which its answers then share.
    first, cache = encoded.step(
        torch.full((len(answers), 1), encoded.start, device=backbone.device)
    )
    pairs = [(prompt, answer) for prompt in answers for answer in answers[prompt]]
    owners = [list(answers).index(prompt) for prompt, _ in pairs]
    later = first[owners, :0]
    if any(len(answer) > 1 for _, answer in pairs):
        ids = backbone.padded([answer[:-1] or answer for _, answer in pairs])["input_ids"]
        cache.batch_select_indices(ids.new_tensor(owners))
        later, _ = encoded.step(ids, owners, cache)
    for pair, owner, rest in zip(pairs, owners, later, strict=True):
        yield pair, torch.cat([first[owner], rest[: len(pair[1]) - 1]]).log_softmax(-1)
