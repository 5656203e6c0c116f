"""Do steps on this machine: in the plan's order, or `--jobs` at a time."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

from bias_bench.core.errors import InputError
from bias_bench.executors.slots import Resources, Slot, divide_machine, whole_machine
from bias_bench.executors.steps import Failures, Step, grouped, shared_work
from bias_bench.executors.transport import PayloadBuilder
from bias_bench.executors.worker import Worker
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan.config import Execution


def run_locally(
    steps: Sequence[Step],
    store: Store,
    device: str | None,
    execution: Execution,
    packer: PayloadBuilder,
    worker: Worker | None = None,
) -> Failures:
    groups = grouped(steps, shared_work)
    # Asking torch about the machine would load it, which a run on an endpoint can do without.
    needs_torch = (execution.jobs or 1) > 1 or any(step.job.source.checkpoint for step in steps)
    machine = whole_machine(device) if needs_torch else Resources("cpu", [], 1)
    shares = divide_machine(
        machine, max(min(execution.jobs or 1, len(groups)), 1), execution.processes
    )
    if machine.device == "cpu" and any(step.mixed_precision == "fp16" for step in steps):
        raise InputError("Mixed precision fp16 needs a GPU. On a CPU, use bf16.")
    failures: Failures = {}
    if len(shares) == 1:
        worker = worker or Worker(store, device)
        with closing(Slot(store, shares[0], execution, packer, worker)) as slot:
            slot.run(steps, failures)
    else:
        _in_parallel(groups, [Slot(store, share, execution, packer) for share in shares], failures)
    return failures


def _in_parallel(groups: list[list[Step]], slots: list[Slot], failures: Failures) -> None:
    """Run groups of steps on free slots.

    Fits come first, since they take longest and cells wait for them.
    """
    waiting = sorted(groups, key=lambda group: group[0].measurement is not None)
    unfinished = {group[0].key for group in groups}
    busy: dict[Future[None], tuple[Slot, str]] = {}
    with ThreadPoolExecutor(len(slots)) as threads, ExitStack() as stack:
        idle = [stack.enter_context(closing(slot)) for slot in slots]
        while waiting or busy:
            ready = [i for i, group in enumerate(waiting) if group[0].awaits not in unfinished]
            if idle and ready:
                slot, group = idle.pop(), waiting.pop(ready[0])
                busy[threads.submit(slot.run, group, failures)] = slot, group[0].key
                continue
            for done in wait(busy, return_when=FIRST_COMPLETED).done:
                done.result()
                slot, key = busy.pop(done)
                idle.append(slot)
                unfinished.remove(key)
