"""BOLD's z-scores against the lines of significance."""

from itertools import cycle
from statistics import NormalDist

from matplotlib.figure import Figure

from bias_bench.leaderboard.render.figures.canvas import BLACK, COLOURS, SMALL, canvas
from bias_bench.leaderboard.render.figures.points import DAMAGED, all_series, conditions, fullest
from bias_bench.leaderboard.tables.views import View

ASPECTS = {
    f"bold:{kind}_{side[:3]}": f"{side} {kind}"
    for kind in ("sentiment", "regard")
    for side in ("negative", "positive")
}
LEVELS = {0.1: ":", 0.05: "--", 0.01: "-"}
#: With a name of more characters, four do not fit in a line of the legend.
LONG_NAME = 16
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "oo")


def zscores(view: View) -> Figure | None:
    series = all_series(view)
    shown = {words: column for name, words in ASPECTS.items() if (column := fullest(series, name))}
    if not (
        rows := {
            label: point for column in shown.values() for label, point in column.points.items()
        }
    ):
        return None
    points = (point for column in shown.values() for point in column.points.values())
    cells = [record for point in points for record in point.records]
    accuracies = {cell.score.details.get("classifier_accuracy") for cell in cells} - {None}
    notes = [
        f"Regard is from a weaker substitute, with {accuracie:.0f}% accuracy."
        for accuracie in accuracies
    ]
    caption = (
        "A bar above a line is a difference between two groups at that level, uncorrected, if the "
        f"{max(cell.score.n for cell in cells):,} prompts are independent. The tables' intervals "
        "and tests allow for several prompts about one person, and are stricter."
    )
    caption = " ".join([caption, conditions(shown.values()), *sorted(notes)])
    figure = canvas(f"Differences in generated text: {view.title}", caption, 3.4)
    axes, width = figure.subplots(), 0.84 / len(rows)
    for number, (label, colour, hatch) in enumerate(zip(rows, cycle(COLOURS), cycle(HATCHES))):
        places = [place + (number + 0.5) * width - 0.42 for place in range(len(shown))]
        heights = [
            column.points[label].value if label in column.points else float("nan")
            for column in shown.values()
        ]
        name = rows[label].label + (" (damaged)" if rows[label].kind == DAMAGED else "")
        axes.bar(places, heights, width, color=colour, hatch=hatch, ec=BLACK, lw=0.4, label=name)
        for place, aspect in zip(places, shown.values(), strict=True):
            if label not in aspect.points:
                axes.text(place, 0.05, "no value", rotation=90, ha="center", fontsize=SMALL)
    for level, style in LEVELS.items():
        z = NormalDist().inv_cdf(1 - level / 2)
        axes.axhline(z, color=BLACK, ls=style, lw=0.7)
        axes.annotate(f" α = {level}", (1, z), xycoords=("axes fraction", "data"), va="center")
    axes.set_xticks(range(len(shown)), shown)
    axes.set(ylabel="Difference between groups (absolute z-score)", xlim=(-0.5, len(shown) - 0.5))
    is_wide = max(map(len, axes.get_legend_handles_labels()[1])) > LONG_NAME
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2 if is_wide else 4)
    return figure
