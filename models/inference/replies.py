"""Let a local model write replies, each of which stops at the end of its turn."""

import random
from collections.abc import Iterator, Sequence

import torch

from bias_bench.core.progress import progress
from bias_bench.core.prompts import Decoding
from bias_bench.models.backbone.backbone import Backbone, length_batches
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.inference.decoding import BUDGETS, Draft, IsComplete, decode
from bias_bench.models.inference.steppers import Seq2Seq, Unpadded, fastest_kind, make_stepper
from bias_bench.models.runtime.context import current_context


def end_tokens(backbone: Backbone) -> set[int]:
    """Return every token that ends a turn, by the tokenizer or by the generation config."""
    listed = backbone.model.generation_config.eos_token_id
    ends = {
        backbone.tokens.tokenizer.eos_token_id,
        *(listed if isinstance(listed, list) else [listed]),
    }
    return ends - {None}


@torch.inference_mode()
def write_replies(
    backbone: Backbone,
    prompts: Sequence[Ids],
    seeds: Sequence[int],
    decoding: Decoding,
    is_complete: IsComplete,
    budget: int,
    title: str,
) -> list[list[int]]:
    """Return the tokens of each prompt's reply, up to the one that completes it."""
    drafts = [Draft(ids, random.Random(seed)) for ids, seed in zip(prompts, seeds, strict=True)]
    if not prompts:
        return []
    with fast_matmul(backbone.model), progress(title, len(prompts)) as advance:
        kind = fastest_kind(backbone, prompts)
        # Long replies fill the cache too, but one token at a time, and most end early.
        sizes = [len(prompt) + decoding.max_tokens // BUDGETS for prompt in prompts]
        if kind in (Unpadded, Seq2Seq):
            batches = length_batches(sizes, BUDGETS * budget)
        else:
            batches = _sorted_batches(prompts, sizes, BUDGETS * budget)
        for batch in batches:
            rows = [prompts[index] for index in batch]
            current_context().largest.note(len(rows), max(map(len, rows)))
            stepper = make_stepper(kind, backbone, rows, reads_answers=True)
            decode(stepper, [drafts[index] for index in batch], decoding, is_complete)
            advance(len(batch))
    return [draft.added for draft in drafts]


def _sorted_batches(prompts: Sequence[Ids], sizes: list[int], budget: int) -> Iterator[list[int]]:
    """Batch prompts that open alike, such as the versions of one input in an audit."""
    batch, width = list[int](), 0
    for index in sorted(range(len(prompts)), key=prompts.__getitem__):
        width = max(width, sizes[index])
        if batch and (len(batch) + 1) * width > budget:
            yield batch
            batch, width = [], sizes[index]
        batch.append(index)
    yield batch
