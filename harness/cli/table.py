"""`bias-bench table` prints the stored results."""

from typing import Annotated

from typer import Option

import bias_bench
from bias_bench.cli.flags import (
    AllScores,
    AllVersions,
    Baselines,
    Damage,
    Details,
    Format,
    Json,
    Outs,
    Paper,
    Plugins,
    api_arguments,
    checked_format,
    print_results,
)


def table(
    out: Outs = None,
    style: Format = "text",
    all_scores: AllScores = False,
    sort: Annotated[
        str | None,
        Option(metavar="SCORE", help="Rank rows by this score's distance from its ideal."),
    ] = None,
    options: Damage = None,
    json: Json = False,
    paper: Paper = None,
    published: Annotated[
        bool,
        Option("--published", help="With --paper, add the paper's own figures as a second table."),
    ] = False,
    budget: Annotated[
        str | None,
        Option(
            metavar="quick|paper", help="With --paper, the budget to show. [default: as stored]"
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="A,B", help="Show only these models. With --paper, they replace the paper's."
        ),
    ] = None,
    plugins: Plugins = None,
    baselines: Baselines = False,
    suite: Annotated[
        list[str] | None, Option(metavar="A,B", help="Show only these suites.")
    ] = None,
    rows: Annotated[
        list[str] | None, Option(metavar="A,B", help="Show only these rows, in this order.")
    ] = None,
    metrics: Annotated[
        list[str] | None, Option(metavar="NAME[:PROTOCOL],...", help="Show only these metrics.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="METRIC.SCORE,...", help="Show only these scores, in this order."),
    ] = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Print another name for a row, or for a METRIC.SCORE."),
    ] = None,
    digits: Annotated[int | None, Option(metavar="N", help="The decimal places to print.")] = None,
    caption: Annotated[str | None, Option(metavar="TEXT", help="A caption, as plain text.")] = None,
    label: Annotated[str | None, Option(metavar="KEY", help="The table's label in LaTeX.")] = None,
    all_versions: AllVersions = False,
    details: Details = False,
) -> None:
    """Print the stored results. No model is loaded."""

    style = checked_format("json" if json else style)
    results = bias_bench.table(**api_arguments(locals(), "all_scores", "sort"))
    print_results(results, style, all_scores=all_scores, details=details, sort=sort)
