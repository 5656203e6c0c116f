"""Do one step, and say how it went."""

import gc
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from bias_bench.core.errors import BiasBenchError, CannotWrite, NotApplicable, describe
from bias_bench.executors.bookkeeping import lock
from bias_bench.executors.steps import Step, entry_of
from bias_bench.executors.worker import Worker
from bias_bench.models.runtime.context import LargestBatch, runtime_context

OUT_OF_MEMORY = (
    "the device ran out of memory, and a smaller batch cannot help. Use a larger device, or freeze "
    "more layers."
)


class Failure(NamedTuple):
    """Why a step failed. If memory ran out, `tokens` is a smaller batch with which to try again."""

    reason: str
    tokens: int | None = None


def run_step(worker: Worker, step: Step, **conditions: Any) -> Failure | None:
    with runtime_context(largest=LargestBatch(), precisions=set(), **conditions) as context:
        try:
            _do(worker, step, stores=context.rank == 0)
            return None
        except BiasBenchError as error:
            return Failure(str(error))
        except Exception as error:
            # A plugin's bug must leave the other rows standing. torch is loaded only if needed.
            if not (
                (torch := sys.modules.get("torch")) and isinstance(error, torch.OutOfMemoryError)
            ):
                return Failure(describe(error))
    gc.collect()
    torch.cuda.empty_cache()
    return Failure(OUT_OF_MEMORY, context.halved())


def _do(worker: Worker, step: Step, stores: bool) -> None:
    if step.measurement is None:
        # Each of its cells then stores this as its reason.
        with suppress(NotApplicable):
            worker.local.fit(step.job)
        return
    with lock(worker.store, step.key):
        cell = worker.store.cell(step.key) or worker.measure(step.job, step.measurement)
    if stores:
        # For a run that is stopped. One that ends writes every entry, and reports what it cannot.
        with suppress(CannotWrite):
            worker.store.put_entry(entry_of(step.job, step.measurement, cell, step.order))
