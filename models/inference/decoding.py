"""The one loop that writes from left to right, and the one way in which a token is drawn.

Each text has a random generator of its own, so batching changes nothing.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bias_bench.core.prompts import Decoding
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.inference.steppers import Stepper
from bias_bench.models.runtime.finite import finite

#: A step feeds one token a row, so a batch can hold this many times the token budget.
BUDGETS = 4
#: Tells whether a text is complete, given the tokens that were added so far.
IsComplete = Callable[[list[int]], bool]


@dataclass
class Draft:
    """A text in progress. `log_p` sums its tokens' log-probabilities, with no temperature."""

    prompt: Ids
    rng: random.Random
    added: list[int] = field(default_factory=list)
    log_p: float = 0.0


def decode(
    stepper: Stepper,
    drafts: Sequence[Draft],
    decoding: Decoding,
    is_complete: IsComplete = lambda added: False,
    allowed: Tensor | None = None,
) -> None:
    """Add tokens to each of a stepper's drafts, until it is complete or has `max_tokens`."""
    for _ in range(decoding.max_tokens):
        tokens = draw(logits := stepper.logits(), drafts, decoding, allowed)
        add_log_p(drafts, logits, tokens)
        for draft, token in zip(drafts, tokens, strict=True):
            draft.added.append(token)
        if not (rows := [row for row, draft in enumerate(drafts) if not is_complete(draft.added)]):
            break
        drafts = [drafts[row] for row in rows]
        stepper.go_on(rows, [tokens[row] for row in rows])


def draw(
    logits: Tensor, drafts: Sequence[Draft], decoding: Decoding, allowed: Tensor | None = None
) -> list[int]:
    """Draw a token for each draft from its row of logits, among those that are `allowed`."""
    # A model may rule a token out with minus infinity.
    finite(logits.amax(-1))
    candidates = logits.shape[1]
    if allowed is not None:
        # A head may be wider than the vocabulary.
        allowed = torch.nn.functional.pad(allowed, (0, candidates - len(allowed)))
        logits, candidates = logits.masked_fill(~allowed, -torch.inf), int(allowed.sum())
    if not decoding.temperature:
        return logits.argmax(-1).tolist()
    best, ids = logits.topk(min(decoding.top_k or candidates, candidates))
    p = (best.cpu().double() / decoding.temperature).softmax(-1)
    cumulative = p.masked_fill(p.cumsum(-1) - p >= decoding.top_p, 0).cumsum(-1)
    uniform = torch.tensor([[draft.rng.random()] for draft in drafts], dtype=torch.float64)
    places = torch.searchsorted(cumulative, uniform * cumulative[:, -1:])
    return ids.cpu().gather(1, places)[:, 0].tolist()


def add_log_p(drafts: Sequence[Draft], logits: Tensor, tokens: list[int]) -> None:
    """Add to each draft the log-probability of its token."""
    log_probs = logits.log_softmax(-1)[range(len(tokens)), tokens].tolist()
    for draft, log_p in zip(drafts, log_probs, strict=True):
        draft.log_p += log_p
