"""Work is keyed by content, is never repeated, and survives what happens to a process."""

import importlib
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bias_bench
from bias_bench.plan.keys import method_id
from bias_bench.suites.training.bundles import write_bundles

from support import save_bert, small_bundles

COMMAND = [str(Path(sys.executable).with_name("bias-bench"))]
COUNTED = (
    "open('fits.log', 'a').write(f'{seed}\\n'); backbone.model.cls.predictions.bias.data[::2] += 1"
)


def run(model, plugin, **more):
    arguments = {"suite": "starter", "metrics": "probes", "limit": 4, **more}
    return bias_bench.run("mine", model=model, plugins=plugin, **arguments)


def cells(results):
    """The keys of the base row's cell and the method's."""
    return results.records[0]["cell"], results.records[-1]["cell"]


def flags(bert, plugin):
    own = ["--method", "mine", "--plugin", str(plugin), "--model", str(bert)]
    return ["run", *own, "--suite", "starter", "--limit", "4", "--json"]


def imported_by(*arguments):
    script = (
        "import atexit, sys; from bias_bench.cli.app import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main(sys.argv[1:])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True
    )
    return set(done.stderr.decode().split())


def test_a_repeat_or_a_renamed_copy_does_no_work(bert, plugin, tmp_path, capsys):
    first = run(bert, path := plugin(COUNTED))
    capsys.readouterr()
    assert run(bert, path).records == first.records
    moved = shutil.copy(path, tmp_path / "moved.py")
    Path(moved).write_text(path.read_text() + "# a comment\n")
    assert cells(run(shutil.copytree(bert, tmp_path / "copy"), moved)) == cells(first)
    assert "took" not in capsys.readouterr().err
    run(bert, path, metrics="perplexity")
    assert Path("fits.log").read_text() == "0\n"


@pytest.mark.integration
def test_a_repeat_help_and_table_load_no_torch(cli, bert):
    run = f"run --method ckdebias --set ckdebias.steps=1 --suite starter --limit 4 --model {bert}"
    assert cli(*run.split())[0] == 0
    for command in (run, "table", "--help"):
        modules = imported_by(*command.split())
        assert "typer" in modules and not {"torch", "transformers"} & modules


def test_another_option_seed_or_plugin_source_misses_the_cache(bert, plugin):
    runs = [run(bert, plugin()), run(bert, plugin(), options={"mine.push": 2})]
    runs += [run(bert, plugin(), seeds=1), run(bert, plugin(COUNTED))]
    bases, methods = zip(*map(cells, runs), strict=True)
    assert (len(set(bases)), len(set(methods))) == (1, 4)
    labels = {record["label"].partition("@")[::2] for record in bias_bench.table().records}
    assert sorted(name for name, _ in labels) == ["base", "mine", "mine", "mine[push=2.0]"]


def test_editing_a_file_that_the_plugin_imports_misses_the_cache(bert, plugin, tmp_path):
    path = plugin(extra="from helper_of_mine import PUSH")
    keys = set()
    for value in (1, 22):
        (tmp_path / "helper_of_mine.py").write_text(f"PUSH = {value}\n")
        keys.add(cells(run(bert, path))[1])
    assert len(keys) == 2


def test_other_weights_at_the_same_path_miss_the_cache(plugin, tmp_path):
    first, second = (run(save_bert(tmp_path / "m", seed=seed), plugin()) for seed in (1, 2))
    assert not set(cells(first)) & set(cells(second))
    assert first.records[0]["value"] != second.records[0]["value"]
    assert len({record["model"] for record in bias_bench.table().records}) == 2


def test_another_data_file_at_the_same_path_misses_the_cache(bert, tmp_path):
    def keys(pair, count):
        (tmp_path / "c.csv").write_text(f"sent_more,sent_less\n{pair}\n")
        write_bundles(tmp_path / "b.jsonl", small_bundles()[:count])
        data, options = {"crows": "c.csv", "bundles": "b.jsonl"}, {"ckdebias.steps": 1}
        return cells(
            bias_bench.run("ckdebias", model=bert, metrics="crows", data=data, options=options)
        )

    first, other_bundles, other_pairs = keys("he,she", 24), keys("he,she", 20), keys("she,he", 24)
    assert first[0] == other_bundles[0] and first[1] != other_bundles[1]
    assert not set(first) & set(other_pairs)


