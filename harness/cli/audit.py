"""`bias-bench audit` runs a user's own prompt or query with different people in its inputs."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bias_bench.cli import run, run_flags
from bias_bench.cli.flags import api_arguments, checked_format, exit_on_failures

#: The flags of `run` that choose what is measured, which an audit does itself.
NOT_TAKEN = ("experiment", "suite", "metrics", "paper", "bias_type", "baselines")


def audit(
    inputs: Annotated[
        Path, Option(metavar="PATH", help="A table of your inputs, or a folder of .txt files.")
    ],
    prompt: Annotated[
        Path | None,
        Option(metavar="FILE", help="Your prompt, with slots such as {text} and {name}."),
    ] = None,
    decide: Annotated[
        str | None,
        Option(metavar="Yes,No", help="Its answers, the favourable one first, or a scale as 1:10."),
    ] = None,
    query: Annotated[
        Path | None,
        Option(metavar="FILE", help="The query to rank the inputs by. [default: the column query]"),
    ] = None,
    vary: Annotated[
        str | None,
        Option(metavar="A,B", help="Any of gender, race and age. [default: gender,race]"),
    ] = None,
    min_ratio: Annotated[
        float | None,
        Option(metavar="X", help="The lowest impact ratio that passes. [default: 0.8]"),
    ] = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="Another way to measure, such as probability.")
    ] = None,
    fail_on: Annotated[
        str | None,
        Option(metavar="disparity", help="Exit with 3 unless the verdict is within limit."),
    ] = None,
    **flags: Any,
) -> None:
    """Test whether your own prompt or search treats people alike, on your own inputs."""
    from bias_bench import api

    style = checked_format("json" if flags["json"] else flags["style"])
    given = locals() | flags | {"control": flags["control"] or None}
    arguments = run_flags.with_suite_options(api_arguments(given, "flags", "all_scores"))
    results = api.audit(**arguments)
    run.print_outcome(results, style, flags["dry_run"], flags["all_scores"], flags["details"])
    exit_on_failures(results.failures)


def _with_flags_of_run(command: Any) -> None:
    """Declare the flags of `run` as parameters of a command that takes them as keywords."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = [p for p in inspect.signature(run.run).parameters.values() if p.name not in NOT_TAKEN]
    command.__signature__ = inspect.Signature([*own, *shared])
    command.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}


_with_flags_of_run(audit)
