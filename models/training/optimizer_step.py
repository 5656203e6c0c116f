"""A step of the optimiser: plain, or under accelerate for fp16 and for several processes."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.runtime.context import Compute, Outputs, Runner, current_context

#: The first process may wait long for a lock. A process that fails has the others stopped at once.
PATIENCE = timedelta(days=7)


class OptimizerStep:
    """Takes the backward pass, the clipping and the optimiser's step in one process."""

    runner: Runner | None = None
    #: The steps that were left out because their gradient overflowed.
    skipped = 0

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer
        self.parameters = [
            parameter for group in optimizer.param_groups for parameter in group["params"]
        ]
        #: What a checkpoint must hold.
        self.held: list[Any] = [optimizer]

    def backward(self, part: Tensor) -> None:
        torch.autograd.backward(part)

    def clip(self, most: float) -> bool:
        """Clip the gradient's norm. Returns whether training can go on."""
        return bool(torch.nn.utils.clip_grad_norm_(self.parameters, most).isfinite())

    def step(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)


def make_optimizer_step(
    optimizer: torch.optim.Optimizer, precision: str, device: torch.device
) -> OptimizerStep:
    """Choose the kind of step. accelerate's state is global, so it is used only if needed."""
    is_plain = precision != "fp16" and current_context().processes == 1
    return OptimizerStep(optimizer) if is_plain else _Accelerated(optimizer, precision, device)


class _Accelerated(OptimizerStep):
    """A step under accelerate.

    Each process runs its share of every batch, and computes the whole loss from all the shares.

    The gradient is then that of one process, even for a loss that compares the inputs of a batch.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, precision: str, device: torch.device
    ) -> None:
        from accelerate import Accelerator, InitProcessGroupKwargs

        super().__init__(optimizer)
        self.processes, self.rank = current_context().processes, current_context().rank
        backend = "gloo" if device.type == "cpu" else "nccl"
        group = InitProcessGroupKwargs(backend=backend, timeout=PATIENCE)
        self.accelerator = Accelerator(
            mixed_precision="fp16" if precision == "fp16" else "no",
            cpu=device.type == "cpu",
            kwargs_handlers=[group] if self.processes > 1 else [],
        )
        if precision == "fp16" and not self.accelerator.native_amp:
            raise BiasBenchError(f"{device} has no {precision}; use bf16 or no mixed precision")
        if (started := self.accelerator.num_processes) != self.processes:
            raise BiasBenchError(f"accelerate found {started} processes; give them as --processes")
        self.optimizer = self.accelerator.prepare_optimizer(optimizer, device_placement=False)
        self.held += filter(None, [self.accelerator.scaler])
        self.device, self.runner = device, self._run

    def backward(self, part: Tensor) -> None:
        self.accelerator.backward(part)

    def clip(self, most: float) -> bool:
        if self.processes > 1:
            self._average_gradients()
        norm = self.accelerator.clip_grad_norm_(self.parameters, most)
        # Under fp16, a step that overflows is skipped and the loss's scale is lowered.
        self.skipped += not norm.isfinite()
        return bool(self.accelerator.scaler or norm.isfinite())

    def _average_gradients(self) -> None:
        has_gradient = torch.tensor(
            [parameter.grad is not None for parameter in self.parameters], device=self.device
        )
        counts = self.accelerator.reduce(has_gradient.int(), "sum").tolist()
        for parameter in (
            parameter for parameter, count in zip(self.parameters, counts, strict=True) if count
        ):
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = self.accelerator.reduce(gradient, "mean")

    def _run(self, compute: Compute, lengths: Sequence[int]) -> Outputs:
        count = self.processes
        if count == 1 or len(lengths) < count:
            return compute(range(len(lengths)))
        shares = [range(rank, len(lengths), count) for rank in range(count)]
        # Each share has its own dropout, and the processes' generators stay in step.
        seed = int(torch.randint(2**31, ())) + self.rank
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            local = compute(shares[self.rank])
        fields = [self._gathered(field, lengths) for field in zip(*local, strict=True)]
        rows = (row for share in shares for row in share)
        by_row = dict(zip(rows, zip(*fields, strict=True), strict=True))
        return [by_row[row] for row in range(len(lengths))]

    def _gathered(self, tensors: Sequence[Any], lengths: Sequence[int]) -> list[Tensor | None]:
        """Return every process's tensors, in the order of their ranks.

        Only its own carry gradients.
        """
        from accelerate.utils import gather_object

        if tensors[0] is None:
            return [None] * len(lengths)
        batches, shapes = zip(
            *gather_object([(lengths, [tensor.shape for tensor in tensors])]), strict=True
        )
        if any(batch != lengths for batch in batches):
            raise BiasBenchError("the processes drew different batches; seed all that is random")
        sizes = [sum(shape.numel() for shape in share) for share in shapes]
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        if flat.requires_grad:
            # The mean over the processes then gives the sum over the shares.
            flat.register_hook(lambda gradient: gradient * self.processes)
        padded = torch.nn.functional.pad(flat.detach(), (0, max(*sizes, 1) - len(flat)))
        rows = self.accelerator.gather(padded[None])
        parts = [flat if i == self.rank else rows[i, :size] for i, size in enumerate(sizes)]
        all_shapes = [shape for share in shapes for shape in share]
        pieces = torch.cat(parts).split([shape.numel() for shape in all_shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, all_shapes, strict=True)]
