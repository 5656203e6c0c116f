"""`bias-bench compare`, `plot` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bias_bench
from bias_bench.cli.flags import (
    AllScores,
    AllVersions,
    Baselines,
    Damage,
    Data,
    Format,
    Json,
    Outs,
    Plugins,
    api_arguments,
    checked_format,
    exit_on_failures,
    print_results,
)
from bias_bench.core.errors import InputError

Model = Annotated[str | None, Option(help="Show only this model.")]
FIGURES = "tradeoff, intervals, agreement, ablations, bundles, zscores, gap or tsne"


def compare(
    first: Annotated[
        str | None,
        Argument(help="A row. Alone, it is compared with the untouched model and its control."),
    ] = None,
    second: Annotated[
        str | None, Argument(help="A second row. The change is from the first. Both may be models.")
    ] = None,
    out: Outs = None,
    model: Annotated[
        str | None, Option(metavar="A[,B]", help="Show only this model, or compare these two.")
    ] = None,
    metrics: Annotated[
        list[str] | None, Option(metavar="NAME[:PROTOCOL],...", help="Show only these metrics.")
    ] = None,
    style: Format = "text",
    all_scores: AllScores = False,
    options: Damage = None,
    plugins: Plugins = None,
    json: Json = False,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="worse,damaged,disparity",
            help="Exit with 3 if a row is significantly worse, is damaged, is not within an "
            "audit's limit, or cannot be tested.",
        ),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        Option(metavar="SCORE=X", help="A change in a score that --fail-on worse accepts."),
    ] = None,
    baselines: Baselines = False,
    all_versions: AllVersions = False,
) -> None:
    """Test whether rows differ. By default each is compared with its base model and control."""

    style = checked_format("json" if json else style)
    if fail_on and not "".join(fail_on).strip(", "):
        raise InputError("--fail-on is empty. Give any of worse, damaged and disparity.")
    comparisons = bias_bench.compare(**api_arguments(locals()))
    if comparisons.records or style == "json":
        print_results(comparisons, style)
    exit_on_failures(comparisons.failures)


def plot(
    figures: Annotated[
        list[str] | None,
        Argument(help=f"{FIGURES}. [default: all that the results allow, except tsne]"),
    ] = None,
    paper: Annotated[
        str | None,
        Option(
            metavar="PAPER:N", help="A paper's figure: ckdebias:4, 5, 6, 8, 9; adversarial:2, 3."
        ),
    ] = None,
    out: Outs = None,
    to: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")] = Path("figures"),
    formats: Annotated[
        str, Option("--format", metavar="A,B", help="The file formats.")
    ] = "pdf,svg,png",
    model: Model = None,
    bias: Annotated[
        str | None, Option(metavar="METRIC:SCORE", help="The bias score that tradeoff plots.")
    ] = None,
    capability: Annotated[
        str | None, Option(metavar="METRIC:SCORE", help="The capability score that tradeoff plots.")
    ] = None,
    rows: Annotated[
        list[str] | None,
        Option("--row", metavar="LABEL", help="A row that tsne shows. Repeat it for more."),
    ] = None,
    base: Annotated[
        str | None,
        Option(metavar="ID_OR_FOLDER", help="Where tsne finds the model, if it has moved."),
    ] = None,
    data: Data = None,
    options: Damage = None,
    plugins: Plugins = None,
    baselines: Baselines = False,
    all_versions: AllVersions = False,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Draw the ablations and controls too.")
    ] = False,
) -> None:
    """Draw figures from the stored results. Only tsne loads a model."""

    figures = [*(figures or []), paper or ""]
    print(*bias_bench.plot(**api_arguments(locals(), "paper")), sep="\n")


def report(
    out: Outs = None,
    to: Annotated[Path, Option(metavar="FILE.html", help="The file to write.")] = Path(
        "report.html"
    ),
    text: Annotated[bool, Option(help="Whether the items are shown with their text.")] = True,
    data: Data = None,
    options: Damage = None,
    plugins: Plugins = None,
    baselines: Baselines = False,
    all_versions: AllVersions = False,
) -> None:
    """Write the stored results as one HTML file that works offline."""

    print(bias_bench.report(**api_arguments(locals())))
