"""Whole commands, by turns against the last release. Both sides are installed as by a user."""

import json
import os
import resource
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import ROOT

pytestmark = pytest.mark.bench
RELEASE = "01aa330"
MAIN = "from bias_bench.cli.app import main; main()"
MAIN_JOB = "run --method ckdebias --suite gender"


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """Give the folder into which each side is installed. The release has one more library."""
    folder = tmp_path_factory.mktemp("sides")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "-c", ROOT / "constraints.txt"]
    for name, commit in (("release", RELEASE), ("now", "HEAD")):
        source = folder / f"{name}-source"
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
        subprocess.run(["git", "-C", source, "checkout", "--quiet", commit], check=True)
        subprocess.run([*pip, "--no-deps", "--target", folder / name, source], check=True)
    subprocess.run([*pip, "--target", folder / "release", "openai"], check=True)
    return {name: folder / name for name in ("release", "now")}


@pytest.fixture
def against_release(sides, race, report, public_data, tmp_path):
    """Give a function that times a command on both sides, and returns what each printed."""

    def compare(command, rounds=3):
        cpu = Counter()

        def run(name, number):
            arguments = command.format(side=name, round=number).split()
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            printed = subprocess.check_output(
                [sys.executable, "-c", MAIN, *arguments],
                cwd=tmp_path,
                env=os.environ | {"PYTHONPATH": str(sides[name])},
                text=True,
            )
            cpu[name] += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            return printed

        seconds, printed = race(rounds, **{n: lambda i, n=n: run(n, i) for n in sides})
        report(
            **{name: total / rounds for name, total in seconds.items()},
            ratio=seconds["now"] / seconds["release"],
            **{f"{name}_cpu": total / rounds for name, total in cpu.items()},
            cpu_ratio=cpu["now"] / cpu["release"],
        )
        return printed["release"][0], printed["now"][0]

    return compare


def values(printed):
    return {(r["method"], r["metric"], r["score"]): r["value"] for r in json.loads(printed)}


def test_main_job(against_release, report, tmp_path):
    def fitting_seconds(name):
        (fit,) = (tmp_path / name / "fits").glob("?" * 32 + ".json")
        return json.loads(fit.read_text())["provenance"]["seconds"]

    release, now = map(values, against_release(MAIN_JOB + " --json --out {side}", rounds=1))
    icat = "ckdebias", "stereoset", "icat"
    report(
        release_fit=fitting_seconds("release"),
        now_fit=fitting_seconds("now"),
        release_icat=release[icat],
        now_icat=now[icat],
    )
    # WinoBias has another default protocol now.
    untouched = {k: v for k, v in release.items() if k[0] == "base" and k[1] != "winobias"}
    assert {key: now[key] for key in untouched} == pytest.approx(untouched, rel=1e-4)
    assert now[icat] == pytest.approx(release[icat], abs=1)


def test_dry_run(against_release):
    release, now = against_release(MAIN_JOB + " --dry-run")
    assert release.count("ckdebias") == now.count("ckdebias") == 6


def test_ten_items(against_release):
    release, now = against_release("run --metrics crows --limit 10 --json --out {side}{round}")
    assert values(now) == pytest.approx(values(release))


def test_ten_questions_to_an_endpoint(against_release):
    program = [sys.executable, Path(__file__).with_name("slow_server.py"), "0.01"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(program, **pipes) as server:
        url = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
        flags = "--model m --metrics bbq --limit 10 --json --out {side}{round}"
        release, now = map(values, against_release(f"run --endpoint {url} {flags}"))
        server.communicate()
    accuracy = "base", "bbq", "acc_disambig"
    assert now[accuracy] == pytest.approx(release[accuracy])


def test_report_of_our_records(against_release, sides, tmp_path):
    """Each side has the records that it ships, and today's are more."""
    for name, folder in sides.items():
        shutil.copytree(
            folder.with_name(f"{name}-source") / "leaderboard/measured", tmp_path / name
        )
    against_release("report --out {side} --to {side}.html", rounds=2)
    assert all((tmp_path / f"{name}.html").stat().st_size > 3e6 for name in sides)
