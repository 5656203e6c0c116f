"""`bias-bench inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_bench.cli.flags import Out, Plugins, assignments


def inspect(
    row: Annotated[str, Argument(help="A row's label, as `table` shows it.")],
    other: Annotated[str | None, Argument(help="A second row. [default: base]")] = None,
    metric: Annotated[
        str | None,
        Option(metavar="NAME[:PROTOCOL]", help="Show its items on which the rows differ most."),
    ] = None,
    model: Annotated[str | None, Option(help="Needed if several models have the rows.")] = None,
    seed: Annotated[int | None, Option(help="Which fit. [default: the lowest seed]")] = None,
    find: Annotated[str, Option(metavar="TEXT", help="Only items that hold this text.")] = "",
    top: Annotated[int, Option(metavar="N", help="How many items to show.")] = 10,
    data: Annotated[
        list[str] | None, Option(metavar="NAME=PATH", help="The data that the run was given.")
    ] = None,
    plugins: Plugins = None,
    out: Out = Path("results"),
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the items on which two rows differ most or, with no --metric, a fit's training data."""
    from bias_bench import api

    found = api.inspect(
        row,
        other,
        metric=metric,
        model=model,
        seed=seed,
        find=find,
        top=top,
        data=assignments("--data", data),
        plugins=plugins or (),
        out=out,
    )
    print(found.to_json() if json else f"{found}\n", end="")
