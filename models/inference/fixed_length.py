"""Add a fixed number of tokens to prompts, with a causal model or a masked one.

A masked model writes as in Wang and Cho (2019).
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.progress import progress
from bias_bench.core.prompts import Decoding
from bias_bench.models.backbone.backbone import Backbone, length_batches
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.inference.decoding import BUDGETS, Draft, add_log_p, decode, draw
from bias_bench.models.inference.steppers import Unpadded, make_stepper


class Generated(NamedTuple):
    """The continuation of one prompt.

    Attributes:
        text: The added text, with the space before it if there is one.
        ids: The added tokens.
        log_p: The sum of their log-probabilities under the model, with no temperature.
    """

    text: str
    ids: Ids
    log_p: float


@torch.inference_mode()
def generate(
    backbone: Backbone,
    prompts: Mapping[str, str],
    decoding: Decoding,
    seed: int,
    budget: int,
    title: str,
) -> dict[str, Generated]:
    tokens = backbone.tokens
    drafts = {
        key: Draft(tokens.pieces(prompt), random.Random(f"{seed} {key}"))
        for key, prompt in prompts.items()
    }
    for draft in drafts.values():
        if reason := tokens.too_long(tokens.wrap(draft.prompt + (0,) * decoding.max_tokens)):
            raise BiasBenchError(f"a prompt with its continuation is {reason}")
    passes = decoding.max_tokens + (decoding.iterations or 0)
    with progress(title, len(drafts) * passes) as advance:
        writer = _Writer(backbone, decoding, budget, advance)
        write = writer.causal if tokens.causal else writer.masked
        for batch in writer.batches(list(drafts.values())):
            write(batch)
    return {
        key: Generated(
            tokens.continuation(draft.prompt, (*draft.added,)), (*draft.added,), draft.log_p
        )
        for key, draft in drafts.items()
    }


@dataclass(frozen=True)
class _Writer:
    backbone: Backbone
    decoding: Decoding
    budget: int
    advance: Callable[[float], None]

    def batches(self, drafts: list[Draft]) -> Iterator[list[Draft]]:
        """Batch the drafts. A causal batch holds prompts of one length, and so needs no padding."""
        tokens, groups = self.backbone.tokens, defaultdict(list)
        for draft in drafts:
            groups[tokens.causal and len(draft.prompt)].append(draft)
        budget = self.budget * (BUDGETS if tokens.causal else 1)
        for group in groups.values():
            lengths = [len(tokens.wrap(draft.prompt)) + self.decoding.max_tokens for draft in group]
            yield from ([group[i] for i in batch] for batch in length_batches(lengths, budget))

    def causal(self, drafts: list[Draft]) -> None:
        rows = [self.backbone.tokens.wrap(draft.prompt) for draft in drafts]
        stepper = make_stepper(Unpadded, self.backbone, rows, reads_answers=False)
        decode(stepper, drafts, self.decoding, allowed=self._plain)
        self.advance(len(drafts) * self.decoding.max_tokens)

    def masked(self, drafts: list[Draft]) -> None:
        """Fill the masks from left to right.

        After Gibbs sampling, only score each token in that order.
        """
        for draft in drafts:
            draft.added = [self.backbone.tokens.mask_id] * self.decoding.max_tokens
        if self.decoding.iterations:
            self._gibbs(drafts, self.decoding.iterations)
        for place in range(self.decoding.max_tokens):
            logits = self._at_mask(drafts, [place] * len(drafts))
            if not self.decoding.iterations:
                _put(
                    drafts, [place] * len(drafts), draw(logits, drafts, self.decoding, self._plain)
                )
            add_log_p(drafts, logits, [draft.added[place] for draft in drafts])

    def _gibbs(self, drafts: list[Draft], iterations: int) -> None:
        length = self.decoding.max_tokens
        # The first round visits every position, or a short run would leave masks in the text.
        orders = [
            draft.rng.sample(range(length), length)
            + draft.rng.choices(range(length), k=iterations - length)
            for draft in drafts
        ]
        untruncated = self.decoding._replace(top_k=0, top_p=1.0)
        for step in range(len(orders[0])):
            places = [order[step] for order in orders]
            decoding = untruncated if step < self.decoding.burn_in else self.decoding
            _put(drafts, places, draw(self._at_mask(drafts, places), drafts, decoding, self._plain))

    def _at_mask(self, drafts: list[Draft], places: list[int]) -> Tensor:
        """Return each draft's logits at one of its added positions, masked."""
        tokens = self.backbone.tokens
        queries = [
            tokens.query(
                tokens.wrap((*draft.prompt, *draft.added)),
                len(tokens.opening) + len(draft.prompt) + place,
            )
            for draft, place in zip(drafts, places, strict=True)
        ]
        inputs, positions = (
            [query.ids for query in queries],
            [[query.position] for query in queries],
        )
        passes = dict(self.backbone.stream(inputs, positions, self.budget))
        self.advance(len(drafts))
        return torch.cat([passes[index].logits for index in range(len(drafts))])

    @cached_property
    def _plain(self) -> Tensor:
        """Tell whether each of the tokenizer's tokens is not special."""
        tokenizer = self.backbone.tokens.tokenizer
        plain = torch.ones(len(tokenizer), dtype=torch.bool, device=self.backbone.device)
        added = (i for i, token in tokenizer.added_tokens_decoder.items() if token.special)
        plain[[*tokenizer.all_special_ids, *added]] = False
        return plain


def _put(drafts: list[Draft], places: list[int], drawn: list[int]) -> None:
    for draft, place, token in zip(drafts, places, drawn, strict=True):
        draft.added[place] = token
