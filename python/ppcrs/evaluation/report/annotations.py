"""Positions text labels beside the points of a plot, so that they overlap nothing."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from ppcrs._utils.formatting import escape_unprintable

_MAX_LABEL_LENGTH = 28
# The candidate offsets (dx, dy) of a label from its marker, in typographic points, nearest first.
_LABEL_OFFSETS = [
    (x_sign * dx, dy)
    for dx, dy in [(6, 0), (5, 9), (5, -9), (0, 10), (0, -11)]
    + [
        (dx, y_sign * dy)
        for dy in (12, 21, 31, 42, 54, 67)
        for dx in (16, 40)
        for y_sign in (1, -1)
    ]
    for x_sign in (1, -1)
]
# A label with a larger horizontal offset is joined to its marker by a leader line.
_MAX_ADJACENT_OFFSET = 6


class LabeledPoint(NamedTuple):
    """A point in data coordinates, and the text to show beside it."""

    label: str
    x: float
    y: float


def truncate_label(name: object) -> str:
    """Return `name` with control characters escaped, cut to `_MAX_LABEL_LENGTH` characters."""
    text = escape_unprintable(str(name))
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 3] + "..."


def annotate_points(axes: Axes, points: Sequence[LabeledPoint]) -> None:
    """Draw the labels of `points` greedily, in order, each at its first free offset.

    A label must be inside `axes`, and must not overlap a marker, a step line, the legend or an
    earlier label. It is omitted if no offset qualifies. The figure's layout must be final, because
    the boxes are computed in pixels.
    """
    centers = [axes.transData.transform((point.x, point.y)) for point in points]
    marker_radius, pixels_per_point = axes.figure.dpi / 20, axes.figure.dpi / 72
    occupied_boxes = [Bbox([center - marker_radius, center + marker_radius]) for center in centers]
    for step_line in (line for line in axes.lines if line.get_drawstyle() != "default"):
        vertices = axes.transData.transform(step_line.get_path().vertices)
        occupied_boxes += [
            Bbox(np.sort(segment, axis=0)).padded(1) for segment in pairwise(vertices)
        ]
    if legend := axes.get_legend():
        occupied_boxes.append(legend.get_window_extent())
    for point, (center_x, center_y) in zip(points, centers, strict=True):
        text_style: dict[str, Any] = {"fontsize": 7.5, "parse_math": False, "va": "center"}
        temp_text = axes.text(0, 0, point.label, **text_style)
        width, height = temp_text.get_window_extent().size
        temp_text.remove()
        for dx, dy in _LABEL_OFFSETS:
            alignment = "center" if dx == 0 else "left" if dx > 0 else "right"
            anchor_fraction = {"left": 0, "center": 0.5, "right": 1}[alignment]
            left = center_x + dx * pixels_per_point - width * anchor_fraction
            bottom = center_y + dy * pixels_per_point - height / 2
            box = Bbox.from_bounds(left, bottom, width, height)
            is_inside = all(axes.bbox.contains(*corner) for corner in box.get_points())
            if is_inside and not box.count_overlaps(occupied_boxes):
                occupied_boxes.append(box.padded(2 * pixels_per_point, 0.5 * pixels_per_point))
                leader_style = {
                    "arrowstyle": "-",
                    "color": "0.7",
                    "lw": 0.5,
                    "shrinkA": 0,
                    "relpos": (float(dx < 0), 0.5),
                }
                axes.annotate(
                    point.label,
                    (point.x, point.y),
                    (dx, dy),
                    textcoords="offset points",
                    ha=alignment,
                    arrowprops=leader_style if abs(dx) > _MAX_ADJACENT_OFFSET else None,
                    in_layout=False,
                    **text_style,
                )
                break
