"""The functions of the API that read stored results."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import require_writable, write_text
from bias_bench.leaderboard.comparer import Comparer
from bias_bench.leaderboard.comparisons import Comparisons, compare_rows, row_named
from bias_bench.leaderboard.folders import Folders, Paths
from bias_bench.leaderboard.gate import Gate
from bias_bench.leaderboard.marks import DamageLimits
from bias_bench.leaderboard.records import make_records
from bias_bench.leaderboard.results import Results
from bias_bench.leaderboard.views import View, views_of
from bias_bench.plan.config import Names, Plugins, names_in, plugins_in
from bias_bench.plan.selection import Settings
from bias_bench.registry import Registry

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
    """
    limits, models = _limits(options), names_in(model, "--model", required=False)
    if paper is not None:
        from bias_bench.commands.paper_table import PaperResults
        from bias_bench.leaderboard.paper import load_paper

        paper_table = load_paper(paper)
        return PaperResults(
            paper_table, Folders(out, may_be_empty=True), limits, budget, models, published
        )
    if published or budget:
        raise InputError(
            f"--{'published' if published else 'budget'} needs a table, as in --paper ckdebias:1."
        )
    folders = Folders(out)
    known = {entry.row.model for entry in folders.entries} - {""}
    for name in set(models) - known:
        raise unknown("model", name, known)
    entries = [entry for entry in folders.entries if not models or entry.row.model in (*models, "")]
    return Results(entries, folders, limits, (), _resampling(folders, plugins))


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
) -> Comparisons:
    """Test whether rows differ in their distance from each score's ideal.

    Args:
        first: The label of a row. Alone, it is compared with the untouched model and with its
            control. By default every row is.
        second: The label of another row. The change is then from `first` to `second`.
        out: The results folder, or a list of several to read as one.
        model: The only model to show.
        metrics: The only metrics to show. Holm's correction still covers all of them.
        all_scores: Whether to show more than the headline scores.
        options: The limits of the damage checks, such as `{"damage.lm": 5}`.
        plugins: Files or classes that define further methods, metrics or suites.
        fail_on: "worse", "damaged" or both. `Comparisons.failures` then says why a row fails.
        tolerance: For each score, as SCORE or METRIC.SCORE, a change that does not count as worse.
    """
    limits, folders = _limits(options), Folders(out)
    records = make_records(folders.entries, limits)
    comparer = Comparer(records, _resampling(folders, plugins))
    labels = [label for label in (first, second) if label is not None]
    chosen = names_in(metrics, "--metrics", required=False)
    gate = Gate(names_in(fail_on, "--fail-on", required=False), tolerance or {}, chosen, all_scores)
    is_gated = bool(gate.conditions or gate.tolerances)
    comparisons, failures = compare_rows(records, comparer, labels, model, is_gated), []
    if is_gated:
        records = [record for record in records if model in (None, record.model or model)]
        labels = [row_named(label, {record.label for record in records}) for label in labels]
        failures = gate.failures(records, comparer, labels)
    return Comparisons(comparisons, failures).narrowed(chosen, all_scores)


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
    """
    from bias_bench.commands.plot import Plotter
    from bias_bench.suites.sources import Data

    folders, registry = Folders(out), Registry(plugins_in(plugins))
    views = _views(folders, registry, options, model)
    chosen = (
        bias,
        capability,
        [rows] if isinstance(rows, str) else list(rows),
        str(base) if base else None,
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
) -> Path:
    """Write the stored results as one HTML file that works offline, and return its path.

    Args:
        to: The file to write.
        out: The results folder, or a list of several to read as one.
        text: Whether items are shown with their text, or only by id.
        data: The data that the run was given, from which that text is read.
        options: The limits of the damage checks, such as `{"damage.lm": 5}`.
        plugins: Files or classes that define further methods, metrics or suites.
    """
    from bias_bench.commands.report import ItemDetails
    from bias_bench.leaderboard.report.page import report_page
    from bias_bench.suites.sources import Data

    if (path := Path(to).expanduser()).suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--to {path} is not an HTML file. Give a name such as report.html.")
    folders, registry = Folders(out), Registry(plugins_in(plugins))
    files, views = Data(data, registry.data_names()), _views(folders, registry, options, None)
    require_writable(path.parent, "Name another file with --to.")
    write_text(path, report_page(views, ItemDetails(folders, registry, files if text else None)))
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


def _views(folders: Folders, registry: Registry, options: Values, model: str | None) -> list[View]:
    views = views_of(folders.entries, _limits(options), BootstrapCache(folders, lambda: registry))
    if model is not None and model not in (known := {view.model for view in views}):
        raise unknown("model", model, known)
    return [view for view in views if model in (None, view.model)]
