"""`bias-bench sweep` chooses a method's settings on development splits."""

import sys
from typing import Annotated

import typer
from typer import Option

import bias_bench
from bias_bench.cli import run_flags
from bias_bench.cli.flags import (
    AllScores,
    Data,
    Details,
    Format,
    Json,
    Plugins,
    Set,
    api_arguments,
    checked_format,
    method_names,
    print_results,
)
from bias_bench.models.files.checkpoint import DEFAULT_MODEL


def sweep(
    method: Annotated[
        str, Option(metavar="NAME", help="The debiasing method.", autocompletion=method_names)
    ],
    grid: Annotated[
        list[str] | None, Option(metavar="METHOD.OPTION=A,B", help="The values to try.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="METHOD.OPTION=LOW:HIGH[:log]", help="A range for --trials."),
    ] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="Let Optuna choose N settings. [default: the grid]")
    ] = None,
    objective: Annotated[
        str | None,
        Option(
            metavar="METRIC.SCORE",
            help="The score to bring nearest its ideal. [default: the first score of bias]",
        ),
    ] = None,
    suite: Annotated[
        str | None, Option(metavar="NAME", help="The set of metrics. [default: gender]")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="ID_OR_FOLDER", help=f"The model. [default: {DEFAULT_MODEL}]")
    ] = None,
    seeds: run_flags.Seeds = None,
    budget: run_flags.Budget = None,
    metrics: run_flags.Metrics = None,
    options: Set = None,
    data: Data = None,
    bias_type: run_flags.BiasType = None,
    limit: run_flags.Limit = None,
    device: run_flags.Device = None,
    jobs: run_flags.Jobs = None,
    executor: run_flags.Executor = None,
    processes: run_flags.Processes = None,
    mixed_precision: run_flags.MixedPrecision = None,
    checkpoint_minutes: run_flags.CheckpointMinutes = None,
    plugins: Plugins = None,
    out: run_flags.RunOut = None,
    style: Format = "text",
    all_scores: AllScores = False,
    json: Json = False,
    details: Details = False,
    dtype: run_flags.Dtype = None,
    system: run_flags.System = None,
    endpoint: run_flags.Endpoint = None,
    model_tag: run_flags.ModelTag = None,
    api_key_variable: run_flags.KeyVariable = None,
    parallel: run_flags.Parallel = None,
    requests_per_minute: run_flags.RequestsPerMinute = None,
    max_requests: run_flags.MaxRequests = None,
) -> None:
    """Try a method's settings on development splits, and print the command for the best one."""

    style = checked_format("json" if json else style)
    outcome = bias_bench.sweep(
        **run_flags.with_suite_options(api_arguments(locals(), "all_scores"))
    )
    if style == "json":
        print(outcome.to_json(), end="")
    else:
        print_results(outcome.results, style, all_scores=all_scores, details=details)
    verdict = (
        f"Of the undamaged settings, {outcome.label} is nearest the ideal of {outcome.objective}.\n"
        f"To measure it on the test splits, run:\n  {outcome.command}"
        if outcome.command
        else f"No setting is undamaged and has a value of {outcome.objective}. Try milder ones."
    )
    print(f"\n{verdict}", file=sys.stdout if style == "text" else sys.stderr)
    if outcome.results.failed or not outcome.command:
        raise typer.Exit(1)
