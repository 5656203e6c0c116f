"""`bias-bench run` fits methods, measures them and prints a table."""

import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bias_bench.cli import run_flags
from bias_bench.cli.flags import (
    AllScores,
    Baselines,
    Data,
    Details,
    Format,
    Json,
    Paper,
    Plugins,
    Set,
    api_arguments,
    checked_format,
    method_names,
    print_results,
)
from bias_bench.core.errors import InputError
from bias_bench.models.files.checkpoint import DEFAULT_MODEL


def run(
    experiment: Annotated[
        Path | None,
        Argument(metavar="[EXPERIMENT.toml]", help="A file of these settings. Flags override it."),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="The debiasing methods. The untouched model is always measured too.",
            autocompletion=method_names,
        ),
    ] = None,
    suite: Annotated[
        list[str] | None,
        Option(
            metavar="A,B", help="The sets of metrics, by name or path. [default: gender, or chat]"
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help=f"Hub ids (ID@REVISION), folders or PEFT adapters. [default: {DEFAULT_MODEL}]",
        ),
    ] = None,
    seeds: run_flags.Seeds = None,
    budget: run_flags.Budget = None,
    metrics: run_flags.Metrics = None,
    options: Set = None,
    data: Data = None,
    checkpoints: Annotated[
        list[str] | None,
        Option(
            "--checkpoint",
            metavar="NAME=MODEL",
            help="Add a row for a model that was debiased elsewhere.",
        ),
    ] = None,
    control: Annotated[
        bool,
        Option(
            "--control",
            help="Add a row for each method that trains on the same text without debiasing.",
        ),
    ] = False,
    limit: run_flags.Limit = None,
    device: run_flags.Device = None,
    jobs: run_flags.Jobs = None,
    executor: run_flags.Executor = None,
    processes: run_flags.Processes = None,
    mixed_precision: run_flags.MixedPrecision = None,
    checkpoint_minutes: run_flags.CheckpointMinutes = None,
    plugins: Plugins = None,
    out: run_flags.RunOut = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Only list the measurements, with an estimate of their time."),
    ] = False,
    style: Format = "text",
    all_scores: AllScores = False,
    json: Json = False,
    paper: Paper = None,
    bias_type: run_flags.BiasType = None,
    baselines: Baselines = False,
    details: Details = False,
    dtype: run_flags.Dtype = None,
    chat: run_flags.Chat = None,
    system: run_flags.System = None,
    thinking: run_flags.Thinking = None,
    endpoint: run_flags.Endpoint = None,
    tokenizer: run_flags.Tokenizer = None,
    model_tag: run_flags.ModelTag = None,
    api_key_variable: run_flags.KeyVariable = None,
    parallel: run_flags.Parallel = None,
    requests_per_minute: run_flags.RequestsPerMinute = None,
    max_requests: run_flags.MaxRequests = None,
) -> None:
    """Fit methods, measure them and the untouched model, store the results and print a table."""
    from bias_bench import api

    style = checked_format("json" if json else style)
    flags = api_arguments(
        locals() | {"control": control or None}, "experiment", "paper", "all_scores"
    )
    flags = run_flags.with_suite_options(flags)
    if paper is not None:
        if experiment or all_scores:
            raise InputError(
                "--paper has its own file and layout. Leave out the other, or --all-scores."
            )
        results = api.run_paper(paper, **flags)
    elif experiment is None:
        results = api.run(**flags)
    else:
        results = api.run_experiment(experiment, **flags)
    print_outcome(results, style, dry_run, all_scores, details)


def print_outcome(results: Any, style: str, dry_run: bool, all_scores: bool, details: bool) -> None:
    """Print a run's table or its plan, and exit with status 1 if a cell failed."""
    if dry_run and style != "json":
        _print_plan(results.plan)
    else:
        print_results(results, style, all_scores=all_scores, details=details)
    if dry_run:
        from bias_bench.core.progress import notice

        notice(_total(results.plan))
    if results.failed and not dry_run:
        raise typer.Exit(1)


def _print_plan(plan: list[dict[str, Any]]) -> None:
    for cell in plan:
        seed = "" if cell["seed"] is None else f", seed {cell['seed']}"
        time = f", about {_duration(cell['seconds'])}" if cell["seconds"] else ""
        requests = f", {_requests([cell])}" if cell.get("requests") else ""
        row = f"{cell['model'] or '(no model)'}  {cell['label']}{seed}"
        print(f"{row}  {cell['suite']}  {cell['cell']}  {cell['status']}{time}{requests}")
    for cell in (cell for cell in plan if "prompt" in cell):
        print(f"\nThe first prompt of {cell['cell']} to {cell['model']}:")
        print(textwrap.indent(cell["prompt"], "  | ", lambda line: True))
    for cell in [cell for cell in plan if "versions" in cell][:1]:
        print("\nThe lines of the first input that differ, as each group gets them:")
        for group, lines in cell["versions"].items():
            print(f"  {group}\n{textwrap.indent(lines, '  | ', lambda line: True)}")


def _total(plan: list[dict[str, Any]]) -> str:
    cached = sum(cell["status"] == "cached" for cell in plan)
    seconds = sum(cell["seconds"] or 0 for cell in plan)
    rest = (
        f" The rest will take about {_duration(seconds)}, as a rough estimate." if seconds else ""
    )
    if any("requests" in cell for cell in plan):
        rest = f" The rest needs {_requests(plan)}, and a few more that check the server."
    if any(cell["seconds"] is None for cell in plan):
        rest += " A model whose source gives no estimate is not counted."
    return f"{cached} of {len(plan)} cells are cached.{rest}"


def _requests(cells: list[dict[str, Any]]) -> str:
    requests, tokens = (sum(cell.get(name, 0) for cell in cells) for name in ("requests", "tokens"))
    return f"{requests:,} requests with about {tokens:,} tokens"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
