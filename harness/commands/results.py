"""The functions of the API that read stored results."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.commands.present import PresentState
from bias_bench.core.errors import InputError
from bias_bench.core.files import require_writable, write_text
from bias_bench.core.garbage import collector_paused
from bias_bench.core.options import validated
from bias_bench.leaderboard.analysis.across_models import as_rows, prompt_label, prompt_rows
from bias_bench.leaderboard.analysis.comparer import Comparer
from bias_bench.leaderboard.analysis.gate import Gate
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.names import (
    model_name,
    models_matching,
    row_label,
    rows_matching,
)
from bias_bench.leaderboard.analysis.records import Record, entries_of, make_records
from bias_bench.leaderboard.render.comparisons import Comparisons, compare_rows
from bias_bench.leaderboard.render.results import Results
from bias_bench.leaderboard.store.baselines import Baselines
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.leaderboard.store.folders import Folders, Paths
from bias_bench.leaderboard.tables.layout import Layout
from bias_bench.leaderboard.tables.views import View, views_of
from bias_bench.plan.config import Names, Plugins, names_in, plugins_in
from bias_bench.plan.selection import Settings
from bias_bench.plugins.registry import Registry

Values = Mapping[str, Any] | None
OwnData = Mapping[str, str | Path] | None


def table(
    out: Paths = "results",
    *,
    options: Values = None,
    plugins: Plugins = (),
    paper: str | None = None,
    published: bool = False,
    budget: str | None = None,
    model: Names = (),
    baselines: bool = False,
    suite: Names = (),
    rows: Names = (),
    metrics: Names = (),
    columns: Names = (),
    rename: Mapping[str, str] | None = None,
    digits: int | None = None,
    caption: str = "",
    label: str = "",
    all_versions: bool = False,
) -> Results:
    """Return the stored results, without loading a model.

    Args:
        out: The results folder, or a list of several to read as one.
        options: The limits of the damage checks, such as `{"damage.lm": 5}`.
        plugins: Files or classes that define further methods, metrics or suites.
        paper: Lays the results out as a paper's table, such as "ckdebias:1".
        published: Whether that table is followed by the paper's own figures.
        budget: The budget whose protocols fill that table.
        model: The models to show, or those that replace the paper's.
        baselines: Whether the rows that we measured on the same model and suite are added.
        suite: The only suites to show.
        rows: The only rows to show, in order, or those to add to a paper's. A method's name stands
            for its only row.
        metrics: The only metrics to show, in order, each as NAME or NAME:PROTOCOL.
        columns: The only scores to show, in order, each as METRIC.SCORE.
        rename: The name to print for a row, or for a column given as METRIC.SCORE.
        digits: The decimal places of every number. By default each score has its own.
        caption: The table's caption, as plain text.
        label: The key by which LaTeX refers to the table.
        all_versions: Whether tables show older versions of a plugin or a model, as records do.
    """
    limits, models = _limits(options), names_in(model, "--model", required=False)
    chosen = {"suite": suite, "rows": rows, "metrics": metrics, "columns": columns}
    style = {"rename": rename or {}, "digits": digits, "caption": caption, "label": label}
    layout = validated(Layout, chosen | style | {"all_versions": all_versions}, "--")
    if paper is not None:
        for name in layout.model_dump(exclude_defaults=True, exclude={"rows"}):
            flag = name.replace("_", "-")
            raise InputError(f"A paper's table has its own layout. Leave out --{flag}.")
        from bias_bench.commands.paper_table import PaperResults
        from bias_bench.leaderboard.papers.paper import load_paper

        paper_table = load_paper(paper)
        folders = Folders(out, may_be_empty=True)
        if baselines:
            folders.complete(Baselines())
        further = layout.rows
        return PaperResults(paper_table, folders, limits, budget, models, published, rows=further)
    if published or budget:
        raise InputError(
            f"--{'published' if published else 'budget'} needs a table, as in --paper ckdebias:1."
        )
    folders, layout = (
        Folders(out, baselines=baselines),
        layout.model_copy(update={"model": models}),
    )
    source = _resampling(folders, plugins)
    return Results(
        folders.entries,
        folders,
        limits,
        (),
        source,
        folders.context,
        folders.tested,
        layout,
        folders.trials,
    )


def compare(
    first: str | None = None,
    second: str | None = None,
    *,
    out: Paths = "results",
    model: str | None = None,
    metrics: Names = (),
    all_scores: bool = False,
    options: Values = None,
    plugins: Plugins = (),
    fail_on: Names = (),
    tolerance: Mapping[str, float | str] | None = None,
    baselines: bool = False,
    all_versions: bool = False,
) -> Comparisons:
    """Test whether rows differ in their distance from each score's ideal.

    Args:
        first: The label of a row. Alone, it is compared with the untouched model and with its
            control. By default every row is.
        second: The label of another row. The change is then from `first` to `second`. The two may
            also name models, which are then compared untouched, on the items that both scored, or
            system prompts, as "system=TEXT", or the prompts of two audits, as "prompt=FILE".
        out: The results folder, or a list of several to read as one.
        model: The only model to show, or two as "A,B", between which the row `first` is compared.
        metrics: The only metrics to show. Holm's correction still covers their suite.
        all_scores: Whether to show more than the headline scores.
        options: The limits of the damage checks, such as `{"damage.lm": 5}`.
        plugins: Files or classes that define further methods, metrics or suites.
        fail_on: Any of "worse", "damaged" and "disparity". `Comparisons.failures` then says why a
            row fails.
        tolerance: For each score, as SCORE or METRIC.SCORE, a change that does not count as worse.
        baselines: Whether the rows that we measured on the same model and suite are added.
        all_versions: Whether tables show older versions of a plugin or a model, as records do.
    """
    limits, folders = _limits(options), Folders(out, baselines=baselines)
    records, source = (
        make_records(folders.entries, limits, folders.context),
        _resampling(folders, plugins),
    )
    labels = [prompt_label(label) for label in (first, second) if label is not None]
    names_version = any(re.search("@[0-9a-f]{6}$", name) for name in (*labels, model or ""))
    if pair := _two_models(records, labels, model):
        labels, row = pair
        records = make_records(as_rows(records, labels, row, source), limits)
    else:
        if model is not None:
            name = model_name(model, records)
            records = [record for record in records if record.model in (name, "")]
        records += make_records(prompt_rows(records), limits)
    chosen = names_in(metrics, "--metrics", required=False)
    conditions = names_in(fail_on, "--fail-on", required=False)
    present = PresentState(folders, source.registry)
    gate = Gate(conditions, tolerance or {}, chosen, all_scores, present, names_version)
    is_gated, comparer = bool(gate.conditions or gate.tolerances), Comparer(records, source)
    comparisons, failures = compare_rows(records, comparer, labels, is_gated), []
    if is_gated:
        labels = [row_label(label, records) for label in labels]
        failures = gate.failures(records, comparer, labels)
    return Comparisons(comparisons, failures, all_versions).narrowed(chosen, all_scores)


def _two_models(
    records: list[Record], labels: list[str], model: str | None
) -> tuple[list[str], str] | None:
    """Return the two models that `compare` was given, with the row to compare, if it was."""
    names = [] if model is None or models_matching(model, records) else names_in(model, "--model")
    if len(names) > 1:
        if len(names) > 2 or len(labels) > 1:
            raise InputError("To compare models, give two as --model A,B, and at most one row.")
        return [model_name(name, records) for name in names], labels[0] if labels else BASE
    are_rows = all(rows_matching(label, records) for label in labels)
    if len(labels) == 2 and not are_rows and all(models_matching(name, records) for name in labels):
        return [model_name(label, records) for label in labels], BASE
    return None


def plot(
    figures: Names = (),
    *,
    out: Paths = "results",
    to: str | Path = "figures",
    formats: Names = "pdf,svg,png",
    model: str | None = None,
    bias: str | None = None,
    capability: str | None = None,
    rows: str | Iterable[str] = (),
    base: str | Path | None = None,
    data: OwnData = None,
    options: Values = None,
    plugins: Plugins = (),
    baselines: bool = False,
    all_versions: bool = False,
    all_rows: bool = False,
) -> list[Path]:
    """Draw figures from the stored results, and return the paths of the files.

    Args:
        figures: The figures' names. The default is all that the results allow, except "tsne".
        out: The results folder, or a list of several to read as one.
        to: The folder to write to.
        formats: Any of "pdf", "svg" and "png".
        model: The only model to draw.
        bias: The score on the horizontal axis of "tradeoff", as METRIC:SCORE.
        capability: The score on its vertical axis.
        rows: The rows that "tsne" shows.
        base: For "tsne", the folder or id of the untouched model, if it has moved.
        data: For "tsne", the data that the run was given.
        options: The limits of the damage checks, such as `{"damage.lm": 5}`.
        plugins: Files or classes that define further methods, metrics or suites.
        baselines: Whether the rows that we measured on the same model and suite are added.
        all_versions: Whether older versions of a plugin or a model are shown too.
        all_rows: Whether ablations and controls are drawn too, as they are in a paper's figure.
    """
    from bias_bench.commands.plot import Plotter
    from bias_bench.suites.sources import Data

    folders, registry = Folders(out, baselines=baselines), Registry(plugins_in(plugins))
    views = _views(folders, registry, options, model, all_versions)
    chosen = (
        bias,
        capability,
        [rows] if isinstance(rows, str) else list(rows),
        str(base) if base else None,
        all_rows,
    )
    plotter = Plotter(views, folders, registry, Data(data, registry.data_names()), *chosen)
    forms = names_in(formats, "--format")
    return plotter.write(names_in(figures, "figure", required=False), forms, Path(to).expanduser())


def report(
    to: str | Path = "report.html",
    *,
    out: Paths = "results",
    text: bool = True,
    data: OwnData = None,
    options: Values = None,
    plugins: Plugins = (),
    baselines: bool = False,
    all_versions: bool = False,
) -> Path:
    """Write the stored results as one HTML file that works offline, and return its path.

    Args:
        to: The file to write.
        out: The results folder, or a list of several to read as one.
        text: Whether items are shown with their text, or only by id.
        data: The data that the run was given, from which that text is read.
        options: The limits of the damage checks, such as `{"damage.lm": 5}`.
        plugins: Files or classes that define further methods, metrics or suites.
        baselines: Whether the rows that we measured on the same model and suite are added.
        all_versions: Whether older versions of a plugin or a model are shown too.
    """
    from bias_bench.commands.report import ItemDetails
    from bias_bench.leaderboard.render.report.page import report_page
    from bias_bench.suites.sources import Data

    if (path := Path(to).expanduser()).suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--to {path} is not an HTML file. Give a name such as report.html.")
    folders, registry = Folders(out, baselines=baselines), Registry(plugins_in(plugins))
    files = Data(data, registry.data_names())
    views = _views(folders, registry, options, None, all_versions)
    require_writable(path.parent, "Name another file with --to.")
    with collector_paused():
        page = report_page(views, ItemDetails(folders, registry, files if text else None))
    write_text(path, page)
    return path


def _limits(options: Values) -> DamageLimits:
    limits = (settings := Settings(options or {})).damage_limits()
    settings.refuse_unused()
    return limits


def _resampling(folders: Folders, plugins: Plugins) -> BootstrapCache:
    """Make the source of bootstrap draws.

    Plugins are loaded at once, so that their faults are reported, and the rest of the registry only
    when it is needed.
    """
    if not (given := list(plugins_in(plugins))):
        return BootstrapCache(folders)
    registry = Registry(given)
    return BootstrapCache(folders, lambda: registry)


def _views(
    folders: Folders, registry: Registry, options: Values, model: str | None, all_versions: bool
) -> list[View]:
    limits, source = _limits(options), BootstrapCache(folders, lambda: registry)
    entries = [entry for entry in folders.entries if all_versions or not entry.is_outdated]
    if model is not None:
        records = make_records(folders.entries, limits)
        model = model_name(model, records)
        of_model = entries_of(record for record in records if record.model in (model, ""))
        latest = [entry for entry in of_model if not entry.is_outdated]
        has_latest = any(entry.row.weights for entry in latest)
        entries = latest if has_latest and not all_versions else of_model
    return views_of(entries, limits, source, [*folders.context, *folders.entries])
