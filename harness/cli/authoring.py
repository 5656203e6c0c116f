"""`bias-bench new-method` and `bias-bench check-method`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bias_bench.cli.flags import (
    Data,
    Plugins,
    Set,
    api_arguments,
    method_names,
)


def new_method(
    name: Annotated[str, Argument(help="The method's name, such as my-idea.")],
    folder: Annotated[Path | None, Option(help="A new or empty folder. [default: NAME]")] = None,
) -> None:
    """Write an installable package with a small working method, its entry point and a test."""
    from bias_bench import api
    from bias_bench.core.progress import notice

    print(path := api.new_method(name, folder))
    notice(
        f"Write your idea in {next(path.glob('*/method.py'))}. It works as it stands:\n"
        f"  pip install -e {shlex.quote(str(path.absolute()))}\n"
        f"  bias-bench check-method {name}\n"
        f"  bias-bench run --method {name} --suite starter"
    )


def check_method(
    name: Annotated[str, Argument(help="A method's name.", autocompletion=method_names)],
    plugins: Plugins = None,
    suite: Annotated[
        str | None, Option(help="The suite whose bias type and data to use. [default: gender]")
    ] = None,
    options: Set = None,
    data: Data = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check on a tiny model that a method has an effect, is reproducible and survives saving."""
    from bias_bench import api

    findings = api.check_method(**api_arguments(locals()))
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        for promise, problem in findings:
            print(f"FAIL  {name}: {problem}" if problem else f"ok    {name} {promise}")
    if any(finding.problem for finding in findings):
        raise typer.Exit(1)
