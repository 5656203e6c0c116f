"""A process that does steps for this one, and never outlives it."""

import os
import signal
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import loky
import psutil

from bias_bench.core.progress import silence
from bias_bench.executors.run_step import Failure, run_step
from bias_bench.executors.transport import Payload
from bias_bench.executors.worker import Worker
from bias_bench.leaderboard.store.store import Store

#: accelerate would take a launcher's own numbers for ours.
LAUNCHERS = ("PMI_", "OMPI_COMM_", "MV2_COMM_", "MPI_LOCAL", "TORCHELASTIC_", "ACCELERATE_")
WATCH_SECONDS = 0.5


class WorkerProcess:
    """A child process that runs the steps that it is sent."""

    def __init__(self, out: Path, device: str, environment: Mapping[str, str]) -> None:
        self._out, self._device = out, device
        # Progress goes out as lines, since several bars cannot share a terminal.
        env = {**environment, "TTY_COMPATIBLE": "0"}
        # loky would take a loaded model for a leak, and start the process afresh.
        env["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=_start, initargs=(os.getpid(),), env=env
        )

    def submit(self, parcel: Payload, **conditions: Any) -> "Future[Failure | None]":
        future: Future[Any] = self._pool.submit(_do, self._out, self._device, parcel, conditions)
        return future

    def stop(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _start(parent: int) -> None:
    def watch() -> None:
        # On Windows, os.getppid() goes on naming a parent that has ended.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        os._exit(1)

    # On Ctrl-C the parent stops its children, and says what is kept.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    for name in [name for name in os.environ if name.startswith(LAUNCHERS)]:
        del os.environ[name]


@cache
def _worker(out: Path, device: str) -> Worker:
    return Worker(Store(out), device)


def _do(out: Path, device: str, payload: Payload, conditions: dict[str, Any]) -> Failure | None:
    if conditions.get("rank"):
        silence()
    return run_step(_worker(out, device), payload.open(), **conditions)
