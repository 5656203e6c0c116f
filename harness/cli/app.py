"""The `bias-bench` command. Each subcommand imports what it needs when it runs."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from bias_bench.cli import (
    audit,
    authoring,
    catalogue,
    export,
    inspection,
    knowledge,
    reading,
    run,
    store,
    sweep,
    table,
)
from bias_bench.core.errors import BiasBenchError, InputError

INTERRUPTED = 130

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run.run)
app.command()(audit.audit)
app.command()(sweep.sweep)
app.command()(table.table)
app.command()(reading.compare)
app.command()(reading.plot)
app.command()(reading.report)
app.command()(inspection.inspect)
app.command()(export.export)
app.command()(catalogue.explain)
app.command("list")(catalogue.show)
app.command()(authoring.new_method)
app.command()(authoring.check_method)
app.command()(authoring.new_metric)
app.command()(authoring.check_metric)
app.add_typer(store.app, name="store")
app.add_typer(catalogue.data, name="data")
app.add_typer(knowledge.app, name="knowledge")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"bias-bench {version('bias-bench')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Debias language models, measure bias and capability, and print comparable tables."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # A last search for garbage among torch's modules would take most of a second.
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="bias-bench")
    except (BiasBenchError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            print("Interrupted. Finished work is kept: the same command resumes.", file=sys.stderr)
        raise
