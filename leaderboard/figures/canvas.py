"""What all figures share: type, colours, captions, labels that avoid each other, and files."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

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
    """Give each label the nearest free place. Call it last: it fixes the figure's layout."""
    figure: Any = axes.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    frame, pixel = axes.get_window_extent(), figure.dpi / 72
    spots = axes.transData.transform([point[:2] for point in points])
    taken = [Bbox([spot - 3.5 * pixel, spot + 3.5 * pixel]) for spot in spots]
    for (x, y, text), spot in zip(points, spots, strict=True):
        note = axes.annotate(text, (x, y), fontsize=size)
        half = np.array(note.get_window_extent().size) / 2
        note.remove()
        choices = []
        for reach, turn in product((5, 11, 20, 32, 46), (0, 6, 3, 9, 1, 11, 5, 7, 2, 10, 4, 8)):
            way = np.array([np.cos(turn * np.pi / 6), np.sin(turn * np.pi / 6)])
            centre = spot + way * reach * pixel + np.sign(way.round(3)) * half
            box = Bbox([centre - half, centre + half])
            is_inside = frame.contains(*box.min) and frame.contains(*box.max)
            choices.append((not is_inside, box.count_overlaps(taken), reach, centre, box))
        *_, reach, centre, box = min(choices, key=lambda choice: choice[:3])
        taken.append(box.padded(pixel / 2))
        line = {"arrowstyle": "-", "color": GREY, "lw": 0.4, "shrinkA": 0} if reach > 5 else None
        offset = tuple((centre - spot) / pixel)
        placed: Any = {"textcoords": "offset points", "ha": "center", "va": "center"}
        placed["bbox"] = {"color": "white", "alpha": 0.75, "lw": 0, "pad": 0.3}
        axes.annotate(text, (x, y), offset, fontsize=size, arrowprops=line, **placed)


def rendered(figure: Figure, form: str) -> bytes:
    figure.savefig(out := io.BytesIO(), format=form, dpi=300, metadata=METADATA[form])
    return out.getvalue()
