"""Do one step, and say how it went."""

import gc
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from bias_bench.core.errors import BiasBenchError, CannotWrite, NotApplicable, describe
from bias_bench.executors.steps import Step, entry_of
from bias_bench.executors.worker import Worker
from bias_bench.models.runtime.context import LargestBatch, runtime_context


class Failure(NamedTuple):
    """Why a step failed. If memory ran out, `tokens` is a smaller batch with which to try again."""

    reason: str
    tokens: int | None = None


def run_step(worker: Worker, step: Step, **conditions: Any) -> Failure | None:
    with runtime_context(largest=LargestBatch(), **conditions) as context:
        try:
            _do(worker, step, stores=context.rank == 0)
            return None
        except BiasBenchError as error:
            return Failure(str(error))
        except torch.OutOfMemoryError:
            reason = "the device ran out of memory, and a smaller batch cannot help"
        except Exception as error:
            # A plugin's bug must leave the other rows standing.
            return Failure(describe(error))
    gc.collect()
    torch.cuda.empty_cache()
    return Failure(f"{reason}. Use a larger device, or freeze more layers.", context.halved())


def _do(worker: Worker, step: Step, stores: bool) -> None:
    if step.measurement is None:
        # Each of its cells then stores this as its reason.
        with suppress(NotApplicable):
            worker.fit(step.job)
        return
    with worker.lock(step.key):
        cell = worker.store.cell(step.key) or worker.measure(step.job, step.measurement)
    if stores:
        # For a run that is stopped. One that ends writes every entry, and reports what it cannot.
        with suppress(CannotWrite):
            worker.store.put_entry(entry_of(step.job, step.measurement, cell, step.order))
