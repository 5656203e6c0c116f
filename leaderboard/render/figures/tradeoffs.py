"""Bias against capability, with the Pareto front."""

import textwrap
from collections.abc import Sequence
from itertools import product

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bias_bench.core.progress import notice
from bias_bench.core.score import Role
from bias_bench.leaderboard.render.figures.canvas import CHARACTER, GREY, SMALL, WIDTH, canvas
from bias_bench.leaderboard.render.figures.labels import label_points
from bias_bench.leaderboard.render.figures.points import (
    DAMAGED,
    MARKERS,
    Series,
    all_series,
    conditions,
    fullest,
)
from bias_bench.leaderboard.tables.views import View

#: Among the scores of each role, the first of these that two rows have is drawn.
BIAS = ("stereoset:ss", "crows:score", "seat:avg", "probes:skew", "leakage:accuracy")
CAPABILITY = ("stereoset:lm", "perplexity:ppl", "probes:definitional")
#: How far a name and a number may stand from their point, in typographic points.
NAME_REACH, NUMBER_REACH = 45, 200
#: More points than these are numbered without a try.
MOST_NAMES = 24
#: In inches: the height of the plot, and of a line in the key to its numbers.
HEIGHT, KEY_LINE = 4.2, 0.125


def pareto_front(costs: dict[str, tuple[float, float]]) -> list[str]:
    """Return the names that no other beats on one cost without losing on the other, ordered by the
    first cost.
    """

    def is_beaten(cost: tuple[float, float]) -> bool:
        return any(
            rival != cost and rival[0] <= cost[0] and rival[1] <= cost[1]
            for rival in costs.values()
        )

    return sorted(
        (name for name, cost in costs.items() if not is_beaten(cost)), key=costs.__getitem__
    )


def tradeoff(view: View, bias: str | None = None, capability: str | None = None) -> Figure | None:
    return _first_drawable(view, bias, capability, "Bias against capability")


def _first_drawable(
    view: View, bias: str | None, capability: str | None, title: str
) -> Figure | None:
    series = all_series(view)
    biases = [bias] if bias else names_by_role(series, "bias", BIAS)
    capabilities = [capability] if capability else names_by_role(series, "capability", CAPABILITY)
    for names in product(biases, capabilities):
        x, y = (fullest(series, name) for name in names)
        if x and y and len(labels := [point for point in x.points if point in y.points]) > 1:
            drawn = f"{title}: {view.title}", x.only(labels), y.only(labels), labels
            named = _scatter(*drawn, is_numbered=False) if len(labels) <= MOST_NAMES else None
            return named or _scatter(*drawn, is_numbered=True)
    return None


def names_by_role(series: Sequence[Series], role: Role, preferred: Sequence[str]) -> list[str]:
    """Name the scores that declare a role, as METRIC:SCORE, with the preferred ones first."""
    names = [column.names[1] for column in series if column.column.spec.role == role]
    return [name for name in dict.fromkeys([*preferred, *names]) if name in names]


def gap(view: View) -> Figure | None:
    return _first_drawable(view, "bios:gap", "bios:accuracy", "Gap against accuracy")


def _scatter(
    title: str, x: Series, y: Series, labels: Sequence[str], is_numbered: bool
) -> Figure | None:
    """Draw the points with their names, if those fit, or with numbers and a key."""

    def place(series: Series, label: str) -> float:
        is_folded = not isinstance(series.column.spec.ideal, str)
        return series.far(label) if is_folded else series.points[label].value

    has_bars = x.names[1] == "bios:gap"
    spots = {label: (place(x, label), place(y, label)) for label in labels}
    sound = [
        label for label in labels if DAMAGED not in (x.points[label].kind, y.points[label].kind)
    ]
    front = pareto_front({label: (x.far(label), y.far(label)) for label in sound})
    has_line = len({spots[label] for label in front}) > 1
    caption = ["Better is up and to the right."]
    if has_line:
        caption.append("The line joins the undamaged rows whose means no other beats on both axes.")
    if has_bars:
        caption.append("Bars are 95% intervals.")
    caption.append(conditions([x, y]))
    names = [x.points[label].label for label in labels]
    if is_numbered:
        figure, axes = _canvas_with_key(title, " ".join(caption), names)
        names = [str(number + 1) for number in range(len(names))]
    else:
        figure = canvas(title, " ".join(caption), HEIGHT)
        axes = figure.subplots()
    if has_line:
        line = zip(*(spots[label] for label in front), strict=True)
        axes.plot(*line, color=GREY, lw=1, ls="--", drawstyle="steps-post", label="Pareto front")
    for kind, marker in MARKERS.items():
        of_kind = [
            label
            for label in labels
            if kind == (x.points[label].kind if label in sound else DAMAGED)
        ]
        if of_kind:
            coordinates = zip(*(spots[label] for label in of_kind), strict=True)
            axes.plot(*coordinates, ls="", ms=5.5, label=kind, **marker)
    for label in labels if has_bars else ():
        errors = y.points[label].error, x.points[label].error
        axes.errorbar(*spots[label], *errors, fmt="none", ecolor="#c8c8c8", lw=0.6, zorder=1)
    for series, axis in ((x, axes.xaxis), (y, axes.yaxis)):
        name, ideal = series.column.full_name, series.column.spec.ideal
        note = f"{ideal}er is better" if isinstance(ideal, str) else f"distance from {ideal:g}"
        axis.set_label_text(textwrap.fill(f"{name} ({note})", 85 if series is x else 52))
        axis.set_inverted(ideal != "high")
    axes.margins(0.09)
    axes.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, columnspacing=1, handletextpad=0.3
    )
    points = [(*spots[label], name) for label, name in zip(labels, names, strict=True)]
    lacking = label_points(axes, points, NUMBER_REACH if is_numbered else NAME_REACH)
    if lacking and is_numbered:
        notice(f"{lacking} numbers found no room in '{title}'.")
    return figure if is_numbered or not lacking else None


def _canvas_with_key(title: str, caption: str, names: Sequence[str]) -> tuple[Figure, Axes]:
    lines = [f"{number}  {name}" for number, name in enumerate(names, 1)]
    across = int(72 * (WIDTH - 0.7) // (CHARACTER * (max(map(len, lines)) + 1)))
    down = -(-len(lines) // across)
    figure = canvas(title, caption, HEIGHT + 0.2 + KEY_LINE * down)
    axes, key = figure.subplots(2, height_ratios=[HEIGHT - 1.2, KEY_LINE * down])
    key.set_axis_off()
    for column, start in enumerate(range(0, len(lines), down)):
        text = "\n".join(lines[start : start + down])
        key.text(column / across, 1, text, va="top", fontsize=SMALL)
    return figure, axes
