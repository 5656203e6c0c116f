"""Bias against capability, with the Pareto front."""

from collections.abc import Sequence
from itertools import product

from matplotlib.figure import Figure

from bias_bench.core.score import Role
from bias_bench.leaderboard.render.figures.canvas import GREY, canvas, label_points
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
            return _scatter(f"{title}: {view.title}", x.only(labels), y.only(labels), labels)
    return None


def names_by_role(series: Sequence[Series], role: Role, preferred: Sequence[str]) -> list[str]:
    """Name the scores that declare a role, as METRIC:SCORE, with the preferred ones first."""
    names = [column.names[1] for column in series if column.column.spec.role == role]
    return [name for name in dict.fromkeys([*preferred, *names]) if name in names]


def gap(view: View) -> Figure | None:
    return _first_drawable(view, "bios:gap", "bios:accuracy", "Gap against accuracy")


def _scatter(title: str, x: Series, y: Series, labels: Sequence[str]) -> Figure:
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
    figure = canvas(title, " ".join(caption), 4.2)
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
        axis.set_label_text(f"{name} ({note})")
        axis.set_inverted(ideal != "high")
    axes.margins(0.09)
    axes.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, columnspacing=1, handletextpad=0.3
    )
    label_points(axes, [(*spots[label], x.points[label].label) for label in labels])
    return figure
