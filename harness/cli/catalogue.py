"""`bias-bench list`, `bias-bench explain` and `bias-bench data`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bias_bench.cli.flags import Plugins

data = typer.Typer(
    help="Manage the public data that methods and metrics read.", no_args_is_help=True
)


def show(
    kind: Annotated[str, Argument(metavar="methods|metrics|suites|data")],
    plugins: Plugins = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    bibtex: Annotated[bool, Option("--bibtex", help="Print the references.")] = False,
) -> None:
    """List the methods, metrics, suites or data sources, with their options."""
    from bias_bench import api

    entries = api.catalogue(kind, plugins=plugins or ())
    if as_json:
        print(json.dumps(entries, indent=2, default=str))
        return
    if bibtex:
        from bias_bench.commands.catalogue import bibliography

        print(bibliography(entries))
        return
    for entry in entries:
        print(
            textwrap.fill(f"{entry['name']}: {entry['summary']}", 100, subsequent_indent="      ")
        )
        for line in _details(entry, is_component=kind != "suites"):
            print(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="      "))
        print()


def explain(
    score: Annotated[
        str, Argument(metavar="SCORE", help="A score, such as ss or stereoset.ss, or a metric.")
    ],
    plugins: Plugins = None,
) -> None:
    """Say what a score measures, how its protocols differ, and what it cannot tell you."""
    from bias_bench import api

    print(api.explain(score, plugins=plugins or ()))


def _details(entry: dict[str, Any], is_component: bool) -> Iterator[str]:
    for field, value in entry.items():
        if field in ("name", "summary", "options", "bibtex") or not value:
            continue
        if field == "scores":
            value = [f"{name} (ideal {ideal})" for name, ideal in value.items()]
        yield f"{field.replace('_', ' ')}: {value if isinstance(value, str) else ', '.join(value)}"
    for name, option in entry.get("options", {}).items():
        if is_component:
            paper = "" if option["paper"] == option["quick"] else f" (paper: {option['paper']})"
            yield f"--set {entry['name']}.{name}={option['quick']}{paper}  {option['help']}"
        else:
            yield from (f"sets {name}.{key}={value}" for key, value in option.items())


@data.command()
def pull(
    names: Annotated[
        list[str] | None,
        Argument(help="Sources, as `list data` shows them. [default: all from GitHub]"),
    ] = None,
) -> None:
    """Download and check data now, so that later runs need no network."""
    from bias_bench import api

    for path in api.pull_data(",".join(names or [])):
        print(path)
