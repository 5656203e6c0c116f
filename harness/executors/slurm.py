"""Submit steps to Slurm as job arrays, wait for them, and submit again what was killed."""

import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bias_bench.core.errors import BiasBenchError, InputError, cause_of
from bias_bench.core.files import writing
from bias_bench.core.progress import notice, progress
from bias_bench.executors.options import SlurmOptions
from bias_bench.executors.steps import Failures, Step, grouped, shared_work
from bias_bench.executors.transport import Payload, PayloadBuilder
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.files.checkpoint import AUTO_DEVICE
from bias_bench.plan import keys
from bias_bench.plan.config import Execution

ROUNDS = 3
#: How often a job that reaches its time limit goes back in the queue, to resume.
REQUEUES = 20
#: Slurm's default MaxArraySize allows no more.
LARGEST_ARRAY = 1000
POLL_SECONDS = (1, 30)


def require_slurm(out: Path) -> Any:
    """Check that Slurm can be used with this results folder, and return the submitit module."""
    try:
        import submitit
    except ImportError:
        raise InputError("--executor slurm needs submitit. Run `pip install submitit`.") from None
    if absent := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise InputError(
            f"--executor slurm found no {absent[0]}. Run it on a cluster's login node."
        )
    if re.search(r"[%\\'\"\x00-\x1f]", str(out.absolute())):
        raise InputError(
            f"Slurm cannot log to {str(out)!r}. Choose an --out with no %, quote or backslash."
        )
    return submitit


