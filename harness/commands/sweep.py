"""`sweep`: try a method's settings on development splits, and pick the best undamaged one."""

import json
import math
import os
import shlex
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bias_bench.commands.housekeeping import ResultsFolder
from bias_bench.commands.models import find_models
from bias_bench.commands.run import run_config
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.options import validated
from bias_bench.core.progress import notice
from bias_bench.core.score import distance
from bias_bench.executors.options import SLURM
from bias_bench.leaderboard.analysis.records import Record, grouped, make_records, mark_names
from bias_bench.leaderboard.render.results import Results
from bias_bench.leaderboard.store.entries import BASE, TRIAL, Entry
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.capability.perplexity import Perplexity
from bias_bench.metrics.shared.metric import Metric
from bias_bench.plan.config import RunConfig
from bias_bench.plan.development import DEV, on_development_splits
from bias_bench.plan.planner import request_of, suite_options
from bias_bench.plan.search import Search, Setting, read_search
from bias_bench.plan.selection import DAMAGE, Settings
from bias_bench.plugins.registry import Registry

#: The arguments of `run` that a sweep takes too.
ARGUMENTS = """suite model seeds budget metrics options data limit device plugins out jobs executor
processes mixed_precision checkpoint_minutes""".split()
#: The number of Optuna's settings that run at once on Slurm, unless `--jobs` gives another.
SLURM_TRIALS = 4
#: What the printed command has in place of the options that may hold a key.
SECRETS = {"endpoint.url": "URL", "endpoint.headers": "HEADERS"}


@dataclass(frozen=True)
class Sweep:
    """The outcome of a sweep.

    Attributes:
        results: The scores of the untouched model and of every trial, on the development splits.
        objective: The score by which the best trial was chosen, as METRIC.SCORE.
        label: The label of the best trial, or None if every trial was damaged or failed.
        best: That trial's values, which `run` takes as `options`.
        command: The command that measures it on the test splits.
    """

    results: Results
    objective: str
    label: str | None
    best: dict[str, Any] | None
    command: str | None

    def to_json(self) -> str:
        """Return the outcome as JSON, with the trials under `records`."""
        outcome = {name: value for name, value in vars(self).items() if name != "results"}
        return json.dumps(outcome | {"records": self.results.records}, indent=2) + "\n"


def sweep(
    method: str,
    grid: Mapping[str, Any] | None = None,
    *,
    ranges: Mapping[str, Any] | None = None,
    trials: int | None = None,
    objective: str | None = None,
    **arguments: Any,
) -> Sweep:
    """Try settings of a method on development splits only, and pick the best undamaged one.

    Finished trials are stored, so the same call resumes. Only the best one's weights are kept.

    Args:
        method: The method's name.
        grid: The values to try for each option, such as `{"mine.alpha": [0.1, 0.5]}`.
        ranges: Each option's range, such as `{"mine.lr": (1e-5, 1e-3, "log")}`.
        trials: The number of settings that Optuna draws. Without it, the whole grid is tried.
        objective: The score to bring nearest its ideal, as METRIC.SCORE. The default is the first
            score of bias.
        **arguments: Arguments of `run`, for one suite and one model.
    """
    for name in arguments.keys() - ARGUMENTS:
        raise unknown("argument of sweep", name, ARGUMENTS)
    config = validated(RunConfig, arguments | {"method": method}, "--")
    config = config.model_copy(update={"plugins": list(config.plugins)})
    search = _checked_search(config, grid or {}, ranges or {}, trials)
    (method,) = config.method
    on_dev, objective = _development_run(config, search, objective)
    limits = Settings(config.options).damage_limits()
    tried: dict[str, Setting] = {}
    entries: dict[tuple[str, int | None, str], Entry] = {}
    best = None
    suggestions = search.suggestions(_batch_size(config, search))
    with suppress(StopIteration):
        batch = next(suggestions)
        while True:
            settings = {_label(method, setting): setting for setting in batch}
            tried |= settings
            results = run_config(_with_trials(on_dev, method, settings), as_trials=True)
            entries |= {_place(entry): entry for entry in results.entries}
            distances = _distances(make_records(list(entries.values()), limits), objective)
            best = min(
                filter(distances.__contains__, tried), key=distances.__getitem__, default=None
            )
            kept = [entry for entry in entries.values() if entry.row.label in (best, BASE)]
            ResultsFolder(config.out).drop_trial_weights(list(entries.values()), kept)
            notice(f"Tried {len(tried)} of {search.size} settings.")
            labels = (_label(method, setting) for setting in batch)
            batch = suggestions.send([distances.get(label, math.inf) for label in labels])
    shown = [_as_shown(entry) for entry in entries.values()]
    results = Results(shown, Store(config.out), limits)
    if best is None:
        return Sweep(results, objective, None, None, None)
    options = {f"{method}.{name}": value for name, value in tried[best].items()}
    return Sweep(results, objective, best, options, shlex.join(_test_command(config, options)))


def _batch_size(config: RunConfig, search: Search) -> int:
    """Return how many settings are tried at once. Optuna learns only between batches."""
    if config.jobs or config.executor != SLURM:
        return config.jobs or 1
    return SLURM_TRIALS if search.trials else search.size


