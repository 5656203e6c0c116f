"""`bias-bench store` lists and deletes what a results folder holds."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bias_bench.cli.flags import Out

app = typer.Typer(help="List or delete what a results folder holds.", no_args_is_help=True)
Yes = Annotated[bool, Option("--yes", "-y", help="Delete without asking.")]


@app.command("list")
def show(
    out: Out = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the stored rows, with their dates and sizes."""
    from bias_bench.commands.housekeeping import ResultsFolder, size_text
    from bias_bench.leaderboard.render.inspection import Inspection

    rows = ResultsFolder(out).rows()
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    tables: dict[str, list[dict[str, str]]] = {}
    for row in rows:
        tables.setdefault(row["model"] or "No model", []).append(
            {
                "row": row["label"],
                "status": row["status"],
                "seeds": ",".join(map(str, row["seeds"])),
                "cells": str(row["cells"]),
                "date (UTC)": row["date"][:16].replace("T", " "),
                "size": size_text(row["bytes"]),
                "weights": "stored" if row["weight_bytes"] else "none",
            }
        )
    total = sum(path.stat().st_size for path in out.expanduser().rglob("*") if path.is_file())
    print(Inspection(f"{out} holds {size_text(total)}.", tables))


@app.command()
def remove(
    row: Annotated[str, Argument(help="A row's label, as `store list` shows it.")],
    model: Annotated[str | None, Option(help="The model, if several have this row.")] = None,
    all_versions: Annotated[
        bool, Option("--all-versions", help="Delete the row's other versions too.")
    ] = False,
    yes: Yes = False,
    out: Out = Path("results"),
) -> None:
    """Delete a row's scores and weights, after asking."""
    from bias_bench.commands.housekeeping import ResultsFolder

    _report(ResultsFolder(out).remove(row, model, all_versions, _asking(yes)))


@app.command()
def prune(
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="The rows whose weights stay.")
    ] = None,
    old: Annotated[
        bool, Option("--old", help="Delete only those of older versions and trials. [default]")
    ] = False,
    everything: Annotated[
        bool, Option("--all", help="Delete the weights of the latest versions too.")
    ] = False,
    yes: Yes = False,
    out: Out = Path("results"),
) -> None:
    """Delete the weights of older versions, after asking. Their scores stay."""
    from bias_bench.commands.housekeeping import ResultsFolder

    _report(ResultsFolder(out).prune(keep or (), old, _asking(yes), everything))


def _asking(yes: bool) -> Callable[[str], bool]:
    def confirm(description: str) -> bool:
        print(description, flush=True)
        try:
            if yes or typer.confirm("Delete?", err=True):
                return True
        except typer.Abort:
            print("\nThere was no answer. Add --yes to delete without asking.", file=sys.stderr)
        print("Nothing was deleted.")
        raise typer.Exit(1)

    return confirm


def _report(deleted: list[Path]) -> None:
    print("Deleted." if deleted else "There is nothing to delete.")