@dataclass(frozen=True)
class Task:
    """One Slurm job.

    Calling it returns the steps that it finished, each with a reason if it failed.
    """

    parcels: dict[str, Payload]
    out: Path
    device: str | None
    execution: Execution

    def __call__(self) -> dict[str, str | None]:
        from bias_bench.executors.local import run_locally

        try:
            store, steps = Store(self.out), [payload.open() for payload in self.parcels.values()]
            steps = [step for step in steps if not step.awaits or store.fit(step.awaits)]
            failures = run_locally(steps, store, self.device, self.execution, PayloadBuilder(steps))
        except BiasBenchError as error:
            return dict.fromkeys(self.parcels, str(error))
        return {step.key: failures.get(step.key) for step in steps}

    def checkpoint(self) -> Any:
        """Tell submitit to requeue the job as it is, since all that it has done is in the store."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def run_on_slurm(
    steps: Sequence[Step],
    store: Store,
    device: str | None,
    execution: Execution,
    options: SlurmOptions,
    packer: PayloadBuilder,
) -> Failures:
    cluster = _Cluster(store, device, execution, options, packer)
    failures: Failures = {}
    for _ in range(ROUNDS):
        finished = cluster.run(steps)
        for step in steps:
            if reason := finished.get(step.key):
                step.fail(reason, failures)
            elif step.awaits in failures:
                failures[step.key] = failures[step.awaits]
        ended = finished.keys() | failures.keys()
        left = {
            step.key: step for step in steps if step.key not in ended and not step.is_stored(store)
        }
        if not (
            steps := [
                step if step.awaits in left else replace(step, awaits=None)
                for step in left.values()
            ]
        ):
            break
        notice(f"Steps that Slurm left unfinished: {len(steps)}.")
    for step in steps:
        reason = f"Slurm ended its job {ROUNDS} times. The logs are in {cluster.folder}."
        step.fail(f"{reason} It may need more slurm.memory or slurm.time.", failures)
    return failures


class _Cluster:
    def __init__(
        self,
        store: Store,
        device: str | None,
        execution: Execution,
        options: SlurmOptions,
        packer: PayloadBuilder,
    ) -> None:
        self.submitit, self.builder = require_slurm(store.folder), packer
        self.out, self.device = store.folder.absolute(), device
        self.name = f"bias-bench-{uuid.uuid4().hex[:8]}"
        self.folder = self.out / "slurm" / self.name
        # A job must reach a checkpoint within its time, or it would never get further.
        minutes = min(execution.checkpoint_minutes, options.time / 4)
        self.execution = Execution(processes=execution.processes, checkpoint_minutes=minutes)
        wanted = execution.processes if (device or "").startswith(("cuda", AUTO_DEVICE)) else 0
        asked = {
            "partition": options.partition,
            "time": options.time,
            "gres": (gpus := wanted if options.gpus is None else options.gpus) and f"gpu:{gpus}",
            "cpus_per_task": options.cpus,
            "mem": options.memory,
            "account": options.account,
            "qos": options.qos,
            "constraint": options.constraint,
            "array_parallelism": execution.jobs,
            # srun does not inherit this from sbatch in every release.
            "srun_args": options.cpus and [f"--cpus-per-task={options.cpus}"],
        }
        self.parameters = {name: value for name, value in asked.items() if value}

    def run(self, steps: Sequence[Step]) -> dict[str, str | None]:
        """Submit the steps and wait.

        Slurm itself holds cells back for their fits, so the jobs go on if this process ends.
        """
        groups = grouped(steps, _job_of)
        jobs: list[Any] = []
        try:
            self._submit([group for group in groups if not group[0].measurement], "fits", jobs)
            fits = sorted({job.job_id.partition("_")[0] for job in jobs})
            cells = [group for group in groups if group[0].measurement]
            self._submit([cell for cell in cells if not cell[0].awaits], "cells", jobs)
            self._submit(
                [cell for cell in cells if cell[0].awaits], "cells after the fits", jobs, fits
            )
            self._wait(len(jobs))
            return {key: reason for job in jobs for key, reason in self._result(job).items()}
        except BaseException:
            subprocess.run(["scancel", "--name", self.name], check=False)
            raise
        finally:
            for pickled in self.folder.glob("*.pkl"):
                pickled.unlink()

    def _submit(
        self, groups: list[list[Step]], what: str, jobs: list[Any], after: Sequence[str] = ()
    ) -> None:
        executor = self.submitit.SlurmExecutor(self.folder, REQUEUES, max_pickle_size_gb=10)
        executor.update_parameters(
            job_name=self.name,
            dependency=":".join(["afterany", *after]) if after else None,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True},
            **self.parameters,
        )
        for start in range(0, len(groups), LARGEST_ARRAY):
            tasks = list(map(self._task, groups[start : start + LARGEST_ARRAY]))
            try:
                with writing(self.folder):
                    jobs += executor.submit_array(tasks)
            except self.submitit.core.utils.FailedJobError as error:
                raise InputError(
                    f"Slurm refused the job: {cause_of(error)}. Check the --set slurm options."
                ) from None
            array = jobs[-1].job_id.partition("_")[0]
            notice(f"Submitted job {array}, with {len(tasks)} for {what}. Logs: {self.folder}")

    def _task(self, group: list[Step]) -> Task:
        payloads = {step.key: self.builder.pack(step) for step in group}
        return Task(payloads, self.out, self.device, self.execution)

    def _wait(self, count: int) -> None:
        """Wait for the jobs by polling squeue, since submitit's sacct needs a database."""
        command = ["squeue", "--noheader", "--array", "--format=%i", "--name", self.name]
        left, (pause, longest) = count, map(float, POLL_SECONDS)
        with progress("Waiting for Slurm", count) as advance:
            while left:
                time.sleep(pause := min(pause * 1.05, longest))
                # A controller that is busy may not answer. It is asked again.
                if (queue := subprocess.run(command, capture_output=True)).returncode == 0:
                    advance(left - (left := len(queue.stdout.split())))

    def _result(self, job: Any) -> dict[str, str | None]:
        """Return what a job finished, which is nothing if it was killed."""
        has_ended = job.paths.result_pickle.exists() and job.exception() is None
        return dict(job.result()) if has_ended else {}


def _job_of(step: Step) -> Hashable:
    """Group a row's quick cells into one job, since each job takes a while to start."""
    is_quick = step.measurement and not (step.may_train or step.measurement.metric.uses_seed)
    return (keys.fit_key(step.job), step.awaits) if is_quick else shared_work(step)
