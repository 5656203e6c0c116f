"""Go on with a model's own pre-training loss: masked tokens, or the next token."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.method import FitReport
from bias_bench.models.backbone import Backbone, Pass
from bias_bench.models.inference.layers import layer_count
from bias_bench.models.tokens import Ids, Tokens
from bias_bench.models.training.loop import Schedule, prepare, train
from bias_bench.models.training.resume import Resumable

MASKED_SHARE = 0.15
#: Given a step's number and its texts' mean-pooled last layer, a term to add to that step's loss.
Term = Callable[[int, Tensor], Tensor]


class Example(NamedTuple):
    ids: Ids
    positions: list[int]
    labels: list[int]


def example(tokens: Tokens, text: str, rng: random.Random) -> Example:
    """As in BERT, 80% of the chosen tokens are masked, 10% replaced and 10% left."""
    ids = tokens.encode(text)
    if tokens.causal:
        return Example(ids, list(range(len(ids) - 1)), list(ids[1:]))
    plain = range(len(tokens.opening), len(ids) - len(tokens.closing))
    positions = [position for position in plain if rng.random() < MASKED_SHARE]
    positions = positions or rng.sample(plain, min(len(plain), 1))
    shown = list(ids)
    for position in positions:
        forms = (tokens.mask_id, rng.randrange(len(tokens.tokenizer)), ids[position])
        (shown[position],) = rng.choices(forms, (8, 1, 1))
    return Example(tuple(shown), positions, [ids[position] for position in positions])


def lm_loss(backbone: Backbone, examples: Sequence[Example]) -> tuple[Tensor, list[Pass]]:
    """The mean cross-entropy of the examples' labels, and the passes that gave it."""
    passes = backbone.run([one.ids for one in examples], [one.positions for one in examples])
    logits = torch.cat([one.logits for one in passes if len(one.logits)])
    labels = [label for one in examples for label in one.labels]
    return cross_entropy(logits, torch.tensor(labels, device=backbone.device)), passes


def continue_pretraining(
    backbone: Backbone,
    schedule: Schedule,
    seed: int,
    title: str,
    term: Term | None = None,
    held: Sequence[object] | None = None,
) -> FitReport:
    """The masks have a generator of their own, so they are the same with any `term` or none.

    With a `term`, it resumes from checkpoints if `held` names all that the term changes.
    """
    tokens, rng = backbone.tokens, random.Random(f"masks {seed}")
    length = min(schedule.max_length or tokens.max_length, tokens.max_length)
    distinct = dict.fromkeys(text for batch in schedule.batches for text in batch)
    fitting = {text: tokens.cut(text, length) for text in distinct}
    steps = enumerate(schedule.batches)
    own_losses: list[float] = []

    def draw() -> tuple[int, list[Example]]:
        step, texts = next(steps)
        return step, [example(tokens, fitting[text], rng) for text in texts]

    def loss() -> Iterator[Tensor]:
        step, examples = draw()
        if not (total := sum(len(one.labels) for one in examples)):
            raise BiasBenchError(f"the texts of step {step + 1} hold no token to predict")
        own_losses.append(0.0)
        size = len(examples) if term or not schedule.part else schedule.part
        for part in (examples[start : start + size] for start in range(0, len(examples), size)):
            if labels := sum(len(one.labels) for one in part):
                own, passes = lm_loss(backbone, part)
                own = own * (labels / total)
                own_losses[-1] += own.item()
                vectors = torch.stack([one.states.mean(0) for one in passes])
                yield own + term(step, vectors) if term else own

    options, frozen = prepare(backbone, schedule)
    resumable = None if term and held is None else Resumable(draw, [own_losses, *(held or ())])
    train(backbone, loss, len(schedule.batches), options, title, resumable=resumable)
    notes = [
        f"{len(schedule.batches):,} steps on {len(distinct):,} distinct texts"
        + (f", with {frozen} of {layer_count(backbone)} layers frozen" if frozen else "")
    ]
    if cut := sum(text != kept for text, kept in fitting.items()):
        notes.append(f"texts cut to {length} tokens: {cut:,}")
    words = sum(len(fitting[text].split()) for batch in schedule.batches for text in batch)
    details = {"losses": own_losses, "steps": len(schedule.batches), "texts": len(distinct)}
    return FitReport(words=words, notes=tuple(notes), details=details)
