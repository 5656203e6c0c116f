"""What all figures share: type, colours, captions, labels that avoid each other, and files."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bias_bench.core.progress import notice

#: From Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
)
BLACK, GREY = "#000000", "#707070"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
#: The text width of a page, in inches.
WIDTH = 6.5
CAPTION_CHARACTERS = 118
LABEL_CHARACTERS = 34
#: The shares of the type's size, and of the frame, within which labels look for room in turn.
LABEL_TRIES = ((1, 0.25), (1, 0.5), (0.85, 0.7), (0.7, 0.9), (0.6, 0.9), (0.55, 1.0))
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "figure.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "bias-bench",
}
METADATA: Any = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the figures' style while one is drawn and saved."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def canvas(title: str, caption: str, height: float) -> Figure:
    lines = textwrap.wrap(caption, CAPTION_CHARACTERS)
    figure = Figure((WIDTH, height + 0.13 * len(lines)), layout="constrained")
    FigureCanvasAgg(figure)
    figure.suptitle(textwrap.fill(title, 85))
    figure.supxlabel("\n".join(lines), fontsize=7, x=0.01, ha="left")
    return figure


def panels(figure: Figure, count: int, across: int, **shared: Any) -> list[Axes]:
    across = min(count, across)
    grid = figure.subplots(-(-count // across), across, squeeze=False, **shared).flatten()
    for spare in grid[count:]:
        spare.remove()
    return list(grid[:count])


def short(label: str) -> str:
    """Cut in the middle, since like labels differ at their ends."""
    half = LABEL_CHARACTERS // 2
    return label if len(label) <= LABEL_CHARACTERS else f"{label[:half]}…{label[1 - half :]}"


def label_points(axes: Axes, points: Sequence[tuple[float, float, str]], size: float = 7) -> None:
    """Label points so that no label covers another, a point or a leader line.

    The type shrinks until all labels fit. Call this last, since it fixes the figure's layout.
    """
    from textalloc import allocate

    figure: Any = axes.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    # The most crowded points choose first.
    spots = axes.transData.transform([point[:2] for point in points])
    crowding = (1 / (5 + np.linalg.norm(spots[:, None] - spots, axis=-1))).sum(1)
    x, y, texts = zip(*(points[index] for index in np.argsort(-crowding, stable=True)), strict=True)
    lines = [
        np.transpose(line.get_path().vertices)
        for line in axes.lines
        if line.get_linestyle() == "--"
    ]
    for scale, reach in LABEL_TRIES:
        with redirect_stdout(io.StringIO()):
            *_, labels, leaders = allocate(
                axes,
                x,
                y,
                texts,
                x_scatter=x,
                y_scatter=y,
                x_lines=[line[0] for line in lines] or None,
                y_lines=[line[1] for line in lines] or None,
                textsize=size * scale,
                margin=0.006,
                min_distance=0.012,
                max_distance=reach,
                nbr_candidates=round(2000 * reach),
                linecolor=GREY,
                linewidth=0.4,
                avoid_label_lines_overlap=True,
                draw_all=False,
                va="bottom",
            )
        if None not in labels:
            return
        if (scale, reach) != LABEL_TRIES[-1]:
            for artist in filter(None, [*labels, *leaders]):
                artist.remove()
    notice(f"{labels.count(None)} labels found no room in '{figure.get_suptitle()}'.")


def rendered(figure: Figure, form: str) -> bytes:
    figure.savefig(out := io.BytesIO(), format=form, dpi=300, metadata=METADATA[form])
    return out.getvalue()
