"""A slot is a share of this machine, on which steps run one after another."""

import os
import socket
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future, as_completed
from typing import NamedTuple

import loky

from bias_bench.core.errors import BiasBenchError, InputError, describe
from bias_bench.core.progress import notice
from bias_bench.executors.run_step import Failure, run_step
from bias_bench.executors.steps import Failures, Step
from bias_bench.executors.subprocesses import WorkerProcess
from bias_bench.executors.transport import PayloadBuilder
from bias_bench.executors.worker import Worker
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan.config import Execution

THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
KILLED = "its process was killed, as happens when memory runs out. Try fewer --jobs or --processes."


class Resources(NamedTuple):
    """A part of the machine: a kind of device, its CUDA_VISIBLE_DEVICES, and its cores."""

    device: str
    gpus: Sequence[str]
    cores: int

    def environment(self, processes: int) -> dict[str, str]:
        threads = dict.fromkeys(THREADS, str(max(self.cores // processes, 1)))
        return threads | ({"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {})


def whole_machine(device: str | None) -> Resources:
    """Return all that `--device` allows."""
    import torch

    from bias_bench.models.load.placement import pick_device

    picked, gpus = pick_device(device), []
    if picked.type == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        gpus = [gpu for gpu in visible if gpu] or list(map(str, range(torch.cuda.device_count())))
        gpus = gpus if picked.index is None else [gpus[picked.index]]
    return Resources(picked.type, gpus, min(torch.get_num_threads(), loky.cpu_count()))


def divide_machine(machine: Resources, lanes: int, processes: int) -> list[Resources]:
    """Divide a machine among `lanes` slots.

    They take a GPU for each process in turn, and share GPUs if there are too few.
    """
    gpus = machine.gpus
    if processes > 1 and machine.device != "cpu" and processes > len(gpus):
        raise InputError(
            f"--processes {processes} needs as many CUDA GPUs, and --device offers {len(gpus)}. "
            "Give fewer, or --device cpu."
        )
    places = (range(slot * processes, (slot + 1) * processes) for slot in range(lanes))
    cores = max(machine.cores // lanes, 1)
    return [
        Resources(machine.device, [gpus[i % len(gpus)] for i in place if gpus], cores)
        for place in places
    ]


class Slot:
    """Runs steps one after another, in its own process or, given a `worker`, in this one.

    A step under accelerate gets fresh processes: that library's state is set once in each.
    """

    def __init__(
        self,
        store: Store,
        share: Resources,
        execution: Execution,
        packer: PayloadBuilder,
        worker: Worker | None = None,
    ) -> None:
        self._out, self._share, self._execution = store.folder, share, execution
        self._builder, self._worker = packer, worker
        self._processes: list[WorkerProcess] = []
        self._is_closed = False

    def run(self, steps: Sequence[Step], failures: Failures) -> None:
        for step in steps:
            if step.awaits in failures:
                failures[step.key] = failures[step.awaits]
                continue
            failure = self._try(step, None)
            while failure and failure.tokens:
                notice(f"{step.job.title}: out of memory. Trying {failure.tokens} tokens a batch.")
                failure = self._try(step, failure.tokens)
            if failure and not self._is_closed:
                step.fail(failure.reason, failures)

    def close(self) -> None:
        self._is_closed = True
        self._stop()

    def _try(self, step: Step, tokens: int | None) -> Failure | None:
        conditions = {"tokens": tokens, "checkpoint_minutes": self._execution.checkpoint_minutes}
        is_accelerated = step.needs_accelerate(self._execution.processes)
        if self._is_closed:
            return None
        if self._worker and not is_accelerated:
            return run_step(self._worker, step, **conditions)
        try:
            payload = self._builder.pack(step)
            if not is_accelerated:
                self._processes = self._processes or [self._process(0, self._share.environment(1))]
                return self._processes[0].submit(payload, **conditions).result()
            count = self._start_team()
            try:
                team = enumerate(self._processes)
                conditions["processes"] = count
                futures = [
                    process.submit(payload, **conditions, rank=rank) for rank, process in team
                ]
                return _outcome(futures)
            finally:
                self._stop()
        except BrokenExecutor:
            self._stop()
            return Failure(KILLED)
        except Exception as error:
            return Failure(str(error) if isinstance(error, BiasBenchError) else describe(error))

    def _start_team(self) -> int:
        self._stop()
        if self._worker:
            self._worker.release()
        count = self._execution.processes
        with socket.create_server(("127.0.0.1", 0)) as free:
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
        shared = self._share.environment(count) | meeting
        shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
        shared |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        for rank in range(count):
            ranks = {"RANK": str(rank), "LOCAL_RANK": str(rank if count > 1 else -1)}
            self._processes.append(self._process(rank, shared | ranks))
        return count

    def _process(self, rank: int, environment: dict[str, str]) -> WorkerProcess:
        device = f"cuda:{rank}" if self._share.gpus else self._share.device
        return WorkerProcess(self._out, device, environment)

    def _stop(self) -> None:
        processes, self._processes = self._processes, []
        for process in processes:
            process.stop()


def _outcome(team: "Sequence[Future[Failure | None]]") -> Failure | None:
    """Wait for the first process, which stores the result, or for any that fails, since the others
    would wait for it for ever.
    """
    return next(
        future for future in as_completed(team) if future.result() or future is team[0]
    ).result()
