"""Writes the pages that follow from the registry and from our records. `make docs` runs it."""

import bias_bench
from bias_bench.commands.catalogue import bibliography
from bias_bench.leaderboard.analysis.known_tests import PATH, known_tests, write_known_tests
from bias_bench.leaderboard.store.store import Store
from bias_bench.plugins.registry import Registry

import first_table
import further_standings
import pictures
import standings
from support import ROOT
from support.stored import MEASURED

GENERATED = "<!-- Written by `make docs`. -->"


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(x.replace('|', '/') for x in line)} |" for line in lines)


def catalogue():
    kinds = {kind: bias_bench.catalogue(kind) for kind in ("methods", "metrics", "data")}
    methods, metrics, data = kinds.values()
    names = [metric["name"] for metric in metrics]

    def start(entry):
        return [f"`{entry['name']}`", entry["summary"]]

    def scores(entry):
        return ", ".join(f"`{name}` ({ideal})" for name, ideal in entry["scores"].items())

    parts = [
        f"# Catalogue\n\n{GENERATED}",
        "`bias-bench list methods`, `list metrics` and `list data` also show each entry's options "
        "or files, and your plugins. The [glossary](glossary.md) explains fidelity and protocols.",
        "## Methods",
        table(
            ["Name", "What it does", "Models", "Fidelity", "Source"],
            [
                [
                    *start(method),
                    ", ".join(method["needs"]) or "any",
                    method["fidelity"],
                    method["citation"],
                ]
                for method in methods
            ],
        ),
        "## Metrics",
        table(
            ["Name", "What it measures", "Protocols", "Scores (ideal)", "Source"],
            [
                [*start(metric), ", ".join(metric["protocols"]), scores(metric), metric["citation"]]
                for metric in metrics
            ],
        ),
        "## What a metric cannot tell you",
        table(
            ["Metric", "Its limit"],
            [[f"`{name}`", Registry().metrics.get(name).limitation] for name in names],
        ),
        "## Data",
        table(
            ["Name", "Content", "Licence", "Source"],
            [[*start(x), x["licence"], x["citation"]] for x in data],
        ),
        "## BibTeX",
        f"```bibtex\n{bibliography([*methods, *metrics, *data])}\n```",
    ]
    return "\n\n".join(parts) + "\n"


def api():
    """List the public names, which `make site` replaces by their docstrings."""
    from bias_bench import plugin

    functions = [name for name in bias_bench.__all__ if name not in plugin.__all__]
    first = "Method PromptMethod TaskMethod Metric TextMetric Options Backbone Engine".split()
    return "\n\n".join(
        [
            f"# Python API\n\n{GENERATED}",
            "`make site` fills this page from the docstrings, which `help()` shows too.",
            "## Running and reading results",
            *(
                f"::: bias_bench.{name}"
                for name in sorted(functions, key=lambda name: name != "run")
            ),
            "## For plugins",
            "Import these names from `bias_bench.plugin`.",
            *(f"::: bias_bench.plugin.{name}" for name in dict.fromkeys(first + plugin.__all__)),
            "`Method` and `Metric` both inherit the following members.",
            "::: bias_bench.core.component.Component\n",
        ]
    )


def readme():
    before, _, after = (ROOT / "README.md").read_text(encoding="utf-8").split(f"{GENERATED}\n")
    return f"{before}{GENERATED}\n{standings.head()}\n{GENERATED}\n{after}"


PAGES = {
    "docs/reference/catalogue.md": catalogue,
    "docs/reference/api.md": api,
    "docs/results/leaderboard.md": lambda: standings.page(GENERATED),
    "docs/results/tradeoff.svg": standings.figure,
    "docs/results/agreement.svg": further_standings.figure,
    "docs/terminal.svg": pictures.terminal,
    "README.md": readme,
}


def migrate_records():
    """Write our own records back in today's shape, so that no user has to migrate them."""
    store = Store(MEASURED)
    for path in MEASURED.glob("cells/*.json"):
        store.migrate_cell(path.stem, {})
    for entry in store.entry_files().values():
        store.put_entry(entry)


if __name__ == "__main__":
    migrate_records()
    write_known_tests(first_table.outcomes(), MEASURED / PATH.name)
    known_tests.cache_clear()
    for name, write in PAGES.items():
        (ROOT / name).write_text(write(), encoding="utf-8")
    pictures.report(ROOT / "docs/report.png")
