"""A search's files as a figure: validation above, and the test below."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib import patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bitmill.config.errors import shorten
from bitmill.report.render.front import NEUTRAL, NOT_SHOWN

_MARKERS: dict[str, dict[str, Any]] = {
    "ring": {"marker": "o", "markersize": 5, "markerfacecolor": "white", "markeredgewidth": 1.2},
    "dot": {"marker": "o", "markersize": 5.5},
    "cross": {"marker": "X", "markersize": 7, "markeredgewidth": 0},
    "square": {"marker": "s", "markersize": 6},
    "star": {"marker": "*", "markersize": 15, "markeredgecolor": "white", "markeredgewidth": 0.6},
    "below": {"marker": "v", "markersize": 5.5},
}
_OUTLINED: dict[str, Any] = {"path_effects": [patheffects.withStroke(linewidth=2, foreground="white")]}
_SIDES = {
    "above": ((0, 7), "center", "bottom"),
    "left": ((-5, 4), "right", "bottom"),
    "right": ((7, 1), "left", "bottom"),
}
"""Of a label: its offset and its alignments."""
_LETTERS_A_LINE = 92


def front_figure(front: dict[str, Any], sentence: str) -> Figure:
    panels, legend = front["panels"], front["legend"]
    title = textwrap.wrap(sentence, _LETTERS_A_LINE, max_lines=4)
    labels = [shorten(each["label"], 56) for each in legend]
    fitting = (
        each for each in range(len(labels), 1, -1) if _legend_letters(labels, each) <= _LETTERS_A_LINE + 20
    )
    columns = next(fitting, 1)
    heights = [2.4, 1.8][: len(panels)]
    height = sum(heights) + 0.5 + 0.17 * (len(title) + math.ceil(len(labels) / columns))
    figure = Figure(figsize=(6.75, height), layout="constrained")
    figure.suptitle("\n".join(title), x=0.01, ha="left", fontsize=8.5, fontweight="bold", linespacing=1.4)
    if not panels:
        return figure
    grid = figure.subplots(
        len(panels), len(panels[0]), squeeze=False, sharex="col", sharey="row", height_ratios=heights
    )
    for row, charts in zip(grid, panels, strict=True):
        for axes, chart in zip(row, charts, strict=True):
            _draw_scales(axes, chart, len(charts))
            _draw_limits(axes, chart)
            _draw_files(axes, chart)
            axes.label_outer()
            axes.tick_params(labelbottom=True)
        row[0].set_title(charts[0]["title"], loc="left", fontsize=8.5)
    figure.align_ylabels()
    handles = [Line2D([], [], ls="", color=each["colour"], **_MARKERS[each["symbol"]]) for each in legend]
    if handles:
        spacing: dict[str, Any] = {"handletextpad": 0.2, "columnspacing": 1.4}
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, **spacing)
    return figure


def _legend_letters(labels: list[str], columns: int) -> int:
    return sum(max(map(len, each)) + 7 for each in np.array_split(labels, columns))


def _draw_scales(axes: Axes, chart: dict[str, Any], columns: int) -> None:
    (left, right), (low, high) = chart["x_range"], chart["y_range"]
    axes.set(xscale="log", xlim=(left, right), ylim=(low, high))
    axes.set(xlabel=chart["x_title"], ylabel=chart["y_title"])
    decades = math.log10(right / left) * columns
    multiples = (1, 2, 5) if decades < 3.2 else (1, 3) if decades < 5 else (1,)
    is_narrow = right / left < 5
    locator = ticker.MaxNLocator(4) if is_narrow else ticker.LogLocator(subs=multiples, numticks=20)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    unit = chart["unit"]
    axes.xaxis.set_major_formatter("{x:g} ms" if unit == "ms" else ticker.EngFormatter(unit))
    ticks = ticker.MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(low, high)
    least = low if chart["least"] is None else chart["least"] - 0.05 * (high - low)
    axes.set_yticks([each for each in ticks if least <= each <= min(high, chart["most"] or high)])


def _draw_limits(axes: Axes, chart: dict[str, Any]) -> None:
    """What they rule out is shaded."""
    words: dict[str, Any] = {"textcoords": "offset points", "fontsize": 7.5}
    level = chart["level"]
    axes.hlines(level["at"], level["start"], chart["x_range"][1], color=NEUTRAL, linewidth=0.6, zorder=1.5)
    if limit := chart["limit"]:
        axes.axvspan(limit["at"], chart["x_range"][1], color=NEUTRAL, alpha=0.12, linewidth=0)
        axes.axvline(limit["at"], color="#334155", linestyle="--", linewidth=0.9)
        is_left = limit["at"] ** 2 < math.prod(chart["x_range"])
        place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "ha": "left" if is_left else "right"}
        if chart["split"] == "validation":
            axes.annotate(limit["text"], (limit["at"], 0), (4 if is_left else -4, 3), **place, **words)
    if tolerance := chart["tolerance"]:
        axes.axhspan(chart["y_range"][0], tolerance["at"], color=NOT_SHOWN, alpha=0.08, linewidth=0)
        axes.axhline(tolerance["at"], color=NOT_SHOWN, linestyle="--", linewidth=0.9)
        place = {"xycoords": ("axes fraction", "data"), "ha": "right", "color": NOT_SHOWN}
        axes.annotate(tolerance["text"], (1, tolerance["at"]), (-3, 3), **place, **words)


def _draw_files(axes: Axes, chart: dict[str, Any]) -> None:
    for line in chart["lines"]:
        style = ":" if line["is_dotted"] else "-"
        axes.plot(*zip(*line["points"], strict=True), style, color=line["colour"], linewidth=1.3)
    for mark in chart["marks"]:
        x, y, colour, symbol = (mark[key] for key in ("x", "y", "colour", "symbol"))
        if reach := mark["reach"]:
            axes.plot([x, x], reach, color=colour, linewidth=1.3, marker="_", markersize=5)
        axes.plot(x, y, color=colour, zorder=3, **_MARKERS[symbol])
        if mark["label"]:
            offset, ha, va = _SIDES[mark["side"]]
            look = {"color": colour, "fontweight": "bold" if symbol == "star" else None} | _OUTLINED
            label = shorten(mark["label"], 30)
            drawn = axes.annotate(label, (x, y), offset, textcoords="offset points", ha=ha, va=va, **look)
            drawn.set_in_layout(False)
