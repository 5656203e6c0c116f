"""Writes what the manual takes from the code and from our records. `make docs` runs it."""

import argparse
import sys
from importlib.metadata import version

import outputs
import reference

from bias_bench.leaderboard.analysis.known_tests import PATH, known_tests, write_known_tests
from bias_bench.leaderboard.store.store import Store

import claims
import first_table
import further_standings
import pictures
import standings
from support import ROOT, manual
from support.stored import MEASURED

GENERATED = "<!-- Written by `make docs`. -->"


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def with_part(name, part):
    """Return a page in which `part` stands between the two comments that mark its place."""
    before, _, after = read(name).split(f"{GENERATED}\n")
    return f"{before}{GENERATED}\n{part}\n\n{GENERATED}\n{after}"


def index():
    pages = read("README.md").split("## The manual\n\n")[1].split("\n\n")[0]
    return f"# The bias-bench manual\n\n{GENERATED}\n\n{pages.replace('(docs/', '(')}\n"


def pages():
    """Yield the name and the text of each file that needs no model."""
    yield "docs/index.md", index()
    yield "docs/reference/api.md", reference.api(GENERATED)
    yield "docs/reference/catalogue.md", reference.catalogue(GENERATED)
    yield "docs/results/leaderboard.md", standings.page(GENERATED)
    yield "docs/results/claims.md", claims.page(GENERATED)
    yield "docs/terminal.svg", pictures.terminal()
    parts = {"README.md": standings.outcomes(), "docs/reference/commands.md": reference.commands()}
    for path in manual.PAGES:
        name = path.relative_to(ROOT).as_posix()
        text = with_part(name, parts[name]) if name in parts else read(name)
        if path.parent.name != "tutorial" and (name in parts or outputs.BLOCK.search(text)):
            yield name, outputs.from_records(text)
    # Each release of matplotlib draws a little differently.
    if f"matplotlib=={version('matplotlib')}" in read("constraints.txt").split():
        yield "docs/results/tradeoff.svg", standings.figure()
        yield "docs/results/agreement.svg", further_standings.figure()


def migrate_records():
    """Write our own records back in today's shape, so that no user has to migrate them."""
    store = Store(MEASURED)
    for path in MEASURED.glob("cells/*.json"):
        store.migrate_cell(path.stem, {})
    for entry in store.entry_files().values():
        store.put_entry(entry)


def write(with_tutorials):
    migrate_records()
    write_known_tests(first_table.outcomes(), MEASURED / PATH.name)
    known_tests.cache_clear()
    for name, text in pages():
        (ROOT / name).write_text(text, encoding="utf-8")
    pictures.report(ROOT / "docs/report.png")
    for path in ROOT.glob("docs/tutorial/*.md") if with_tutorials else ():
        path.write_text(outputs.from_runs(read(path)), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a page is out of date")
    parser.add_argument("--quick", action="store_true", help="leave out the tutorials' runs")
    flags = parser.parse_args()
    if not flags.check:
        write(with_tutorials=not flags.quick)
    elif stale := [name for name, text in pages() if text != read(name)]:
        sys.exit(f"Run `make docs`, since these are out of date: {', '.join(stale)}")
