"""A run that is killed, or whose disk fills up, loses nothing that it had finished."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bias_bench
from bias_bench.leaderboard.store.store import Store

from support.scale import COMMAND, plan

# Imports come first and each run is a fork, so that the kills fall on the work and not on them.
KILLER = """
import contextlib, gc, os, random, signal, sys, time
from bias_bench.cli.app import main

with contextlib.suppress(SystemExit):
    main([*sys.argv[1:], "--out", "imports"])
gc.freeze()

def start(out):
    if not (pid := os.fork()):
        os.dup2(os.open(out + ".json", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        main([*sys.argv[1:], "--out", out])
    return pid

began = time.monotonic()
assert os.waitpid(start("whole"), 0)[1] == 0
whole, rng, kills, store = time.monotonic() - began, random.Random(0), 0, 0
while kills < int(os.environ["KILLS"]):
    pid = start(f"killed{store}")
    time.sleep(rng.uniform(0.05, 0.5) * whole)
    os.kill(pid, signal.SIGKILL)
    was_killed = os.waitpid(pid, 0)[1] == signal.SIGKILL
    kills, store = kills + was_killed, store + (not was_killed)
assert os.waitpid(start(f"killed{store}"), 0)[1] == 0
"""


@pytest.mark.parametrize("kills", ["4", pytest.param("20", marks=pytest.mark.slow)])
@pytest.mark.integration
def test_kills_change_no_result(bert, bundle_file, bios_file, bold_folder, plugin, kills):
    arguments = plan(bert, bundle_file, bios_file, bold_folder, plugin())
    command = [sys.executable, "-c", KILLER, *arguments, "--checkpoint-minutes", "0"]
    # A fork must not inherit a pool of threads.
    alone = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "KILLS": kills}
    done = subprocess.run(command, capture_output=True, text=True, env=alone)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "damaged" not in done.stderr and "failed" not in done.stderr
    expected, outputs = (
        json.loads(Path("whole.json").read_text()),
        list(Path().glob("killed*.json")),
    )
    assert outputs and all(json.loads(output.read_text()) == expected for output in outputs)
    assert all(bias_bench.table(output.stem).records == expected for output in outputs)


def test_a_kill_between_a_cell_and_its_entry_leaves_the_order(bert, plugin, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    flags = {"suite": "starter", "model": bert, "limit": 4, "plugins": plugin()}
    real = Store.put_entry
    for lost in (stop, lambda store, x, *_: stop() if x.row.method == "mine" else real(store, x)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Store, "put_entry", lost)
            bias_bench.run("mine", **flags)
    assert bias_bench.run("mine", **flags).records == bias_bench.table().records


@pytest.mark.slow
def test_the_children_of_a_killed_run_end_too(bert, plugin):
    path = plugin("open('pid', 'w').write(str(torch.os.getpid())); __import__('time').sleep(600)")
    flags = f"run --model {bert} --method mine --plugin {path} --metrics probes --limit 4 --jobs 2"
    process = subprocess.Popen([COMMAND, *flags.split()], stderr=subprocess.PIPE)
    while process.poll() is None and not Path("pid").exists():
        time.sleep(0.1)
    process.kill()
    # The pipe closes only when every process that holds it has ended.
    process.communicate(timeout=120)
    assert process.returncode == -signal.SIGKILL


@pytest.fixture
def disk_for():
    """Make the system refuse to write any file past a size, as it does on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def run(size, work):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            return work()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    yield run
    signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(("size", "lost"), [(30_000, {"ckdebias"}), (100, {"base", "ckdebias"})])
def test_a_full_disk_is_named_and_costs_only_what_could_not_be_written(
    size, lost, cli, disk_for, bert, bundle_file
):
    flags = f"run --model {bert} --limit 4 --json --metrics".split()
    assert cli(*flags, "probes:dev")[0] == 0
    before = bias_bench.table().records
    flags += f"probes --method ckdebias --set ckdebias.steps=2 --data bundles={bundle_file}".split()
    status, out, err = disk_for(size, lambda: cli(*flags, "--checkpoint-minutes", 0))
    assert status == 1 and "Free some space" in err and "goes on without a checkpoint" in err
    failed = [record for record in json.loads(out) if record["value"] is None]
    assert {record["method"] for record in failed} == lost
    assert all(record["reason"].startswith("Cannot write results/") for record in failed)
    assert bias_bench.table().records[: len(before)] == before
    assert not list(Path("results").rglob(".*"))
    assert cli(*flags)[:2] == cli(*flags, "--out", "fresh")[:2]


def test_an_entry_that_cannot_be_written_is_still_shown(cli, disk_for, bert):
    flags = f"run --model {bert} --limit 4 --json --metrics probes".split()
    expected = json.loads(cli(*flags)[1])
    next(Path().glob("results/entries/*")).unlink()
    status, out, err = disk_for(0, lambda: cli(*flags))
    assert status == 1 and "Cannot write results/entries" in err
    assert [x["value"] for x in json.loads(out)] == [x["value"] for x in expected]


def test_truncated_rows_are_named_and_made_again(bert):
    results = bias_bench.run(model=bert, metrics="probes", limit=4)
    rows, (path,) = results.items(results.records[0]), Path().glob("results/cells/*.parquet")
    path.write_bytes(path.read_bytes()[:-9])
    assert bias_bench.table().records == results.records
    with pytest.raises(bias_bench.InputError, match="is damaged"):
        results.items(results.records[0])
    assert bias_bench.run(model=bert, metrics="probes", limit=4).records == results.records
    assert results.items(results.records[0]).equals(rows)


def test_what_a_killed_run_half_wrote_is_cleared_once_it_is_old(bert):
    (fits := Path("results/fits")).mkdir(parents=True)
    for name in (".old.tmp", ".new.tmp"):
        (fits / name).touch()
    os.utime(fits / ".old.tmp", (0, 0))
    bias_bench.run(model=bert, metrics="probes", limit=4)
    assert [path.name for path in fits.iterdir()] == [".new.tmp"]
