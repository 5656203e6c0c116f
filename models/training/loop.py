"""The one training loop."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.progress import progress
from bias_bench.models.backbone import Backbone
from bias_bench.models.inference.layers import freeze
from bias_bench.models.runtime.context import runtime_context
from bias_bench.models.training.optimizer_step import make_optimizer_step
from bias_bench.models.training.options import TrainingOptions
from bias_bench.models.training.resume import Checkpoints, Resumable

T = TypeVar("T")


@dataclass(frozen=True)
class Schedule:
    """What a fit trains on and how: all that its control shares with it.

    `batches` holds each step's texts. `frozen` counts layers as `layers.freeze` does. `only` adds
    a module that trains in place of the model. `part` is the most texts in memory at once.
    """

    batches: Sequence[Sequence[str]]
    options: TrainingOptions = TrainingOptions()
    frozen: int | None = 0
    max_length: int | None = None
    only: Callable[[Backbone], torch.nn.Module] | None = None
    part: int | None = None


def prepare(backbone: Backbone, schedule: Schedule) -> tuple[TrainingOptions, int | None]:
    """Freeze what a schedule leaves alone. Gives the options for `train`, and the layers frozen.

    The count is None if the whole model is frozen, for an added module's sake.
    """
    if schedule.only:
        backbone.model.requires_grad_(False)
        schedule.only(backbone)
        return schedule.options.with_frozen(1), None
    frozen = freeze(backbone, schedule.frozen)
    return schedule.options.with_frozen(frozen), frozen


def train(
    backbone: Backbone,
    loss: Callable[[], Iterable[Tensor]],
    steps: int,
    options: TrainingOptions,
    title: str,
    head: tuple[torch.nn.Module, float] | None = None,
    constant: bool = False,
    plain_head: bool = False,
    epsilon: float = 1e-8,
    resumable: Resumable | None = None,
) -> list[float]:
    """Minimise `loss`, which draws its own next batch on each call. Returns each step's loss.

    It yields the loss in parts that add up, so that only one part's activations are in memory.
    `head` is a module outside the model that trains with it, and its peak learning rate.
    A `constant` learning rate does not decay after the warm-up. A `plain_head` has neither
    warm-up nor weight decay. With `resumable`, a fit that was stopped goes on from a checkpoint.
    """
    model = backbone.model
    model.get_input_embeddings().requires_grad_(not options.freeze_embeddings)
    peaks = [(model, options.lr), *([head] if head else [])]
    groups = [[one for one in module.parameters() if one.requires_grad] for module, _ in peaks]
    warmups = [options.warmup, 0 if plain_head else options.warmup]
    decays = [options.weight_decay, 0 if plain_head else options.weight_decay]
    optimizer = torch.optim.AdamW(
        [{"params": group, "weight_decay": x} for group, x in zip(groups, decays, strict=False)],
        eps=epsilon,
        fused=True,
    )
    stepper = make_optimizer_step(optimizer, options.mixed_precision, backbone.device)
    losses: list[float] = []
    checkpoints = Checkpoints(resumable, stepper.parameters, [losses, *stepper.held], title)
    done = checkpoints.resume()
    model.train(options.dropout)
    with runtime_context(runner=stepper.runner), progress(title, steps - done) as advance:
        for step in range(done, steps):
            for index, group in enumerate(optimizer.param_groups):
                peak, warmup = peaks[index][1], warmups[index]
                steady = constant and step >= warmup
                group["lr"] = peak if steady else peak * schedule(step, steps, warmup)
            value = 0.0
            for part in loss():
                stepper.backward(part)
                value += part.item()
            if not (stepper.clip(options.clip) and math.isfinite(value)):
                raise BiasBenchError(f"the loss is not finite at step {step + 1}; try a lower lr")
            stepper.step()
            losses.append(value)
            checkpoints.save_if_due(step + 1)
            advance(1)
    model.eval()
    return losses


def schedule(step: int, steps: int, warmup: int) -> float:
    """The share of the peak learning rate at a step, counted from 0. No step is wasted at 0."""
    return (step + 1) / warmup if step < warmup else (steps - step) / (steps - warmup)


def batches(items: Sequence[T], size: int, rng: random.Random) -> Iterator[list[T]]:
    """Batches without end. Each item comes once per epoch, in a fresh order."""
    if not items:
        raise ValueError("there is nothing to draw batches from")
    waiting: list[T] = []
    while True:
        if len(waiting) < size:
            waiting += rng.sample(items, len(items))
        yield waiting[:size]
        del waiting[:size]
