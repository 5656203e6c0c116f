"""`bias-bench export` writes a fitted model as a Hugging Face folder."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_bench.cli.flags import Data, Out, Plugins, api_arguments


def export(
    row: Annotated[str, Argument(help="A row's label, as `table` shows it.")],
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    model: Annotated[str | None, Option(help="The model, if several have this row.")] = None,
    seed: Annotated[int | None, Option(help="The seed of the fit. [default: the lowest]")] = None,
    base: Annotated[
        str | None,
        Option(metavar="ID_OR_FOLDER", help="Where the untouched model is, if it has moved."),
    ] = None,
    plugins: Plugins = None,
    out: Out = Path("results"),
    data: Data = None,
    allow_damaged: Annotated[
        bool, Option("--allow-damaged", help="Write a row even if it is marked damaged.")
    ] = False,
) -> None:
    """Write a fitted method as a Hugging Face folder, with a model card that holds its scores."""
    from bias_bench import api

    print(api.export(**api_arguments(locals())))
