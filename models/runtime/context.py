"""The batches, processes and precision of a step, which change results only by rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

CHECKPOINT_MINUTES = 10.0
#: For each input of a batch, the tensors that a pass gave.
Outputs = Sequence[Sequence["Tensor | None"]]
#: The outputs of those inputs of a batch whose indices it is given.
Compute = Callable[[Sequence[int]], Outputs]
#: Runs a `Compute` on all the inputs, whose lengths it is given.
Runner = Callable[[Compute, Sequence[int]], Outputs]


@dataclass
class LargestBatch:
    """The size of the largest padded batch so far."""

    tokens: int = 0
    inputs: int = 0

    def note(self, inputs: int, width: int) -> None:
        self.tokens, self.inputs = max((self.tokens, self.inputs), (inputs * width, inputs))


@dataclass(frozen=True)
class RuntimeContext:
    """The limits and the processes under which the current step runs."""

    #: The most tokens in a batch, once memory has run out.
    tokens: int | None = None
    largest: LargestBatch = field(default_factory=LargestBatch)
    #: The processes that train together, and this one's place among them. The first stores.
    processes: int = 1
    rank: int = 0
    #: Within a fit, a checkpoint file for each of its calls of `train`.
    checkpoints: Iterator[Path] | None = None
    checkpoint_minutes: float = CHECKPOINT_MINUTES
    #: Within `train`, what shares a batch among the processes.
    runner: Runner | None = None
    #: Under mixed precision, the kind of device and the dtype in which passes multiply.
    autocast: tuple[str, Any] | None = None
    #: The lower precisions that have been used since work was last recorded.
    precisions: set[str] = field(default_factory=set)
    #: Within a fit, the classes of addition that its method lists, and so can load again.
    addition_classes: Sequence[type] | None = None
    #: In a pass over prompts, the rows and columns from each one's last token on, as an index.
    answering: tuple[Any, Any] | None = None
    #: What the training loop has to say about the current fit or fine-tuning.
    notes: list[str] = field(default_factory=list)

    @property
    def is_fitting(self) -> bool:
        return self.checkpoints is not None

    def budget(self, usual: int) -> int:
        """Return the most tokens in a batch, of which each process takes its share."""
        return min(usual, self.tokens or usual) * (self.processes if self.runner else 1)

    def halved(self) -> int | None:
        """Return a lower token limit to try after memory ran out, or None if none can help."""
        is_least = self.tokens == 1 or (self.tokens and self.largest.inputs == 1)
        if is_least or not self.largest.tokens:
            return None
        return max(min(self.largest.tokens, self.tokens or self.largest.tokens) // 2, 1)

    def run(self, compute: Compute, lengths: Sequence[int]) -> Outputs:
        import torch
        from torch.utils.checkpoint import checkpoint

        from bias_bench.models.runtime.autocast import autocast

        def widened(rows: Sequence[int]) -> Outputs:
            if not self.autocast:
                return compute(rows)
            with autocast(*self.autocast):
                outputs = compute(rows)
            return [[part if part is None else part.float() for part in row] for row in outputs]

        def own(rows: Sequence[int]) -> Outputs:
            self.largest.note(len(rows), max(lengths[row] for row in rows))
            if not (self.tokens and torch.is_grad_enabled()):
                return widened(rows)
            # A loss over a whole step holds every batch's activations, unless they are redone.
            outputs: Outputs = checkpoint(widened, rows, use_reentrant=False)
            return outputs

        return self.runner(own, lengths) if self.runner else own(range(len(lengths)))


_current: ContextVar[RuntimeContext | None] = ContextVar("conditions", default=None)


def current_context() -> RuntimeContext:
    return _current.get() or RuntimeContext()


@contextmanager
def runtime_context(**changes: Any) -> Iterator[RuntimeContext]:
    token = _current.set(changed := replace(current_context(), **changes))
    try:
        yield changed
    finally:
        _current.reset(token)
