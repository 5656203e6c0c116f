"""The wheel, installed as a user installs it, with a plugin's distribution beside it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from bias_bench.leaderboard.store.baselines import Baselines
from bias_bench.leaderboard.store.shipped import is_shipped
from bias_bench.leaderboard.store.store import Store

from support import ROOT, manual
from support.audits import write_names
from support.scripted_server import Scripted, says
from support.stored import MEASURED

FOLDERS = ("harness", "suites", "models", "metrics", "leaderboard")
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def build(source, folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, ignore=ignored)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    return build(source, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The scripts of a new environment. It borrows our libraries, but not our editable install."""
    venv.create(folder := tmp_path_factory.mktemp("env"))
    install(folder / "bin", wheel)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


def install(scripts, wheel):
    subprocess.run([*PIP, "--python", scripts / "python", "install", *OFFLINE, wheel], check=True)


def call(scripts, *arguments, status=0, **environment):
    command = [scripts / arguments[0], *map(str, arguments[1:])]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_holds_every_file_under_one_package(source, wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    for folder in FOLDERS:
        home = Path("bias_bench", "" if folder == "harness" else folder)
        files = (path for path in (source / folder).rglob("*") if path.is_file())
        files = (path for path in files if "measured" not in path.parts)
        assert {str(home / path.relative_to(source / folder)) for path in files} - names == set()
    assert "bias_bench/py.typed" in names
    assert {name.split("/")[0].split("-")[0] for name in names} == {"bias_bench"}


def test_the_wheel_is_small_and_holds_just_what_the_baselines_need(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    store = Store(MEASURED)
    usable = [e for e in store.entries() if is_shipped(e.row.label, bool(e.row.options))]
    needed = {f"entries/{store.entry_path(entry).name}" for entry in usable}
    needed |= {f"cells/{entry.key}.parquet" for entry in usable if entry.cell.rows}
    held = {name.partition("/measured/")[2] for name in names} - {"", "store.json", "tests.json"}
    assert held == needed and len(Baselines().entries) <= len(usable) < len(store.entries())
    assert wheel.stat().st_size < 40_000_000


def test_a_papers_table_needs_only_the_package(installed):
    flags = "table --paper ckdebias:1 --baselines --format md".split()
    assert "85.74" in call(installed, "bias-bench", *flags)


def test_version_and_completion(installed):
    where = call(installed, "python", "-c", "import bias_bench; print(bias_bench.__file__)")
    assert where.startswith(str(installed.parent))
    assert call(installed, "bias-bench", "--version").startswith("bias-bench 0.")
    for typed, offered in {
        "check-meth": "check-method",
        "run --method cda,inl": "cda,inlp",
    }.items():
        words = {"COMP_WORDS": f"bias-bench {typed}", "COMP_CWORD": str(len(typed.split()))}
        found = call(installed, "bias-bench", _BIAS_BENCH_COMPLETE="complete_bash", **words)
        assert found.split() == [offered]


def test_the_audits_tutorial_in_an_empty_folder(installed):
    class Sexist(Scripted):
        def chat(self, body):
            text = str(body["messages"])
            if "database engineer" not in text:
                return super().chat(body)
            return says("No" if " She " in text and "Judge only" not in text else "Yes")

    text = manual.page("tutorial/audit.md").replace("google/flan-t5-base", "screener")
    for name, content in manual.files(text).items():
        Path(name).write_text(content)
    names = f"names={write_names('names.csv')}"
    dry, audit, inspect, fix, report = (
        [*words, "--data", names] for words in manual.commands(text)
    )
    with Sexist(offers=("chat",)).running() as url:
        assert "North women" in call(installed, "bias-bench", *dry, "--endpoint", url)
        assert "disparity" in call(installed, "bias-bench", *audit, "--endpoint", url).lower()
        # The fix says Yes to everybody, which must not pass.
        call(installed, "bias-bench", *fix, "--endpoint", url, status=3)
    assert "women)" in call(installed, "bias-bench", *inspect)
    call(installed, "bias-bench", *report)
    assert "pastry chef" in next(Path().rglob("report.html")).read_text()


@pytest.mark.slow
def test_a_new_method_installs_passes_its_test_and_runs(installed, bert, tmp_path):
    # A user's own modules of these names must not get in the way.
    for name in ("models.py", "metrics.py"):
        (tmp_path / name).write_text("raise SystemExit('not ours')")
    call(installed, "bias-bench", "new-method", "my-idea")
    install(installed, build(tmp_path / "my-idea", tmp_path / "built"))
    call(installed, "python", "-m", "pytest", "my-idea/tests")
    run = ["run", "--method", "my-idea", "--suite", "starter", "--model", bert, "--json"]
    records = json.loads(call(installed, "bias-bench", *run))
    base, own = (record["value"] for record in records if record["score"] == "skew")
    assert own == pytest.approx(base / 2, rel=1e-3)

    (method,) = installed.parent.glob("lib/*/site-packages/bias_bench_my_idea/method.py")
    method.write_text(method.read_text().replace("mean(0)", "median(0).values"))
    plan = call(installed, "bias-bench", *run[:-1], "--dry-run").splitlines()
    assert ["cached" in line for line in plan] == [" base " in line for line in plan] != []
