"""The part of the API that reads stored results. Each `out` is a folder, or several to merge."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import require_writable, write_text
from bias_bench.leaderboard.comparer import Comparer
from bias_bench.leaderboard.comparisons import Comparisons, compare_rows
from bias_bench.leaderboard.folders import Folders, Paths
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
    """All that is stored in `out`. It loads no model. `options` sets the limits of `damage`.

    `paper` lays it out as that paper's table, such as "ckdebias:1", and `published` adds the
    paper's own figures. `budget` chooses that table's protocols, and `model` replaces its models.
    """
    limits, models = _limits(options), names_in(model, "--model", required=False)
    if paper is not None:
        from bias_bench.commands.paper_table import PaperResults
        from bias_bench.leaderboard.paper import load_paper

        found = load_paper(paper)
        return PaperResults(
            found, Folders(out, may_be_empty=True), limits, budget, models, published
        )
    if published or budget:
        raise InputError(
            f"--{'published' if published else 'budget'} needs a table, as in --paper ckdebias:1."
        )
    folders = Folders(out)
    known = {entry.row.model for entry in folders.entries} - {""}
    for name in set(models) - known:
        raise unknown("model", name, known)
    entries = [one for one in folders.entries if not models or one.row.model in (*models, "")]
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
) -> Comparisons:
    """The change in distance from the ideal, from the row `first` to the row `second`.

    With one row, or none, that row or every row is compared with its base and its control.
    `metrics` chooses what is shown, and leaves Holm's correction as it is.
    """
    limits, folders = _limits(options), Folders(out)
    records = make_records(folders.entries, limits)
    comparer = Comparer(records, _resampling(folders, plugins))
    found = compare_rows(records, comparer, [x for x in (first, second) if x is not None], model)
    return Comparisons(found).narrowed(names_in(metrics, "--metrics", required=False), all_scores)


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
    """Write figures to the folder `to`: by default all that the store allows, but for t-SNE.

    `bias` and `capability` name the scores of "tradeoff". `rows`, `base` and `data` are for "tsne".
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
    """Write one HTML file that works offline. Without `text`, items are shown only by id."""
    from bias_bench.commands.report import ItemDetails
    from bias_bench.leaderboard.report.page import report_page
    from bias_bench.suites.sources import Data

    if (path := Path(to).expanduser()).suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--to {path} is no HTML file. Give a name such as report.html.")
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
    """The registry is made only if it is needed, or has files whose faults must be told."""
    if not (given := list(plugins_in(plugins))):
        return BootstrapCache(folders)
    registry = Registry(given)
    return BootstrapCache(folders, lambda: registry)


def _views(folders: Folders, registry: Registry, options: Values, model: str | None) -> list[View]:
    views = views_of(folders.entries, _limits(options), BootstrapCache(folders, lambda: registry))
    if model is not None and model not in (known := {view.model for view in views}):
        raise unknown("model", model, known)
    return [view for view in views if model in (None, view.model)]
