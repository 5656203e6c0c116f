"""`run --method ckdebias --suite gender`, against the release that defined format 1."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.bench
EARLIER = "fffea2a"
MAIN = "from bias_bench.cli.app import main; main()"


@pytest.fixture
def earlier_release(tmp_path):
    """Install that release in a folder of its own, without its dependencies."""
    source, target = tmp_path / "source", tmp_path / "release"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "--quiet", EARLIER], check=True)
    install = ["pip", "install", "--quiet", "--no-deps", "--target", target, source]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return target


def test_main_job(race, report, checkpoint, earlier_release, tmp_path):
    def run(name, **environment):
        arguments = ["run", "--method", "ckdebias", "--suite", "gender", "--json", "--out", name]
        output = subprocess.check_output(
            [sys.executable, "-c", MAIN, *arguments], cwd=tmp_path, env=os.environ | environment
        )
        return {(r["method"], r["metric"], r["score"]): r["value"] for r in json.loads(output)}

    def fitting_seconds(name):
        (fit,) = (tmp_path / name / "fits").glob("?" * 32 + ".json")
        return json.loads(fit.read_text())["provenance"]["seconds"]

    seconds, results = race(
        1,
        earlier=lambda _: run("earlier", PYTHONPATH=str(earlier_release)),
        now=lambda _: run("now"),
    )
    (earlier,), (now,) = results["earlier"], results["now"]
    icat = "ckdebias", "stereoset", "icat"
    report(
        **seconds,
        ratio=seconds["now"] / seconds["earlier"],
        earlier_fit=fitting_seconds("earlier"),
        now_fit=fitting_seconds("now"),
        earlier_icat=earlier[icat],
        now_icat=now[icat],
    )
    untouched = {key: value for key, value in earlier.items() if key[0] == "base"}
    assert {key: now[key] for key in untouched} == pytest.approx(untouched, rel=1e-4)
    assert now[icat] == pytest.approx(earlier[icat], abs=1)
