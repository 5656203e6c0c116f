"""The commands that start and check a plugin's method or metric."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from bias_bench.cli.flags import (
    Data,
    Plugins,
    Set,
    api_arguments,
    method_names,
)

if TYPE_CHECKING:
    from bias_bench.commands.check_method import Finding

Folder = Annotated[Path | None, Option(help="A new or empty folder. [default: NAME]")]
Suite = Annotated[
    str | None, Option(help="The suite whose bias type and data to use. [default: gender]")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def new_method(
    name: Annotated[str, Argument(help="The method's name, such as my-idea.")],
    folder: Folder = None,
    kind: Annotated[
        str, Option(help="What the example does: weights, prompt, steering or lora.")
    ] = "weights",
) -> None:
    """Write an installable package with a small working method, its entry point and a test."""
    from bias_bench import api

    _print_next_steps(api.new_method(name, folder, kind=kind), name, "method", kind)


def new_metric(
    name: Annotated[str, Argument(help="The metric's name, such as my-score.")],
    folder: Folder = None,
) -> None:
    """Write an installable package with a small working metric, its entry point and a test."""
    from bias_bench import api

    _print_next_steps(api.new_metric(name, folder), name, "metric", "metric")


def check_method(
    name: Annotated[str, Argument(help="A method's name.", autocompletion=method_names)],
    plugins: Plugins = None,
    suite: Suite = None,
    options: Set = None,
    data: Data = None,
    as_json: AsJson = False,
) -> None:
    """Check on a tiny model that a method has an effect, is reproducible and survives saving."""
    from bias_bench import api

    _print_findings(name, api.check_method(**api_arguments(locals())), as_json)


def check_metric(
    name: Annotated[str, Argument(help="A metric, as NAME or NAME:PROTOCOL.")],
    plugins: Plugins = None,
    suite: Suite = None,
    options: Set = None,
    data: Data = None,
    as_json: AsJson = False,
) -> None:
    """Check on tiny models that a metric is reproducible, can be stored and can be tested."""
    from bias_bench import api

    _print_findings(name, api.check_metric(**api_arguments(locals())), as_json)


def _print_next_steps(path: Path, name: str, kind: str, example: str) -> None:
    from bias_bench.commands.new_method import KINDS
    from bias_bench.core.progress import notice

    print(path)
    notice(
        f"Write your idea in {next(path.glob(f'*/{kind}.py'))}. It works as it stands:\n"
        f"  pip install -e {shlex.quote(str(path.absolute()))}\n"
        f"  bias-bench check-{kind} {name}\n"
        f"  bias-bench run {KINDS[example][1].format(name)}"
    )


def _print_findings(name: str, findings: "list[Finding]", as_json: bool) -> None:
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        for promise, problem in findings:
            print(f"FAIL  {name}: {problem}" if problem else f"ok    {name} {promise}")
    if any(finding.problem for finding in findings):
        raise typer.Exit(1)
