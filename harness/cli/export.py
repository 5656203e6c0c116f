"""`bias-bench export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_bench.cli.flags import Out, Plugins


def export(
    row: Annotated[str, Argument(help="A row's label, as `table` shows it.")],
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    model: Annotated[str | None, Option(help="Needed if several models have the row.")] = None,
    seed: Annotated[int | None, Option(help="Which fit. [default: the lowest seed]")] = None,
    base: Annotated[
        str | None, Option(metavar="ID_OR_FOLDER", help="Where the model is now, if it has moved.")
    ] = None,
    plugins: Plugins = None,
    out: Out = Path("results"),
) -> None:
    """Write a fitted method as a Hugging Face folder, with a model card that holds its scores."""
    from bias_bench import api

    print(
        api.export(row, folder, model=model, seed=seed, base=base, plugins=plugins or (), out=out)
    )
