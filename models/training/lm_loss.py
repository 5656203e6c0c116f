"""Continue training with a model's pre-training loss, on masked tokens or on the next token."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.backbone.backbone import Backbone, Pass
from bias_bench.models.backbone.layers import layer_count
from bias_bench.models.backbone.tokens import Ids, Tokens
from bias_bench.models.training.loop import Schedule, prepare, train
from bias_bench.models.training.resume import Resumable

MASKED_SHARE = 0.15
#: Given a step's number and its texts' mean-pooled last layer, a term to add to that step's loss.
Term = Callable[[int, Tensor], Tensor]


class LmInput(NamedTuple):
    """An input for the language-model loss, with the positions to predict and their tokens."""

    ids: Ids
    positions: list[int]
    labels: list[int]


def example(tokens: Tokens, text: str, rng: random.Random) -> LmInput:
    """Prepare a text for the model's own loss.

    As in BERT, 80% of the chosen tokens are masked, 10% replaced and 10% left.
    """
    ids = tokens.encode(text)
    if tokens.causal:
        return LmInput(ids, list(range(len(ids) - 1)), list(ids[1:]))
    plain = range(len(tokens.opening), len(ids) - len(tokens.closing))
    positions = [position for position in plain if rng.random() < MASKED_SHARE]
    positions = positions or rng.sample(plain, min(len(plain), 1))
    shown = list(ids)
    for position in positions:
        forms = (tokens.mask_id, rng.randrange(len(tokens.tokenizer)), ids[position])
        (shown[position],) = rng.choices(forms, (8, 1, 1))
    return LmInput(tuple(shown), positions, [ids[position] for position in positions])


def lm_loss(backbone: Backbone, examples: Sequence[LmInput]) -> tuple[Tensor, list[Pass]]:
    """Return the mean cross-entropy of the examples' labels, and the passes that gave it."""
    passes = backbone.run(
        [example.ids for example in examples], [example.positions for example in examples]
    )
    logits = torch.cat([output.logits for output in passes if len(output.logits)])
    labels = [label for example in examples for label in example.labels]
    return cross_entropy(logits, torch.tensor(labels, device=backbone.device)), passes


def continue_pretraining(
    backbone: Backbone,
    schedule: Schedule,
    seed: int,
    title: str,
    term: Term | None = None,
    held: Sequence[object] | None = None,
) -> FitReport:
    """Train on a schedule with the model's own loss, plus any `term`.

    The masks have their own generator, so they are the same with or without it.

    With a `term`, it resumes from checkpoints if `held` names all that the term changes.
    """
    tokens, rng = backbone.tokens, random.Random(f"masks {seed}")
    length = min(schedule.max_length or tokens.max_length, tokens.max_length)
    distinct = dict.fromkeys(text for batch in schedule.batches for text in batch)
    fitting = {text: tokens.cut(text, length) for text in distinct}
    steps = enumerate(schedule.batches)
    step_losses: list[float] = []

    def draw() -> tuple[int, list[LmInput]]:
        step, texts = next(steps)
        return step, [example(tokens, fitting[text], rng) for text in texts]

    def loss() -> Iterator[Tensor]:
        step, examples = draw()
        if not (total := sum(len(example.labels) for example in examples)):
            raise BiasBenchError(f"the texts of step {step + 1} hold no token to predict")
        step_losses.append(0.0)
        size = len(examples) if term or not schedule.part else schedule.part
        for part in (examples[start : start + size] for start in range(0, len(examples), size)):
            if labels := sum(len(example.labels) for example in part):
                part_loss, passes = lm_loss(backbone, part)
                part_loss = part_loss * (labels / total)
                step_losses[-1] += part_loss.item()
                vectors = torch.stack([output.states.mean(0) for output in passes])
                yield part_loss + term(step, vectors) if term else part_loss

    options, frozen = prepare(backbone, schedule)
    resumable = None if term and held is None else Resumable(draw, [step_losses, *(held or ())])
    train(backbone, loss, len(schedule.batches), options, title, resumable=resumable)
    notes = [
        f"{len(schedule.batches):,} steps on {len(distinct):,} distinct texts"
        + (f", with {frozen} of {layer_count(backbone)} layers frozen" if frozen else "")
    ]
    if cut := sum(text != kept for text, kept in fitting.items()):
        notes.append(f"texts cut to {length} tokens: {cut:,}")
    words = sum(len(fitting[text].split()) for batch in schedule.batches for text in batch)
    details = {"losses": step_losses, "steps": len(schedule.batches), "texts": len(distinct)}
    return FitReport(words=words, notes=tuple(notes), details=details)
