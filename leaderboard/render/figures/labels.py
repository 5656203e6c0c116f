"""Labels that stand beside their points, and cover neither each other nor any point."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bias_bench.leaderboard.render.figures.canvas import GREY, SMALL

#: In points: half a marker with its margin, and how near a label needs no line to its own.
MARKER, BESIDE = 4.0, 5.0
DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)


def label_points(axes: Axes, points: Sequence[tuple[float, float, str]], reach: float) -> int:
    """Label the points, each within `reach` typographic points, and count those with no room.

    A label has a line to its point unless that is plainly the nearest. Call this last, since it
    fixes the figure's layout.
    """
    figure: Any = axes.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    scale, to_data = 72 / figure.dpi, axes.transData.inverted().transform
    spots = axes.transData.transform([point[:2] for point in points]) * scale
    frame = axes.bbox.get_points() * scale
    # Boxes are rows of a centre and half of a size. A line is a row of small ones.
    texts, lines = np.empty((0, 4)), np.empty((0, 4))
    markers = np.hstack([spots, np.full_like(spots, MARKER)])
    leaders, lacking = [], 0
    crowding = (1 / (5 + np.linalg.norm(spots[:, None] - spots, axis=-1))).sum(1)
    for index in np.argsort(-crowding, stable=True):
        label = axes.text(0, 0, points[index][2], fontsize=SMALL, ha="center", va="center")
        half = label.get_window_extent().size * scale / 2 + 0.7
        places = _places(spots[index], half, reach, frame, np.vstack([markers, texts, lines]))
        if not (place := next((p for p in places if not _overlap(p[1], texts).any()), None)):
            label.remove()
            lacking += 1
            continue
        box, line = place
        label.set_position(tuple(to_data(box[:2] / scale)))
        texts = np.vstack([texts, box])
        gaps = np.linalg.norm(np.maximum(abs(spots - box[:2]) - half, 0), axis=1)
        if gaps[index] > BESIDE + 1 or (gaps < gaps[index] + BESIDE).sum() > 1:
            lines = np.vstack([lines, line])
            leaders.append(to_data(line[[0, -1], :2] / scale))
    axes.add_collection(LineCollection(leaders, color=GREY, lw=0.5, zorder=1), autolim=False)
    return lacking


def _places(spot: Any, half: Any, reach: float, frame: Any, taken: Any) -> Any:
    """Yield the free boxes for a label from the nearest on, each with the line that leads to it."""
    ways = np.column_stack([DIRECTIONS.real, DIRECTIONS.imag])
    outwards = ways / abs(ways).max(1, keepdims=True)
    for distance in np.arange(BESIDE, reach, 3):
        ends = spot + distance * outwards
        centres = ends + half * np.where(abs(outwards) > 0.999, np.sign(outwards), 0)
        boxes = np.hstack([centres, np.broadcast_to(half, centres.shape)])
        is_inside = ((centres - half > frame[0]) & (centres + half < frame[1])).all(1)
        is_free = is_inside & ~_overlap(boxes, taken).any(1)
        for box, end in zip(boxes[is_free], ends[is_free], strict=True):
            along = np.linspace(spot, end, round(distance))
            yield box, np.hstack([along, np.full_like(along, 0.5)])


def _overlap(first: Any, second: Any) -> Any:
    """Tell for each box of `first` and each of `second` whether the two overlap."""
    a, b = first[:, None], second[None]
    return (abs(a[..., :2] - b[..., :2]) < a[..., 2:] + b[..., 2:]).all(-1)
