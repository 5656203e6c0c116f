"""The Python API. The command line is a thin layer over it."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from bias_bench.core.errors import DataUnavailable, InputError
from bias_bench.core.options import validated
from bias_bench.core.progress import notice
from bias_bench.leaderboard.results import Results
from bias_bench.leaderboard.store import Store
from bias_bench.listing import listing
from bias_bench.models.checkpoint import DEFAULT_MODEL, Checkpoint, find_checkpoint, snapshot
from bias_bench.plan import make_jobs, read_inputs
from bias_bench.registry import Plugin, Registry
from bias_bench.runner import execute, preview
from bias_bench.selection import Settings, select
from bias_bench.suites.sources import Data, source, sources

if TYPE_CHECKING:
    from bias_bench.models.knowledge.generate import Report

Names = str | Iterable[str]
MAX_SEED = 2**32 - 1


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
    data: Mapping[str, str | Path] | None = None,
    limit: int | None = None,
    device: str | None = None,
    plugins: Plugin | Iterable[Plugin] = (),
    out: str | Path = "results",
    dry_run: bool = False,
) -> Results:
    """Fit each method, measure it and the untouched model, and store the results in `out`.

    The arguments are the flags of `bias-bench run`; `options` is `--set`. `model` is a Hub id, a
    folder, a list of those, or a transformers model with its `tokenizer`, which is left unchanged.
    `plugins` takes files or classes. A dry run does no work: cells that are not stored yet have
    a reason in place of a value.

    Bad input raises `InputError` before any work. A cell that fails raises nothing: it has a
    `reason`, and `Results.failed` is true.
    """
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InputError(f"Bad value {limit!r} for --limit: give a whole number, 1 or more.")
    seed_list = _seeds(seeds)
    settings = Settings(options or {})
    selections = select(
        Registry(_plugins(plugins)),
        _names(suite, "--suite"),
        _names(method, "--method", required=False),
        None if metrics is None else _names(metrics, "--metrics"),
        budget,
        settings,
        limit,
    )
    limits = settings.damage_limits()
    settings.refuse_unused()
    files, store = Data(data), Store(out)
    if not dry_run:
        store.create()
    inputs = read_inputs(selections, files, budget)
    with ExitStack() as stack:
        jobs = make_jobs(_checkpoints(model, tokenizer, stack), inputs, seed_list, budget)
        entries = preview(jobs, store) if dry_run else execute(jobs, store, device)
    results = Results(entries, store, limits)
    for label in dict.fromkeys(r["label"] for r in results.records if "unchanged" in r["marks"]):
        notice(f"Warning: the outputs of {label} equal the base model's. It had no effect here.")
    return results


def table(out: str | Path = "results", *, options: Mapping[str, Any] | None = None) -> Results:
    """All that is stored in `out`. It loads no model. `options` sets the limits of `damage`."""
    settings = Settings(options or {})
    limits = settings.damage_limits()
    settings.refuse_unused()
    store = Store(out)
    if not (entries := store.entries()):
        raise InputError(
            f"{out} holds no results. Make some with `bias-bench run`, or check --out."
        )
    return Results(entries, store, limits)


def catalogue(kind: str, *, plugins: Plugin | Iterable[Plugin] = ()) -> list[dict[str, Any]]:
    """The "methods", "metrics", "suites" or "data" that there are."""
    return listing(kind, Registry(_plugins(plugins)))


def pull_data(names: Names = ()) -> list[Path]:
    """Download and check the named sources, or all. One that is out of reach stops no other."""
    wanted = {name: source(name) for name in _names(names, "data", required=False) or sources()}
    data, paths, failures = Data(), [], []
    for name, found in wanted.items():
        try:
            paths += data.files(name, [*found.files, *found.shipped])
        except DataUnavailable as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise DataUnavailable("\n".join(failures))
    return paths


def generate_knowledge(out: str | Path, **settings: Any) -> "Report":
    """Write bundles to `out`, or resume. `settings` are the flags of `knowledge generate`."""
    from bias_bench.models.knowledge.generate import Job, generate

    return generate(validated(Job, {"out": out, **settings}, "--"))


def _names(given: Any, flag: str, required: bool = True) -> list[str]:
    """A list of names, from one or from comma-separated text."""
    parts = given.split(",") if isinstance(given, str) else given
    parts = list(parts) if isinstance(parts, Iterable) else [parts]
    if not all(isinstance(part, str | Path) for part in parts):
        raise InputError(f"Bad value {given!r} for {flag}: give names.")
    names = list(dict.fromkeys(filter(None, (str(part).strip() for part in parts))))
    if required and not names:
        raise InputError(f"{flag} is empty. Name one at least.")
    return names


def _seeds(given: Any) -> list[int]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    texts = _names([str(seed) for seed in given] if many else str(given), "--seeds")
    if not all(text.isdecimal() and len(text) <= 10 and int(text) <= MAX_SEED for text in texts):
        raise InputError(
            f"Bad value {given!r} for --seeds: give whole numbers from 0 to {MAX_SEED}, like 0,1,2."
        )
    return list(dict.fromkeys(map(int, texts)))


def _plugins(given: Plugin | Iterable[Plugin]) -> Iterable[Plugin]:
    return [given] if isinstance(given, str | Path | type) else given


def _checkpoints(model: Any, tokenizer: Any, stack: ExitStack) -> list[Checkpoint]:
    if not isinstance(model, str | Path | list | tuple):
        return [snapshot(model, tokenizer, Path(stack.enter_context(TemporaryDirectory())))]
    if tokenizer is not None:
        raise InputError("`tokenizer=` goes with a model in memory. A folder or id brings its own.")
    return list(dict.fromkeys(map(find_checkpoint, _names(model, "--model"))))
