"""The README's pictures of the terminal and of the report, from our own records."""

import io
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from playwright.sync_api import sync_playwright
from rich.console import Console

import bias_bench
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.store.store import Store

from support.stored import MEASURED

MAIN_JOB = "bias-bench run --method ckdebias --suite gender"
#: A frame for rich's drawing that, unlike its own, loads no font from the web.
SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def copy_rows(folder, labels, seeds):
    """Copy some of BERT's rows of the suite gender, as a user's own runs would store them."""
    ours, store = Folders(MEASURED), Store(folder)
    store.create()
    for entry in ours.entries:
        row = entry.row
        is_main = row.model.endswith("/bert-base-uncased") and entry.protocol != "pooler"
        if is_main and entry.suite == "gender" and row.label in labels and row.seed in seeds:
            store.put_cell(
                entry.key, entry.cell, ours.items(entry.key) if entry.cell.rows else None
            )
            store.put_entry(entry)


def main_job():
    """Return the results that the main job prints, as if from the default results folder."""
    copy_rows("results", ["base", "ckdebias"], [None, 0])
    return bias_bench.table()


def terminal():
    console = Console(file=io.StringIO(), width=100, record=True)
    recording = patch("bias_bench.leaderboard.render.terminal.terminal", lambda: console)
    with TemporaryDirectory() as folder, chdir(folder), recording:
        main_job().show()
    return console.export_svg(title=MAIN_JOB, code_format=SVG, unique_id="terminal")


def report(path):
    with TemporaryDirectory() as folder, sync_playwright() as driver:
        methods = ["ckdebias", "ckdebias-keep", "cda"]
        labels = ["base", *methods, *(f"control({method})" for method in methods)]
        copy_rows(Path(folder, "results"), labels, [None, 0, 1, 2])
        page_path = bias_bench.report(Path(folder, "report.html"), out=Path(folder, "results"))
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(page_path.as_uri())
        page.screenshot(path=path)