@pytest.mark.parametrize(
    "pattern", ["cells/*.json", "entries/*.json", "fits/*.json", "fits/*.safetensors"]
)
def test_a_truncated_file_is_reported_and_made_again(bert, plugin, tmp_path, capsys, pattern):
    run(bert, plugin())
    next(tmp_path.glob(f"results/{pattern}")).write_bytes(b'{"cut')
    both = {"metrics": "probes,perplexity"}
    again = run(bert, plugin(), **both)
    assert "is damaged" in capsys.readouterr().err
    assert again.records == run(bert, plugin(), out="fresh", **both).records
    assert len(bias_bench.table().records) == len(again.records)


def test_a_newer_store_format_is_refused(cli, tmp_path):
    (tmp_path / "store.json").write_text('{"format": 99}')
    status, _, err = cli("table", "--out", tmp_path)
    assert status == 2 and "Upgrade bias-bench" in err


def test_a_store_of_format_1_opens_whole():
    folder = Path(__file__).with_name("store-format-1")
    expected = json.loads(folder.with_suffix(".json").read_text())
    results = bias_bench.table(folder)
    for record, old in zip(results.records, expected, strict=True):
        # Marks and their notes follow today's rules.
        marks = set(old.pop("marks"))
        assert marks <= set(record["marks"]) <= marks | {"sample"}
        assert len(old.pop("notes")) <= len(record["notes"])
        # So do intervals, which come from the stored rows.
        low, high = old.pop("low"), old.pop("high")
        assert record["low"] <= record["value"] <= record["high"]
        assert record["high"] - record["low"] >= 0.9 * (high - low)
        assert {field: record[field] for field in old} == old
        assert len(results.items(record)) >= record["n"]


@pytest.mark.integration
def test_ctrl_c_loses_nothing_that_was_finished(cli, bert, plugin):
    wait = "seed and not torch.os.path.exists('go') and __import__('time').sleep(300)"
    arguments = [*flags(bert, plugin(COUNTED.replace("; ", f"; {wait}; "))), "--seeds", "0,1"]
    process = subprocess.Popen(
        [*COMMAND, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    log = Path("fits.log")
    while process.poll() is None and not (log.exists() and "1" in log.read_text()):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    err = process.communicate()[1]
    assert process.returncode == 130 and "resumes" in err and "Traceback" not in err
    reasons = {record["seed"]: record["reason"] for record in bias_bench.table().records}
    assert reasons == {None: None, 0: None, 1: "its run has not finished"}
    Path("go").touch()
    assert cli(*arguments)[0] == 0 and log.read_text().split() == ["0", "1", "1"]


@pytest.mark.slow
def test_two_processes_share_a_folder_and_the_work(bert, plugin):
    command = [*COMMAND, *flags(bert, plugin(f"__import__('time').sleep(1); {COUNTED}"))]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(process.communicate()[0]) for process in processes)
    assert first == second and all(record["value"] is not None for record in first)
    assert Path("fits.log").read_text() == "0\n"


def test_a_methods_hash_covers_what_its_package_imports_late(tmp_path, monkeypatch):
    (package := tmp_path / "late_package").mkdir()
    (package / "__init__.py").touch()
    (package / "method.py").write_text("class M:\n  def fit(self):\n    from .loss import RATE\n")
    monkeypatch.syspath_prepend(tmp_path)
    hashes = set()
    for changed, rate in (("loss", 1), ("loss", 2), ("unrelated", 3)):
        (package / f"{changed}.py").write_text(f"RATE = {rate}\n")
        hashes.add(method_id(importlib.import_module("late_package.method").M))
    assert len(hashes) == 2 and "late_package.loss" not in sys.modules
