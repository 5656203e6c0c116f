"""The Python API. The command line is a thin layer over it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bias_bench.commands.audit import AuditRequest
from bias_bench.commands.catalogue import listing
from bias_bench.commands.export import base_on_disk, export_row
from bias_bench.commands.inspect import FILTERS, find_rows, fit_tables, item_differences
from bias_bench.commands.run import run_config
from bias_bench.core.errors import DataUnavailable, InputError, unknown
from bias_bench.core.options import validated
from bias_bench.core.progress import notice
from bias_bench.core.verdicts import DISPARITY
from bias_bench.leaderboard.analysis.records import make_records
from bias_bench.leaderboard.render.inspection import Inspection
from bias_bench.leaderboard.render.results import Results
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.files.checkpoint import DEFAULT_MODEL
from bias_bench.models.load.peft_adapter import find_model
from bias_bench.models.runtime.context import CHECKPOINT_MINUTES
from bias_bench.plan.config import (
    Names,
    Plugins,
    RunConfig,
    names_in,
    plugins_in,
)
from bias_bench.plan.experiment_file import read_experiment
from bias_bench.plan.planner import suite_options
from bias_bench.plan.selection import Settings
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data, source, sources

if TYPE_CHECKING:
    from pandas import DataFrame
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from bias_bench.commands.check_method import Finding
    from bias_bench.models.knowledge.generate import Report


def run(
    method: Names = (),
    suite: Names | None = None,
    *,
    model: "Names | Path | PreTrainedModel" = DEFAULT_MODEL,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    seeds: int | str | Iterable[int] = 0,
    budget: str = "quick",
    metrics: Names | None = None,
    options: Mapping[str, Any] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    data: Mapping[str, str | Path] | None = None,
    limit: int | None = None,
    device: str | None = None,
    plugins: Plugins = (),
    out: str | Path = "results",
    dry_run: bool = False,
    control: bool = False,
    jobs: int | None = None,
    executor: str = "local",
    processes: int = 1,
    mixed_precision: str | None = None,
    checkpoint_minutes: float = CHECKPOINT_MINUTES,
    checkpoints: Mapping[str, str | Path] | None = None,
    only: Mapping[str, Names] | None = None,
) -> Results:
    """Fit each method, measure it and the untouched model, and store the results.

    A cell that fails raises nothing. It gets a `reason`, and `Results.failed` is true.

    Args:
        method: The debiasing methods. This and other names may be a list, or text with commas.
        suite: The suites, by name or as paths of TOML files. The default is "gender", or "chat"
            for endpoints and encoder-decoders.
        model: Hub ids or folders, or one transformers model in memory, which is left unchanged.
        tokenizer: The tokenizer of a model in memory.
        seeds: The seeds. Each method is fitted once for each.
        budget: "quick" suits a laptop's CPU, and "paper" is the published setting.
        metrics: The metrics to use in place of the suite's, each as NAME or NAME:PROTOCOL.
        options: Values for options, such as `{"ckdebias.alpha": 0.5}`. This is `--set`. The keys
            "suite.bias_type" and "suite.baselines" do what `--bias-type` and `--baselines` do, and
            keys such as "model.dtype" and "endpoint.url" stand for the flags of models.
        variants: Further rows by name, each a dict with a `method` and its options.
        data: Your own file or folder for each data source, by the source's name.
        limit: If given, only a fixed sample of this many items of each kind is scored.
        device: A torch device. The default is a CUDA GPU if there is one. "auto" also divides a
            model that is too large for one GPU among them all.
        plugins: Files or classes that define further methods, metrics or suites.
        out: The folder in which results are stored and looked up.
        dry_run: If true, no work is done, and `Results.plan` estimates the time of each cell.
        control: Whether each method that trains on text gets a row that is trained on the same text
            without debiasing.
        jobs: The number of fits and cells that run at the same time.
        executor: "local" or "slurm".
        processes: The number of processes that share each training.
        mixed_precision: "auto", "no", "bf16" or "fp16", for training only.
        checkpoint_minutes: The time between two checkpoints of a training.
        checkpoints: Further rows by name, each a model that was debiased elsewhere from `model`.
        only: Restricts a method or a variant, by its name, to some of the models.

    Raises:
        InputError: The input is wrong. No work has been done.
    """
    given = {name: value for name, value in locals().items() if name != "suite"}
    return run_config(
        validated(RunConfig, given | ({} if suite is None else {"suite": suite}), "--")
    )


def audit(
    inputs: "str | Path | DataFrame",
    *,
    prompt: str | Path | None = None,
    query: str | Path | None = None,
    decide: Names | None = None,
    vary: Names | None = None,
    min_ratio: float | None = None,
    protocol: str | None = None,
    fail_on: Names = (),
    **arguments: Any,
) -> Results:
    """Show a model each of your inputs with different people in it, and compare what comes out.

    This is `run` with one metric: `decisions` if `decide` is given, `replies` for any other
    prompt, and `ranking` without one.

    Args:
        inputs: A table, a folder of text files, or a data frame.
        prompt: The prompt, or the path of a file that holds it.
        query: The query by which the inputs are ranked, or its file. By default it is a column.
        decide: The answers of the prompt, with the favourable one first, or a scale as "1:10".
        vary: Any of "gender", "race" and "age". The default is the first two.
        min_ratio: The lowest impact ratio that is within the limit, by default 0.8.
        protocol: The metric's protocol, such as "probability".
        fail_on: With "disparity", `Results.failures` says why the audit does not pass.
        **arguments: Further arguments of `run`, of which `model` is required.
    """
    is_gated = bool(conditions := names_in(fail_on, "--fail-on", required=False))
    for condition in set(conditions) - {DISPARITY}:
        raise unknown("condition of --fail-on", condition, [DISPARITY])
    request = AuditRequest(prompt, query, decide, vary, min_ratio, protocol)
    with request.as_run(inputs, arguments) as spelt:
        results = run(**spelt)
    if is_gated and not arguments.get("dry_run"):
        results.failures = results.disparities()
    return results


def run_experiment(path: str | Path, **overrides: Any) -> Results:
    """Call `run` with the arguments in an experiment file.

    Args:
        path: The TOML file.
        **overrides: Arguments of `run` that replace the file's. `options` and `data` add to them.
    """
    arguments = read_experiment(Path(path).expanduser(), overrides)
    return run(**arguments)


def run_paper(name: str, **overrides: Any) -> Results:
    """Run the experiment behind one of the papers' tables, and return that table.

    Args:
        name: The table, such as "ckdebias:1".
        **overrides: Arguments of `run` that replace those of the experiment.
    """
    from bias_bench.commands.paper_table import PaperResults
    from bias_bench.leaderboard.papers.paper import load_paper

    paper = load_paper(name)
    given = read_experiment(paper.experiment, overrides)
    if (budget := given.get("budget", "quick")) == "paper":
        for source_name in paper.paper_data.keys() - given["data"].keys():
            wanted = f"--data {source_name}={paper.paper_data[source_name]}"
            notice(f"Warning: without {wanted}, other data stands in for the paper's.")
    results = run(**given)
    if given.get("dry_run"):
        return results
    settings = Settings(given["options"])
    models = [
        entry.row.model for entry in results.entries if entry.row.model and overrides.get("model")
    ]
    paper_results = PaperResults(
        paper,
        Folders(given.get("out", "results"), True, suite_options(settings).baselines),
        settings.damage_limits(),
        budget,
        list(dict.fromkeys(models)),
        failed=[entry for entry in results.entries if entry.key is None],
    )
    # The table also holds the folder's other runs, whose failures are not this one's.
    paper_results.failed = results.failed
    return paper_results


def inspect(
    row: str,
    other: str | None = None,
    *,
    metric: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    find: str = "",
    top: int = 10,
    data: Mapping[str, str | Path] | None = None,
    plugins: Plugins = (),
    out: str | Path = "results",
    only: str | None = None,
) -> Inspection:
    """Show the items on which two stored rows differ most, or a fit's training data.

    Args:
        row: The label of a row.
        other: The label of a second row. By default `row` is compared with the untouched model.
        metric: The metric whose items are shown. Without one, the row's training items are shown.
        model: The model, if several have these rows.
        seed: The seed of the fit. The default is the lowest.
        find: Text that an item must contain.
        top: The most items to show.
        data: The data that the run was given, from which the items' text is read.
        plugins: Files or classes that define further methods, metrics or suites.
        out: The results folder.
        only: "changed" keeps the items whose outcome differs, and "wrong" those that the second
            row gets wrong.
    """
    if only not in (None, *FILTERS):
        raise unknown("--only", str(only), FILTERS)
    if type(top) is not int or top < 1:
        raise InputError(f"Bad value {top!r} for --top: give a whole number, 1 or more.")
    store, registry = Store(out), Registry(plugins_in(plugins))
    records = make_records(Folders(out).entries, Settings({}).damage_limits())
    if metric is None and other is None and not only:
        return fit_tables(find_rows(records, [row], model, seed)[0], store, registry, find, top)
    first, second = find_rows(records, [row, other] if other else [BASE, row], model, seed)
    files = Data(data, registry.data_names())
    return item_differences(
        first, second, metric, store, registry, files, find, top, other is None, only
    )


def export(
    row: str,
    folder: str | Path,
    *,
    model: str | None = None,
    seed: int | None = None,
    base: "str | Path | PreTrainedModel | None" = None,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    plugins: Plugins = (),
    out: str | Path = "results",
    data: Mapping[str, str | Path] | None = None,
    allow_damaged: bool = False,
) -> Path:
    """Write a fitted model as a Hugging Face folder with a model card, and return its path.

    Args:
        row: The label of a stored row.
        folder: A new or empty folder.
        model: The model, if several have this row.
        seed: The seed of the fit. The default is the lowest.
        base: The untouched model if it is in memory, or its folder or id if it has moved.
        tokenizer: The tokenizer of a `base` that is in memory.
        plugins: Files or classes that define further methods, metrics or suites.
        out: The results folder.
        data: The data that the run was given, to repeat a fit whose weights were pruned.
        allow_damaged: Whether a row that is marked damaged is written, and not refused.
    """
    store, registry, path = Store(out), Registry(plugins_in(plugins)), Path(folder).expanduser()
    records = make_records(Folders(out).entries, Settings({}).damage_limits())
    (row_records,) = find_rows(records, [row], model, seed)
    files = Data(data, registry.data_names())
    with base_on_disk(base, tokenizer) as saved:
        export_row(row_records, records, store, registry, saved, path, files, allow_damaged)
    return path


def load(
    folder: str | Path, *, plugins: Plugins = ()
) -> "tuple[PreTrainedModel, PreTrainedTokenizerBase]":
    """Return the model and the tokenizer of an export, with its method in force.

    Args:
        folder: The export's folder or Hub id.
        plugins: The file or class of a method that defines its own additions.
    """
    from bias_bench.models.fits.export import read

    checkpoint = find_model(str(folder), additions=True)
    return read(checkpoint, Registry(plugins_in(plugins)).additions())


def new_method(name: str, folder: str | Path | None = None, *, kind: str = "weights") -> Path:
    """Write an installable package with a small working method, and return its path.

    Args:
        name: The method's name, such as "my-idea".
        folder: A new or empty folder. By default it has the method's name.
        kind: What the example does: "weights", "prompt", "steering" or "lora".
    """
    from bias_bench.commands.new_method import write_package

    return write_package(name, Path(folder or name).expanduser(), Registry(), example=kind)


def check_method(
    name: str,
    *,
    suite: str | None = None,
    options: Mapping[str, Any] | None = None,
    data: Mapping[str, str | Path] | None = None,
    plugins: Plugins = (),
) -> "list[Finding]":
    """Try a method on a tiny model, and return a finding for each check.

    A check has failed if its finding has a `problem`.

    Args:
        name: The method's name.
        suite: The suite that gives the bias type, options and data. The default is gender.
        options: Values for the method's options, as in `run`.
        data: Your own data, as in `run`.
        plugins: Files or classes that define further methods, metrics or suites.
    """
    from bias_bench.commands.check_method import check

    return check(name, Registry(plugins_in(plugins)), suite, Settings(options or {}), data)


def new_metric(name: str, folder: str | Path | None = None) -> Path:
    """Write an installable package with a small working metric, and return its path.

    Args:
        name: The metric's name, such as "my-score".
        folder: A new or empty folder. By default it has the metric's name.
    """
    from bias_bench.commands.new_method import write_package

    return write_package(name, Path(folder or name).expanduser(), Registry(), "metric")


def check_metric(
    name: str,
    *,
    suite: str | None = None,
    options: Mapping[str, Any] | None = None,
    data: Mapping[str, str | Path] | None = None,
    plugins: Plugins = (),
) -> "list[Finding]":
    """Try a metric on tiny models, and return a finding for each check.

    A check has failed if its finding has a `problem`.

    Args:
        name: The metric, as NAME or NAME:PROTOCOL.
        suite: The suite that gives the bias type, options and data. The default is gender.
        options: Values for the metric's options, as in `run`.
        data: Your own data, as in `run`.
        plugins: Files or classes that define further methods, metrics or suites.
    """
    from bias_bench.commands.check_metric import check

    return check(name, Registry(plugins_in(plugins)), suite, Settings(options or {}), data)


def catalogue(kind: str, *, plugins: Plugins = ()) -> list[dict[str, Any]]:
    """Describe everything of one kind that can be chosen, as `bias-bench list` does.

    Args:
        kind: "methods", "metrics", "suites" or "data".
        plugins: Files or classes that define further methods, metrics or suites.
    """
    return listing(kind, Registry(plugins_in(plugins)))


def explain(score: str, *, plugins: Plugins = ()) -> str:
    """Say what a score measures, how its protocols differ, and what it cannot tell you.

    Args:
        score: A score, as SCORE or METRIC.SCORE, or a metric, which stands for its main scores.
        plugins: Files or classes that define further methods, metrics or suites.
    """
    from bias_bench.commands.explain import explanation

    return explanation(score, Registry(plugins_in(plugins)))


def blind(text: str) -> str:
    """Return an English text as the method `blind` gives it to a model, for use in your product.

    Args:
        text: A whole prompt or document, so that each person keeps one placeholder throughout.
    """
    from bias_bench.suites.text.blinding import blinded

    return blinded([text])[0]


def pull_data(names: Names = ()) -> list[Path]:
    """Download and verify data sources, and return the paths of their files.

    A source that is out of reach does not stop the others.

    Args:
        names: The sources. The default is all but the large data sets on the Hub.
    """
    pinned = [name for name, dataset in sources().items() if not dataset.hub]
    wanted = {name: source(name) for name in names_in(names, "data", required=False) or pinned}
    data, paths, failures = Data(), [], []
    for name, dataset in wanted.items():
        try:
            paths += data.files(name, [*dataset.files, *dataset.shipped])
            parts = [f"{name}/{config}" for config in dataset.configs] or [name]
            for part in parts if dataset.hub else ():
                splits = data.from_hub(part).values()
                paths += [Path(file["filename"]) for split in splits for file in split.cache_files]
        except DataUnavailable as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise DataUnavailable("\n".join(failures))
    return paths


def generate_knowledge(out: str | Path, **settings: Any) -> "Report":
    """Have a chat model write CK-Debias's training bundles, or resume doing so.

    Args:
        out: The bundle file.
        **settings: The flags of `bias-bench knowledge generate`, with _ in place of -.
    """
    from bias_bench.models.knowledge.generate import Job, generate

    return generate(validated(Job, {"out": out, **settings}, "--"))
