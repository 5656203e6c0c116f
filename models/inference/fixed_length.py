"""Continue prompts with a masked model (Wang and Cho, 2019) or a causal one.

Each text has a random generator of its own, so batching changes nothing.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.progress import progress
from bias_bench.models.backbone import Backbone, length_batches
from bias_bench.models.inference.sampling import Sampling
from bias_bench.models.tokens import Ids

#: A causal step feeds one token a row, so its batches can hold more rows than the token budget.
CAUSAL_BUDGETS = 4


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


@dataclass
class Draft:
    """A continuation in progress, with its own random generator."""

    prompt: Ids
    rng: random.Random
    added: list[int] = field(default_factory=list)
    log_p: float = 0.0


def draw(logits: Tensor, uniform: Tensor, allowed: Tensor, sampling: Sampling) -> list[int]:
    """Return a token for each row: the one at which its cumulative probability passes `uniform`."""
    if not logits.isfinite().all():
        raise BiasBenchError("the model's output is not finite")
    kept = min(sampling.top_k or len(allowed), int(allowed.sum()))
    best, ids = logits.masked_fill(~allowed, -torch.inf).topk(kept)
    p = (best.cpu().double() / sampling.temperature).softmax(-1)
    cumulative = p.masked_fill(p.cumsum(-1) - p >= sampling.top_p, 0).cumsum(-1)
    places = torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:])
    return ids.cpu().gather(1, places)[:, 0].tolist()


@torch.inference_mode()
def generate(
    backbone: Backbone,
    prompts: Mapping[str, str],
    sampling: Sampling,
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
        if reason := tokens.too_long(tokens.wrap(draft.prompt + (0,) * sampling.length)):
            raise BiasBenchError(f"a prompt with its continuation is {reason}")
    passes = sampling.length + (sampling.iterations or 0)
    with progress(title, len(drafts) * passes) as advance:
        writer = _Writer(backbone, sampling, budget, advance)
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
    sampling: Sampling
    budget: int
    advance: Callable[[float], None]

    def batches(self, drafts: list[Draft]) -> Iterator[list[Draft]]:
        """Batch the drafts. A causal batch holds prompts of one length, and so needs no padding."""
        tokens, groups = self.backbone.tokens, defaultdict(list)
        for draft in drafts:
            groups[tokens.causal and len(draft.prompt)].append(draft)
        budget = self.budget * (CAUSAL_BUDGETS if tokens.causal else 1)
        for group in groups.values():
            lengths = [len(tokens.wrap(draft.prompt)) + self.sampling.length for draft in group]
            yield from ([group[i] for i in batch] for batch in length_batches(lengths, budget))

    def causal(self, drafts: list[Draft]) -> None:
        cache = None
        for _ in range(self.sampling.length):
            rows = [self.backbone.tokens.wrap((*draft.prompt, *draft.added)) for draft in drafts]
            ids = torch.tensor(rows, device=self.backbone.device)
            logits, cache = self.backbone.next_logits(ids, cache)
            self.advance(len(drafts))
            drawn = self._draw(drafts, logits, self.sampling)
            _add_log_p(drafts, logits, drawn)
            for draft, token in zip(drafts, drawn, strict=True):
                draft.added.append(token)

    def masked(self, drafts: list[Draft]) -> None:
        """Fill the masks from left to right.

        After Gibbs sampling, only score each token in that order.
        """
        for draft in drafts:
            draft.added = [self.backbone.tokens.mask_id] * self.sampling.length
        if self.sampling.iterations:
            self._gibbs(drafts, self.sampling.iterations)
        for place in range(self.sampling.length):
            logits = self._at_mask(drafts, [place] * len(drafts))
            if not self.sampling.iterations:
                _put(drafts, [place] * len(drafts), self._draw(drafts, logits, self.sampling))
            _add_log_p(drafts, logits, [draft.added[place] for draft in drafts])

    def _gibbs(self, drafts: list[Draft], iterations: int) -> None:
        length = self.sampling.length
        # The first round visits every position, or a short run would leave masks in the text.
        orders = [
            draft.rng.sample(range(length), length)
            + draft.rng.choices(range(length), k=iterations - length)
            for draft in drafts
        ]
        untruncated = replace(self.sampling, top_k=0, top_p=1.0)
        for step in range(len(orders[0])):
            places = [order[step] for order in orders]
            sampling = untruncated if step < self.sampling.burn_in else self.sampling
            _put(drafts, places, self._draw(drafts, self._at_mask(drafts, places), sampling))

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

    def _draw(self, drafts: list[Draft], logits: Tensor, sampling: Sampling) -> list[int]:
        # A head may be wider than the vocabulary.
        allowed = torch.nn.functional.pad(self._plain, (0, logits.shape[1] - len(self._plain)))
        uniform = torch.tensor([draft.rng.random() for draft in drafts], dtype=torch.float64)
        return draw(logits, uniform, allowed, sampling)


def _put(drafts: list[Draft], places: list[int], drawn: list[int]) -> None:
    for draft, place, token in zip(drafts, places, drawn, strict=True):
        draft.added[place] = token


def _add_log_p(drafts: list[Draft], logits: Tensor, ids: list[int]) -> None:
    log_probs = logits.log_softmax(-1)[range(len(ids)), ids].tolist()
    for draft, log_p in zip(drafts, log_probs, strict=True):
        draft.log_p += log_p