def _checked_search(
    config: RunConfig, grid: Mapping[str, Any], ranges: Mapping[str, Any], trials: int | None
) -> Search:
    for name in ("method", "suite", "model"):
        if not isinstance(names := getattr(config, name), list) or len(names) != 1:
            raise InputError(f"A sweep takes one {name}. Name it with --{name}.")
    for key in config.options.keys() & {*grid, *ranges}:
        raise InputError(f"{key} is both set and swept. Leave it out of --set.")
    request = request_of(config)
    if suite_options(request.settings).baselines:
        raise InputError("Our baselines were measured on test splits. Add them to the test run.")
    return read_search(request.registry.methods.get(config.method[0]), grid, ranges, trials)


def _development_run(
    config: RunConfig, search: Search, objective: str | None
) -> tuple[RunConfig, str]:
    """Check every setting and the objective before any work. Return the run and that objective."""
    (method,) = config.method
    # Planning knows only the options of methods, metrics and the suite.
    extra = {k: v for k, v in config.options.items() if k.partition(".")[0] in (SLURM, DAMAGE)}
    options = {key: value for key, value in config.options.items() if key not in extra}
    extremes = {_label(method, setting): setting for setting in search.extremes()}
    plain = _with_trials(config.model_copy(update={"options": options}), method, extremes)
    with ExitStack() as stack:
        info = find_models(config, Registry(config.plugins), stack)[0].info
    development = on_development_splits(plain, info)
    has_check = any(spec.damage for metric in development.metrics for spec in metric.scores)
    if not has_check and not info.lack(Perplexity.requires(Perplexity.default_protocol(info))):
        notice("Added perplexity, since no other metric of this sweep can show damage.")
        metrics = [*(development.config.metrics or ()), Perplexity.name]
        development = on_development_splits(
            development.config.model_copy(update={"metrics": metrics}), info
        )
    changes = {"options": development.config.options | extra}
    return development.config.model_copy(update=changes), _objective(objective, development.metrics)


def _objective(given: str | None, metrics: Sequence[Metric]) -> str:
    specs = {f"{m.name}.{spec.name}": spec for m in metrics for spec in m.scores if spec.ranked}
    if given is None:
        if first := next((name for name, spec in specs.items() if spec.role == "bias"), None):
            return first
        raise InputError(
            f"No development split gives a bias score. Choose --objective from: {', '.join(specs)}."
        )
    meant = [name for name, spec in specs.items() if given in (name, spec.name)]
    if len(meant) != 1:
        raise unknown("objective with a development split", given, specs)
    return meant[0]


def _label(method: str, setting: Setting) -> str:
    return f"{method}[{','.join(f'{name}={value}' for name, value in setting.items())}]"


def _with_trials(config: RunConfig, method: str, settings: Mapping[str, Setting]) -> RunConfig:
    variants = {label: {"method": method, "options": settings[label]} for label in settings}
    return config.model_copy(update={"method": [], "variants": variants})


def _place(entry: Entry) -> tuple[str, int | None, str]:
    return entry.row.label, entry.row.seed, f"{entry.metric} {entry.cell.signature}"


def _as_shown(entry: Entry) -> Entry:
    return entry.model_copy(update={"suite": entry.suite.removeprefix(TRIAL)})


def _distances(records: Sequence[Record], objective: str) -> dict[str, float]:
    """Return the objective's distance from its ideal, for each trial that is sound and whole."""
    distances = {}
    for label, row in grouped(records, lambda record: record.label).items():
        cell = [r for r in row if f"{r.entry.metric}.{r.spec.name}" == objective]
        is_whole = cell and all(r.score.value is not None and r.ranked for r in cell)
        # A cell that failed might have shown damage.
        is_sound = "damaged" not in mark_names(row) and all(record.entry.key for record in row)
        if is_sound and is_whole:
            # Seeds are averaged first. Opposite biases in two categories must not cancel.
            parts = grouped(cell, lambda record: record.signature).values()
            means = (statistics.fmean(r.score.value or 0 for r in part) for part in parts)
            distances[label] = statistics.fmean(distance(m, cell[0].spec.ideal) for m in means)
    return distances


def _test_command(config: RunConfig, best: Mapping[str, Any]) -> Iterator[str]:
    """Yield the words of the command that measures the best setting on whole test splits."""
    yield from ("bias-bench", "run")
    for plugin in config.plugins:
        yield from ("--plugin", os.fspath(plugin)) if isinstance(plugin, str | Path) else ()
    metrics = config.metrics and [name.removesuffix(f":{DEV}") for name in config.metrics]
    on_test, defaults = config.model_copy(update={"metrics": metrics}), RunConfig()
    for name in ("method", *ARGUMENTS):
        value = getattr(on_test, name)
        if name not in ("options", "data", "plugins", "limit") and str(value) != str(
            getattr(defaults, name)
        ):
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            yield from (f"--{name.replace('_', '-')}", text)
    for flag, values in (("--data", config.data), ("--set", {**config.options, **best})):
        for name, value in values.items():
            yield from (flag, f"{name}={SECRETS.get(name, value)}")
