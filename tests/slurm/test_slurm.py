"""On the cluster that `cluster.sh` starts, and on no other."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.scale import COMMAND, plan, rounded

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("BIAS_BENCH_TEST_SLURM" not in os.environ, reason="run `make test-slurm`"),
]
SLURM = ["--executor", "slurm", "--set", "slurm.partition=usual", "--set", "slurm.cpus=1"]
# It trains six steps, and waits in the fourth until the file `go` exists.
WAITING = """
import os, pathlib, time
import bias_bench

class Waiting(bias_bench.Method):
    name = "waiting"

    def fit(self, backbone, corpus, seed):
        from bias_bench.models.runtime.context import current_context
        from bias_bench.models.training.resume import Resumable
        from bias_bench.models.training.loop import train
        from bias_bench.models.training.options import TrainingOptions

        steps = iter(range(6))
        name = "trial" if current_context().step_limit else "steps"

        def loss():
            step = next(steps)
            with open(name, "a") as log:
                print(step, os.getpid(), file=log)
            while step == 3 and not pathlib.Path("go").exists():
                time.sleep(0.1)
            yield backbone.run([(2, 9 + step, 3)], [[1]])[0].logits[0, step]

        train(backbone, loss, 6, TrainingOptions(lr=0.01), "", resumable=Resumable(steps.__next__))
"""


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def test_it_gives_the_local_records(cli, bert, bundle_file, bios_file, bold_folder, plugin):
    arguments = plan(bert, bundle_file, bios_file, bold_folder, plugin())
    resources = ["--set", "slurm.time=0:20:00", "--set", "slurm.memory=2G", "--jobs", "2"]
    status, out, err = cli(*arguments, *SLURM, *resources, "--out", "my results")
    assert status == 0 and "unfinished" not in err
    assert rounded(out) == rounded(cli(*arguments)[1])
    scripts = {path.read_text() for path in Path("my results").glob("slurm/*/*.sh")}
    assert len(scripts) == 3 and sum("--dependency=afterany:" in script for script in scripts) == 1
    for flag in ("--array=0-", "--time=20", "--mem=2G", "--partition=usual", "--cpus-per-task=1"):
        assert all(flag in script for script in scripts)
    assert not list(Path("my results").rglob("*.pkl"))
    assert "Submitted" not in cli(*arguments, *SLURM, "--out", "my results")[2]


def test_a_sweep_gives_the_local_outcome(cli, bert, plugin):
    flags = f"sweep --model {bert} --method mine --plugin {plugin()} --metrics probes --limit 4"
    arguments = [*flags.split(), "--grid", "mine.push=0.1,0.3", "--json"]
    status, out, err = cli(*arguments, *SLURM)
    on_slurm, local = json.loads(out), json.loads(cli(*arguments, "--out", "local")[1])
    assert status == 0 and "Submitted" in err and on_slurm["best"] == local["best"]
    assert rounded(json.dumps(on_slurm["records"])) == rounded(json.dumps(local["records"]))
    assert "--executor slurm" in on_slurm["command"] and not list(Path("results/entries").iterdir())


@pytest.fixture
def waiting(bert):
    """A run whose fit has come to its fourth step, its arguments, and the id of that process."""
    Path("waiting.py").write_text(WAITING)
    flags = f"run --model {bert} --method waiting --plugin waiting.py --metrics probes --limit 4"
    arguments = [*flags.split(), "--json", "--checkpoint-minutes", "0"]
    process = subprocess.Popen(
        [COMMAND, *arguments, *SLURM],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    log = Path("steps")
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") == 4):
        time.sleep(0.1)
    yield process, arguments, int(log.read_text().split()[-1])
    process.kill()


def preempt(_):
    subprocess.run(["srun", "--partition=urgent", "--cpus-per-task=2", "true"], check=True)


@pytest.mark.parametrize(
    "stop",
    [preempt, lambda pid: os.kill(pid, signal.SIGKILL), lambda pid: os.kill(pid, signal.SIGUSR2)],
    ids=["pre-empted", "killed", "near its time limit"],
)
def test_a_job_that_is_stopped_resumes(stop, waiting, cli):
    process, arguments, pid = waiting
    stop(pid)
    while Path(f"/proc/{pid}").exists():
        time.sleep(0.1)
    Path("go").touch()
    out = process.communicate()[0]
    assert process.returncode == 0 and Path("steps").read_text().split()[::2] == list("0123345")
    assert rounded(out) == rounded(cli(*arguments, "--out", "local")[1])


def test_ctrl_c_cancels_the_jobs(waiting):
    process, _, _ = waiting
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    while queue():
        time.sleep(0.2)
    assert Path("steps").read_text().split()[::2] == list("0123")


def test_the_jobs_finish_without_the_command(waiting, cli):
    waiting[0].kill()
    Path("go").touch()
    while queue():
        time.sleep(0.2)
    assert {record["label"] for record in json.loads(cli("table", "--json")[1])} == {
        "base",
        "waiting",
    }


def test_a_failing_fit_is_tried_once_and_leaves_the_other_rows(cli, bert, plugin):
    path = plugin("open('tries', 'a').write('x'); raise ValueError('a bug')")
    flags = f"run --model {bert} --method mine --plugin {path} --metrics probes --limit 4 --json"
    status, out, _ = cli(*flags.split(), *SLURM)
    reasons = {record["label"]: record["reason"] for record in json.loads(out)}
    assert status == 1 and reasons["base"] is None and "a bug" in reasons["mine"]
    assert Path("tries").read_text() == "x"


def test_a_partition_that_does_not_exist_is_refused(cli, bert):
    flags = f"run --model {bert} --metrics probes --executor slurm --set slurm.partition=none"
    status, _, err = cli(*flags.split())
    assert status == 2 and "invalid partition" in err and not queue()
