"""The training loop that every method and task uses."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.progress import progress
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import freeze
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.models.runtime.seeding import fixed_backward
from bias_bench.models.training.lora import train_only_lora
from bias_bench.models.training.optimizer_step import make_optimizer_step
from bias_bench.models.training.options import TrainingOptions
from bias_bench.models.training.precision import (
    chosen_precision,
    fewer_passes,
    frozen_in_bf16,
    mixed_precision,
)
from bias_bench.models.training.resume import Attributes, Checkpoints, Resumable
from bias_bench.models.training.validation import Validation

T = TypeVar("T")


@dataclass(frozen=True)
class Schedule:
    """What a fit trains on, and how. A control is trained on the same schedule.

    Attributes:
        batches: The texts of each step.
        options: The optimiser's settings.
        frozen: The number of lower layers that do not train, with the embeddings as the first. None
            leaves the top three blocks to train.
        max_length: The number of tokens to which a longer text is cut.
        only: A function that adds a module to the model, which is then all that trains.
        part: The most texts whose activations are in memory at once.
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
    if schedule.options.tuning == "lora":
        train_only_lora(backbone, schedule.options)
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
    cosine: bool = False,
    validation: Validation | None = None,
) -> list[float]:
    """Minimise a loss with AdamW, and return its value at each step.

    Args:
        backbone: The model. Its parameters that require gradients are trained, or under
            `tuning=lora` adapters on those of them that are linear layers of a block.
        loss: A function that draws its next batch and yields the loss, whole or in parts that add
            up. Only one part's activations are in memory at a time.
        steps: The number of optimiser steps.
        options: The learning rate, warm-up and other settings.
        title: The label of the progress bar.
        head: A module outside the model that trains with it, and its peak learning rate.
        constant: Whether the learning rate stays at its peak after the warm-up.
        plain_head: Whether `head` goes without warm-up and weight decay.
        epsilon: AdamW's epsilon.
        resumable: If given, a fit that was stopped continues from its last checkpoint.
        cosine: Whether the learning rate decays along a cosine, and not along a line.
        validation: If given, the weights that do best on held-out data are kept.
    """
    model = backbone.model
    if options.tuning == "lora":
        train_only_lora(backbone, options)
    else:
        model.get_input_embeddings().requires_grad_(not options.freeze_embeddings)
    peaks = [(model, options.lr), *([head] if head else [])]
    groups = [
        [parameter for parameter in module.parameters() if parameter.requires_grad]
        for module, _ in peaks
    ]
    warmups = [options.warmup, 0 if plain_head else options.warmup]
    decays = [options.weight_decay, 0 if plain_head else options.weight_decay]
    decaying = zip(groups, decays, strict=False)
    param_groups = [{"params": group, "weight_decay": decay} for group, decay in decaying]
    optimizer = torch.optim.AdamW(param_groups, eps=epsilon, fused=True)
    precision = chosen_precision(options.mixed_precision, model)
    optimizer_step = make_optimizer_step(optimizer, precision, backbone.device)
    losses: list[float] = []
    modules, trained = [module for module, _ in peaks], optimizer_step.parameters
    if resumable and validation:
        resumable = replace(
            resumable, held=[*resumable.held, Attributes(validation, "checks", "best")]
        )
    checkpoints = Checkpoints(resumable, trained, [losses, *optimizer_step.held], title)
    done = checkpoints.resume()
    model.train(options.dropout)
    # Under LoRA nearly all the work is in frozen layers. Other fits keep their exact rounding.
    matmul = fast_matmul(model) if options.tuning == "lora" else nullcontext()
    with (
        runtime_context(runner=optimizer_step.runner),
        mixed_precision(precision, model),
        matmul,
        frozen_in_bf16(model) if precision == "bf16" else nullcontext(),
        fewer_passes(model) if options.tuning == "lora" else nullcontext(),
        progress(title, steps - done) as advance,
    ):
        for step in range(done, steps):
            for index, group in enumerate(optimizer.param_groups):
                peak, warmup = peaks[index][1], warmups[index]
                steady = constant and step >= warmup
                group["lr"] = peak if steady else peak * schedule(step, steps, warmup, cosine)
            if validation and step and step % validation.every == 0:
                validation.check(step, modules, trained)
            value = 0.0
            for part in loss():
                with fixed_backward():
                    optimizer_step.backward(part)
                value += part.item()
            if not (optimizer_step.clip(options.clip) and math.isfinite(value)):
                raise BiasBenchError(f"the loss is not finite at step {step + 1}; try a lower lr")
            optimizer_step.step()
            losses.append(value)
            checkpoints.save_if_due(step + 1)
            advance(1)
    model.eval()
    if validation:
        validation.check(steps, modules, trained)
        validation.restore(trained)
    if optimizer_step.skipped:
        current_context().notes.append(
            f"fp16 overflowed in {optimizer_step.skipped:,} of {steps - done:,} steps, which were "
            "skipped; use bf16 if the GPU has it"
        )
    return losses


def schedule(step: int, steps: int, warmup: int, cosine: bool = False) -> float:
    """Return the share of the peak learning rate at a step, counted from 0.

    No step is wasted at 0.
    """
    if step < warmup:
        return (step + 1) / warmup
    left = (steps - step) / (steps - warmup)
    return (1 - math.cos(math.pi * left)) / 2 if cosine else left


def batches(items: Sequence[T], size: int, rng: random.Random) -> Iterator[list[T]]:
    """Yield batches without end, with each item once in every epoch.

    Args:
        items: What to draw from.
        size: The number of items in a batch.
        rng: The generator that shuffles each epoch.
    """
    if not items:
        raise ValueError("there is nothing to draw batches from")
    waiting: list[T] = []
    while True:
        if len(waiting) < size:
            waiting += rng.sample(items, len(items))
        yield waiting[:size]
        del waiting[:size]
