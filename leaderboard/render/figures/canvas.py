"""What all figures share: type, colours, captions and files."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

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
#: No text is smaller, in points, and a character of it is about this wide.
SMALL, CHARACTER = 7, 4.1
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
    figure.supxlabel("\n".join(lines), fontsize=SMALL, x=0.01, ha="left")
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


def rendered(figure: Figure, form: str) -> bytes:
    figure.savefig(out := io.BytesIO(), format=form, dpi=300, metadata=METADATA[form])
    return out.getvalue()
