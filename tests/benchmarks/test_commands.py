"""Whole commands, as a user types them."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import bias_bench
from bias_bench.leaderboard.store.store import Store

from support import ROOT

pytestmark = pytest.mark.bench
COMMAND = Path(sys.executable).with_name("bias-bench")
MEASURED = ROOT / "leaderboard" / "measured"
LAST_LAYER = "sent-debias,inlp,leace"


def command(*arguments):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=True).stdout


def test_help(benchmark, report):
    assert "table" in benchmark.pedantic(command, ["--help"], rounds=7)
    report(seconds=benchmark.stats["median"])


def test_table_of_1000_cells(benchmark, report, tmp_path):
    """The first call resamples every cell, as the runs that made them would have."""
    cells = [
        entry
        for entry in Store(MEASURED).entries()
        if entry.suite == "gender" and entry.row.method == "inlp"
    ]
    (store := Store(tmp_path)).create()
    for number in range(1000):
        entry, own = cells[number % len(cells)], number // len(cells)
        name = f"method-{own // 3}"
        row = entry.row.model_copy(update={"label": name, "recipe": name, "seed": own % 3})
        row = row.model_copy(update={"method": "base", "label": "base"}) if own < 3 else row
        cell = entry.cell.model_copy(update={"rows": str(number)})
        store.put_cell(str(number), cell, Store(MEASURED).items(entry.key))
        store.put_entry(entry.model_copy(update={"row": row, "key": str(number), "cell": cell}))
    assert len(store.entries()) == 1000
    started = time.perf_counter()
    assert "Holm" in command("table", "--out", tmp_path, "--details")
    first = time.perf_counter() - started
    assert name in benchmark.pedantic(command, ["table", "--out", tmp_path], rounds=5)
    report(seconds=benchmark.stats["median"], first_call=first)


def test_first_table_of_our_records(benchmark, report, tmp_path, monkeypatch):
    caches = (tmp_path / str(number) for number in range(3))

    def with_an_empty_cache():
        monkeypatch.setenv("BIAS_BENCH_CACHE", str(next(caches)))
        return command("table", "--out", MEASURED)

    assert "†" in benchmark.pedantic(with_an_empty_cache, rounds=3)
    report(seconds=benchmark.stats["median"])


def test_opening_our_report(benchmark, report, public_data, tmp_path):
    path = bias_bench.report(tmp_path / "report.html", out=MEASURED)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))

        def open_a_value():
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(path.as_uri())
            opened = time.perf_counter()
            page.locator("article:not([hidden]) td button").first.click()
            page.locator("#items td").first.wait_for()
            times = opened - started, time.perf_counter() - opened
            assert page.locator("#items tr").count() > 2
            return times

        page, items = benchmark.pedantic(open_a_value, rounds=3)
    report(megabytes=path.stat().st_size / 1e6, page=page, first_items=items)


def test_last_layer_methods(race, report, public_data, tmp_path):
    """Their fits are made first, and copied into each fresh store."""
    bias_bench.run(LAST_LAYER, metrics="probes", limit=1, out=tmp_path / "fitted")

    def run(name, number, *flags):
        out = tmp_path / f"{name}{number}"
        shutil.copytree(tmp_path / "fitted" / "fits", out / "fits")
        return json.loads(command("run", "--suite", "gender", "--out", out, "--json", *flags))

    seconds, results = race(
        2,
        base=lambda number: run("base", number),
        four=lambda number: run("four", number, "--method", LAST_LAYER),
    )
    report(
        base=seconds["base"] / 2, four=seconds["four"] / 2, ratio=seconds["four"] / seconds["base"]
    )
    alone, together = results["base"][0], results["four"][0]
    assert together[: len(alone)] == alone and len(together) == 4 * len(alone)
