"""`bias-bench inspect` shows the items behind a row."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_bench.cli.flags import Out, Plugins, api_arguments


def inspect(
    row: Annotated[str, Argument(help="A row's label, as `table` shows it.")],
    other: Annotated[str | None, Argument(help="A second row. [default: base]")] = None,
    metric: Annotated[
        str | None,
        Option(metavar="NAME[:PROTOCOL]", help="The metric whose items to show."),
    ] = None,
    model: Annotated[str | None, Option(help="The model, if several have these rows.")] = None,
    seed: Annotated[int | None, Option(help="The seed of the fit. [default: the lowest]")] = None,
    find: Annotated[
        str, Option(metavar="TEXT", help="Show only items that contain this text.")
    ] = "",
    only: Annotated[
        str | None,
        Option(metavar="changed|wrong", help="Show only items that changed, or that are wrong."),
    ] = None,
    top: Annotated[int, Option(metavar="N", help="How many items to show.")] = 10,
    data: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATH", help="Your own data, as the run was given it."),
    ] = None,
    plugins: Plugins = None,
    out: Out = Path("results"),
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the items on which two rows differ most or, with no --metric, a fit's training data."""
    from bias_bench import api

    inspection = api.inspect(**api_arguments(locals()))
    print(inspection.to_json() if json else f"{inspection}\n", end="")
