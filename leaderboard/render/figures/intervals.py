"""Each row's score with its interval, a panel for each column."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bias_bench.leaderboard.render.figures.canvas import (
    BLACK,
    BLUE,
    CHARACTER,
    GREY,
    SMALL,
    WIDTH,
    canvas,
    panels,
    short,
)
from bias_bench.leaderboard.render.figures.points import (
    DAMAGED,
    MARKERS,
    UNTOUCHED,
    Point,
    Series,
    all_series,
    conditions,
    fullest,
)
from bias_bench.leaderboard.tables.views import View

MAIN = "seat:avg stereoset:ss crows:score stereoset:lm probes:skew probes:definitional".split()
MORE = "perplexity:ppl winobias:tpr2 mac:mac leakage:accuracy bios:accuracy bios:gap".split()
TASKS = ["glue:sst2", "glue:qnli"]
MOST_PANELS = 8
#: The fewest characters of a line that a panel needs for its title.
LEAST_TITLE = 22
BARS = "Bars are 95% intervals over items."
ABLATIONS = {
    "v1": "V1 no L_BP",
    "v2": "V2 no L_C",
    "v3": "V3 no L_Re",
    "v4": "V4 random neighbours",
    "v5": "V5 random prompts",
}


def intervals(view: View) -> Figure | None:
    series = [column for column in all_series(view) if len(column.points) > 1] or all_series(view)
    known = [column for name in MAIN + MORE if (column := fullest(series, name))]
    metrics = {column.names[1].partition(":")[0] for column in known}
    shown = (
        known + [column for column in series if column.names[1].partition(":")[0] not in metrics]
    )[:MOST_PANELS]
    labels = {label: short(label) for column in shown for label in column.points}
    return _forest(f"Scores by method: {view.title}", shown, labels) if shown else None


def ablations(view: View) -> Figure | None:
    options = _ckdebias_rows(view, "ablation")
    names = {
        label: ABLATIONS.get(str(ablation), "CK-Debias") for label, ablation in options.items()
    }
    if not any(options.values()):
        return None
    labels = {"base": "untouched"} | dict(sorted(names.items(), key=lambda pair: pair[1]))
    shown = _measured(view, ["stereoset:icat", *MAIN[:3], *TASKS], list(labels))
    return _forest(f"CK-Debias's ablations: {view.title}", shown, labels) if shown else None


def bundles(view: View) -> Figure | None:
    labels = list(_ckdebias_rows(view, "bundles"))
    shown = _measured(view, [*MAIN[:4], *TASKS], ["base", *labels])
    fits = {
        label: point.records[0].entry.cell.fit
        for column in shown
        for label, point in column.points.items()
    }
    sizes = {
        label: fit.report.details["sentences"]
        for label, fit in fits.items()
        if fit and "sentences" in fit.report.details
    }
    if len(set(sizes.values())) < 2:
        return None
    caption = f"{_explained(shown)} {conditions(shown)}"
    title = f"CK-Debias by the size of its corpus: {view.title}"
    across = 2 if len(shown) == 4 else 3
    figure = canvas(title, caption, 0.4 + 1.8 * -(-len(shown) // across))
    for axes, series in zip(panels(figure, len(shown), across, sharex=True), shown, strict=True):
        by_size = sorted(
            ((sizes[label], point) for label, point in series.points.items() if label in sizes),
            key=lambda pair: pair[0],
        )
        axes.plot(
            [size for size, _ in by_size], [point.value for _, point in by_size], color=BLUE, lw=1
        )
        for size, point in by_size:
            axes.errorbar(size, point.value, point.error, ms=5, lw=0.8, **MARKERS[point.kind])
            if len(point.seeds) > 1:
                axes.plot([size] * len(point.seeds), point.seeds, "_", color=BLACK, ms=7)
        if "base" in series.points:
            axes.axhline(series.points["base"].value, color=GREY, ls="--", lw=0.8)
        axes.set(xscale="log", xlabel="sentences in its bundles", title=_title(series))
        axes.set_xticks(ticks := sorted(set(sizes.values())), [f"{size:,}" for size in ticks])
        axes.tick_params(labelbottom=True)
        axes.minorticks_off()
    return figure


def _ckdebias_rows(view: View, option: str) -> dict[str, object]:
    """Return the value of `option` for each row of `ckdebias` that differs only in it."""
    rows = {record.label: record.entry.row for record in view.records}
    by_label = {label: row.options for label, row in rows.items() if row.method == "ckdebias"}
    varied = [options for options in by_label.values() if option in options]
    # What the varied rows have in common, such as fewer steps, the full method must have too.
    rest = {name: value for name, value in (varied or [{}])[-1].items() if name != option}
    return {
        label: options.get(option)
        for label, options in by_label.items()
        if options | {option: 0} == rest | {option: 0}
    }


def _measured(view: View, names: Sequence[str], labels: Sequence[str]) -> list[Series]:
    narrowed = (column.only(labels) for column in all_series(view))
    series = [column for column in narrowed if set(column.points) - {"base"}]
    return [column for name in names if (column := fullest(series, name))] or series[:4]


def _title(series: Series, characters: int = 28) -> str:
    ideal = series.column.spec.ideal
    note = f"{ideal}er is better" if isinstance(ideal, str) else f"ideal {ideal:g}"
    return f"{textwrap.fill(series.column.full_name, characters)}\n({note})"


def _explained(shown: Sequence[Series]) -> str:
    """Return the start of a caption, which names only the signs that the figure uses."""
    points = [point for series in shown for point in series.points.values()]
    kinds = {point.kind for point in points}
    sentences = {
        BARS: True,
        "Ticks are single seeds.": any(len(point.seeds) > 1 for point in points),
        "A cross marks a model that is damaged or only guesses.": DAMAGED in kinds,
        "The dashed line is the untouched model.": UNTOUCHED in kinds,
    }
    return " ".join(sentence for sentence, is_used in sentences.items() if is_used)


def _forest(title: str, shown: Sequence[Series], labels: dict[str, str]) -> Figure:
    has_ideal = any(not isinstance(series.column.spec.ideal, str) for series in shown)
    on_ideal = " The solid line is the ideal." if has_ideal else ""
    caption = f"{_explained(shown)}{on_ideal} {conditions(shown)}"
    # The panels share the characters of a line that the rows' names leave.
    room = int(72 * WIDTH / CHARACTER) - max(map(len, labels.values())) - 4
    across = min(len(shown), 3 if len(shown) in (5, 6) or room < 4 * LEAST_TITLE else 4)
    characters = room // across - 3
    lines = max(_title(series, characters).count("\n") + 1 for series in shown)
    height = 0.5 + 0.13 * lines + 0.14 * len(labels)
    figure = canvas(title, caption, 0.3 + height * -(-len(shown) // across))
    for axes, series in zip(panels(figure, len(shown), across, sharey=True), shown, strict=True):
        places = ((place, series.points.get(label)) for place, label in enumerate(labels))
        _draw(axes, {place: point for place, point in places if point})
        if not isinstance(ideal := series.column.spec.ideal, str):
            axes.axvline(ideal, color=BLACK, lw=0.6)
        axes.set_yticks(range(len(labels)), labels.values(), fontsize=SMALL)
        axes.set_ylim(len(labels) - 0.4, -0.6)
        axes.set_title(_title(series, characters), fontsize=SMALL)
        axes.tick_params("x", labelsize=SMALL)
        axes.locator_params("x", nbins=3)
        axes.grid(axis="y", color="#ececec", lw=0.5)
    return figure


def _draw(axes: Axes, points: dict[int, Point]) -> None:
    """Draw the points at their places, with one call for each kind, since calls are slow."""
    for kind, marker in MARKERS.items():
        if own := {place: point for place, point in points.items() if point.kind == kind}:
            values, errors = zip(
                *((point.value, point.error) for point in own.values()), strict=True
            )
            size = 5.5 if kind == DAMAGED else 3.8
            axes.errorbar(
                values, list(own), xerr=np.hstack(errors), ls="", ms=size, lw=0.9, **marker
            )
            for value in values if kind == UNTOUCHED else ():
                axes.axvline(value, color=GREY, ls="--", lw=0.7)
    repeated = {place: point.seeds for place, point in points.items() if len(point.seeds) > 1}
    if ticks := [(seed, place) for place, seeds in repeated.items() for seed in seeds]:
        axes.plot(*zip(*ticks, strict=True), "|", color=BLACK, ms=7, mew=0.6)
