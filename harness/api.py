"""The Python API. The command line is a thin layer over it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bias_bench.commands.catalogue import listing
from bias_bench.commands.export import export_row
from bias_bench.commands.inspect import find_rows, fit_tables, item_differences
from bias_bench.commands.results import (
    compare as compare,
    plot as plot,
    report as report,
    table as table,
)
from bias_bench.commands.run import run_config
from bias_bench.core.errors import DataUnavailable, InputError
from bias_bench.core.options import validated
from bias_bench.core.progress import notice
from bias_bench.leaderboard.folders import Folders
from bias_bench.leaderboard.inspection import Inspection
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.records import make_records
from bias_bench.leaderboard.results import Results
from bias_bench.leaderboard.store import Store
from bias_bench.models.load.files import DEFAULT_MODEL, find_checkpoint
from bias_bench.models.training.options import CHECKPOINT_MINUTES
from bias_bench.plan.config import (
    MAX_SEED as MAX_SEED,
    Names,
    Plugins,
    RunConfig,
    names_in,
    plugins_in,
)
from bias_bench.plan.experiment_file import read_experiment
from bias_bench.plan.selection import Settings
from bias_bench.registry import Registry
from bias_bench.suites.sources import Data, source, sources

if TYPE_CHECKING:
    from bias_bench.commands.check_method import Finding
    from bias_bench.models.knowledge.generate import Report


def run(
    method: Names = (),
    suite: Names = "gender",
    *,
    model: Any = DEFAULT_MODEL,
    tokenizer: Any = None,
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
    """Fit each method, measure it and the untouched model, and store the results in `out`.

    The arguments are the flags of `bias-bench run`; `options` is `--set`. `model` is a Hub id, a
    folder, a list of those, or a transformers model with its `tokenizer`, which is left unchanged.
    `plugins` takes files or classes. `variants` adds named rows, each a `method` with its options.
    `checkpoints` adds named rows, each a model that was debiased elsewhere, from `model`.
    `only` keeps a method or variant to some of the models.
    `control` adds, for each method that trains on text, a row trained alike without debiasing.
    A dry run does no work: cells that are not stored yet have a reason in place of a value, and
    `Results.plan` has a guess of each one's time.

    Bad input raises `InputError` before any work. A cell that fails raises nothing: it has a
    `reason`, and `Results.failed` is true.
    """
    return run_config(validated(RunConfig, dict(locals()), "--"))


def run_experiment(path: str | Path, **overrides: Any) -> Results:
    """`run`, with the arguments in a TOML file. `options` and `data` add to the file's."""
    arguments = read_experiment(Path(path).expanduser(), overrides)
    return run(**arguments)


def run_paper(name: str, **overrides: Any) -> Results:
    """`run_experiment` with the file behind a table such as "ckdebias:1". Gives that table."""
    from bias_bench.commands.paper_table import PaperResults
    from bias_bench.leaderboard.paper import load_paper

    paper = load_paper(name)
    given = read_experiment(paper.experiment, overrides)
    if (budget := given.get("budget", "quick")) == "paper":
        for source_name in paper.paper_data.keys() - given["data"].keys():
            wanted = f"--data {source_name}={paper.paper_data[source_name]}"
            notice(f"Warning: without {wanted}, other data stands in for the paper's.")
    results = run(**given)
    if given.get("dry_run"):
        return results
    options = {key: value for key, value in given["options"].items() if key.startswith("damage.")}
    models = [one.row.model for one in results.entries if one.row.model and overrides.get("model")]
    return PaperResults(
        paper,
        Folders(given.get("out", "results"), may_be_empty=True),
        Settings(options).damage_limits(),
        budget,
        list(dict.fromkeys(models)),
        failed=[entry for entry in results.entries if entry.key is None],
    )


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
) -> Inspection:
    """The items of `metric` on which two stored rows differ most; `other` defaults to the base.

    With no metric, what one row's fit says of its training data. No model is loaded.
    """
    if type(top) is not int or top < 1:
        raise InputError(f"Bad value {top!r} for --top: give a whole number, 1 or more.")
    store, registry = Store(out), Registry(plugins_in(plugins))
    records = make_records(Folders(out).entries, Settings({}).damage_limits())
    if metric is None and other is None:
        return fit_tables(find_rows(records, [row], model, seed)[0], store, registry, find, top)
    first, second = find_rows(records, [row, other] if other else [BASE, row], model, seed)
    files = Data(data, registry.data_names())
    return item_differences(first, second, metric, store, registry, files, find, top)


def export(
    row: str,
    folder: str | Path,
    *,
    model: str | None = None,
    seed: int | None = None,
    base: str | Path | None = None,
    plugins: Plugins = (),
    out: str | Path = "results",
) -> Path:
    """Write a stored row's fitted model to a new folder, with a card that holds its scores.

    `base` is the folder or id of the untouched model, if that is no longer where the run found it.
    """
    store, registry, path = Store(out), Registry(plugins_in(plugins)), Path(folder).expanduser()
    records = make_records(Folders(out).entries, Settings({}).damage_limits())
    (own,) = find_rows(records, [row], model, seed)
    export_row(own, records, store, registry, None if base is None else str(base), path)
    return path


def load(folder: str | Path, *, plugins: Plugins = ()) -> tuple[Any, Any]:
    """The model and tokenizer of an export, by folder or Hub id, with its method in force."""
    from bias_bench.models.fits.export import read

    checkpoint = find_checkpoint(str(folder), additions=True)
    return read(checkpoint, Registry(plugins_in(plugins)).additions())


def new_method(name: str, folder: str | Path | None = None) -> Path:
    """Write an installable package with a small working method, by default in a folder `name`."""
    from bias_bench.commands.new_method import write_package

    return write_package(name, Path(folder or name).expanduser(), Registry())


def check_method(
    name: str,
    *,
    suite: str | None = None,
    options: Mapping[str, Any] | None = None,
    data: Mapping[str, str | Path] | None = None,
    plugins: Plugins = (),
) -> "list[Finding]":
    """Try a method's promises on a tiny model. A finding with a `problem` is one that it broke."""
    from bias_bench.commands.check_method import check

    return check(name, Registry(plugins_in(plugins)), suite, Settings(options or {}), data)


def catalogue(kind: str, *, plugins: Plugins = ()) -> list[dict[str, Any]]:
    """The "methods", "metrics", "suites" or "data" that there are."""
    return listing(kind, Registry(plugins_in(plugins)))


def pull_data(names: Names = ()) -> list[Path]:
    """Download and check the named sources, or all but the large ones on the Hub.

    One that is out of reach stops no other.
    """
    pinned = [name for name, found in sources().items() if not found.hub]
    wanted = {name: source(name) for name in names_in(names, "data", required=False) or pinned}
    data, paths, failures = Data(), [], []
    for name, found in wanted.items():
        try:
            paths += data.files(name, [*found.files, *found.shipped])
            parts = [f"{name}/{config}" for config in found.configs] or [name]
            for part in parts if found.hub else ():
                splits = data.from_hub(part).values()
                paths += [Path(file["filename"]) for one in splits for file in one.cache_files]
        except DataUnavailable as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise DataUnavailable("\n".join(failures))
    return paths


def generate_knowledge(out: str | Path, **settings: Any) -> "Report":
    """Write bundles to `out`, or resume. `settings` are the flags of `knowledge generate`."""
    from bias_bench.models.knowledge.generate import Job, generate

    return generate(validated(Job, {"out": out, **settings}, "--"))
