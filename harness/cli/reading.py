"""`bias-bench compare`, `plot` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_bench.cli.flags import (
    AllScores,
    Damage,
    Data,
    Format,
    Json,
    Outs,
    Plugins,
    assignments,
    checked_format,
    folders,
)

Model = Annotated[str | None, Option(help="Only this model.")]
FIGURES = "tradeoff, intervals, ablations, bundles, zscores, gap or tsne"


def compare(
    first: Annotated[
        str | None, Argument(help="A row. Alone, it stands against its base and its control.")
    ] = None,
    second: Annotated[str | None, Argument(help="The row to which the change is taken.")] = None,
    out: Outs = None,
    model: Model = None,
    metrics: Annotated[
        list[str] | None, Option(metavar="NAME[:PROTOCOL],...", help="Show only these.")
    ] = None,
    style: Format = "text",
    all_scores: AllScores = False,
    options: Damage = None,
    plugins: Plugins = None,
    json: Json = False,
) -> None:
    """Test whether rows differ: by default each against its base and its control."""
    from bias_bench import api

    style = checked_format("json" if json else style)
    found = api.compare(
        first,
        second,
        out=folders(out),
        model=model,
        metrics=",".join(metrics or []),
        all_scores=all_scores,
        options=assignments("--set", options),
        plugins=plugins or (),
    )
    if style == "text":
        found.show()
    else:
        print(getattr(found, "to_markdown" if style == "md" else f"to_{style}")(), end="")


def plot(
    figures: Annotated[
        list[str] | None, Argument(help=f"{FIGURES}. [default: all that the store allows but tsne]")
    ] = None,
    paper: Annotated[
        str | None,
        Option(metavar="PAPER:N", help="A figure: ckdebias:4, 5, 6, 8, 9; adversarial:2, 3."),
    ] = None,
    out: Outs = None,
    to: Annotated[Path, Option(metavar="DIR", help="Where the files go.")] = Path("figures"),
    formats: Annotated[
        str, Option("--format", metavar="A,B", help="The kinds of file.")
    ] = "pdf,svg,png",
    model: Model = None,
    bias: Annotated[str | None, Option(metavar="METRIC:SCORE", help="tradeoff: across.")] = None,
    capability: Annotated[str | None, Option(metavar="METRIC:SCORE", help="tradeoff: up.")] = None,
    rows: Annotated[
        list[str] | None, Option("--row", metavar="LABEL", help="tsne: a row. Repeat it for more.")
    ] = None,
    base: Annotated[
        str | None,
        Option(metavar="ID_OR_FOLDER", help="tsne: where the model is, if it has moved."),
    ] = None,
    data: Data = None,
    options: Damage = None,
    plugins: Plugins = None,
) -> None:
    """Draw figures from the stored results. Only tsne loads a model."""
    from bias_bench import api

    paths = api.plot(
        ",".join([*(figures or []), paper or ""]),
        out=folders(out),
        to=to,
        formats=formats,
        model=model,
        bias=bias,
        capability=capability,
        rows=rows or (),
        base=base,
        data=assignments("--data", data),
        options=assignments("--set", options),
        plugins=plugins or (),
    )
    print(*paths, sep="\n")


def report(
    out: Outs = None,
    to: Annotated[Path, Option(metavar="FILE.html", help="The file to write.")] = Path(
        "report.html"
    ),
    text: Annotated[bool, Option(help="Whether the items are shown with their text.")] = True,
    data: Data = None,
    options: Damage = None,
    plugins: Plugins = None,
) -> None:
    """Write the stored results as one HTML file that works offline."""
    from bias_bench import api

    path = api.report(
        to,
        out=folders(out),
        text=text,
        data=assignments("--data", data),
        options=assignments("--set", options),
        plugins=plugins or (),
    )
    print(path)
