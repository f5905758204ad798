"""The charts as files for a paper."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bitmill.report.analysis.verdicts import is_in_points
from bitmill.report.render.charts import GREY, figure_name

STYLE: Any = {
    "text.usetex": False,
    "text.parse_math": False,  # Users' labels stay text.
    "pdf.fonttype": 42,  # Publishers refuse the default kind.
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebf0",
}
_LONGEST_LABEL = 60


def figure_files(data: dict[str, Any]) -> dict[str, bytes]:
    """Of the charts in a section's `data`. By name, each as PDF and PNG."""
    files = {}
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, figure in _figures(data):
            for kind in ("pdf", "png"):
                figure.savefig(content := io.BytesIO(), format=kind, dpi=200, bbox_inches="tight")
                files[f"{name}.{kind}"] = content.getvalue()
    return files


def _figures(data: dict[str, Any]) -> Iterator[tuple[str, Figure]]:
    curves, tradeoffs, traffic = data["curves"], data["tradeoffs"], data["traffic"]
    figure, panels = _panels()
    for axes, (metric, lines) in zip(panels, curves.items(), strict=True):
        handles = _draw_curves(axes, metric, lines)
    has_bands = any(line["margin"] for lines in curves.values() for line in lines)
    yield "curves", _with_legend(figure, handles, "Bands are 95% intervals over seeds only." * has_bands)
    for chart in (chart for chart in tradeoffs if chart["points"]):
        figure, panels = _panels()
        handles = _draw_tradeoff(panels[0], chart, "val", data["metrics"]["val"])
        _draw_tradeoff(panels[1], chart, "test", data["metrics"]["test"])
        yield figure_name(chart["title"]), _with_legend(figure, handles, data["chart_note"])
    if chart := data["labels"]:
        figure, panels = _panels(len(chart["metrics"]))
        handles = {}
        for axes, split in zip(panels, chart["metrics"], strict=True):
            handles |= _draw_labels(axes, chart, split)
        yield "labels", _with_legend(figure, handles, data["chart_note"])
    if traffic:
        figure, panels = _panels(len(traffic))
        for axes, chart in zip(panels, traffic, strict=True):
            handles = _draw_traffic(axes, chart)
        yield "traffic", _with_legend(figure, handles)


def _panels(count: int = 2) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(6.75, 2.6), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _with_legend(figure: Figure, handles: dict[str, Any], note: str = "") -> Figure:
    labels = [
        each if len(each) <= _LONGEST_LABEL else "\n".join(textwrap.wrap(each, _LONGEST_LABEL, max_lines=4))
        for each in handles
    ]
    if labels:
        columns = max(1, min(len(labels), 110 // (max(map(len, labels)) + 8)))
        figure.legend(
            list(handles.values()),
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            ncols=columns,
            frameon=False,
            title=note or None,
        )
    return figure


def _name_axes(axes: Axes, x_title: str, metric: str) -> None:
    """Called last, since it also keeps an accuracy's axis between 0 and 100."""
    axes.set(xlabel=x_title, ylabel=metric)
    if is_in_points(metric):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, 0), min(high, 100))
        for line in axes.lines:  # A point at 100 stays whole.
            line.set_clip_on(line.get_marker() in ("", "None"))


def _draw_line(axes: Axes, line: dict[str, Any], width: float) -> Any:
    style, marker = "-" if line["is_whole"] else "--", "." if len(line["x"]) == 1 else ""
    return axes.plot(line["x"], line["y"], style, color=line["colour"], linewidth=width, marker=marker)[0]


def _draw_curves(axes: Axes, metric: str, curves: list[dict[str, Any]]) -> dict[str, Any]:
    handles = {curve["label"]: _draw_line(axes, curve, 1.2) for curve in curves}
    if any(each["has_diverged"] for each in curves):
        axes.set_ylim(0, 1.05 * max(y for each in curves if not each["has_diverged"] for y in each["y"]))
    axes.set_ylim(axes.get_ylim())  # The wide intervals of early epochs would flatten the rest.
    for curve in (curve for curve in curves if curve["margin"]):
        y, margin = np.array(curve["y"]), np.array(curve["margin"])
        axes.fill_between(curve["x"], y - margin, y + margin, color=curve["colour"], alpha=0.13, linewidth=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    _name_axes(axes, "Epoch", metric)
    return handles


def _draw_labels(axes: Axes, chart: dict[str, Any], split: str) -> dict[str, Any]:
    handles: dict[str, Any] = {}
    front = []
    for line in chart["lines"]:
        points, colour = [each for each in line["points"] if each[split]], line["colour"]
        style: dict[str, Any] = {"color": colour, "markersize": 3.5, "zorder": 3 if line["is_named"] else 2}
        for point in points:
            face = colour if point["is_whole"] else "white"
            mean, margin = point[split]
            axes.errorbar(point["labels"], mean, margin, fmt="o", mfc=face, linewidth=0.9, **style)
        whole = [each for each in points if each["is_whole"]]
        [drawn] = axes.plot(*_positions(whole, split), "o-", linewidth=1.2, **style)
        handles |= {line["label"]: drawn} if line["is_named"] else {}
        front += [each for each in points if each["is_on_front"]]
    if front:
        [handles["Pareto front, by validation"]] = axes.plot(
            *_positions(front, split), "o", color="#64748b", mfc="none", markersize=8, markeredgewidth=0.6
        )
    _log_axis(axes, ticker.FixedLocator(chart["ticks"]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    _name_axes(axes, "Labels", chart["metrics"][split])
    return handles


def _positions(points: list[dict[str, Any]], split: str) -> tuple[list[float], list[float]]:
    return [each["labels"] for each in points], [each[split][0] for each in points]


def _log_axis(axes: Axes, locator: ticker.Locator) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.xaxis.set_major_locator(locator)


def _draw_traffic(axes: Axes, chart: dict[str, Any]) -> dict[str, Any]:
    handles: dict[str, Any] = {}
    for line in chart["lines"]:
        handles.setdefault(line["label"], _draw_line(axes, line, 0.9))
    for level in chart["targets"]:
        handles["Target"] = axes.axhline(level, linestyle=":", color="#64748b", linewidth=1)
    if chart["is_log"]:
        _log_axis(axes, ticker.LogLocator(numticks=6))
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
    axes.xaxis.set_major_formatter(ticker.EngFormatter("B"))
    _name_axes(axes, chart["title"], chart["metric"])
    return handles


def _draw_tradeoff(axes: Axes, chart: dict[str, Any], split: str, metric: str) -> dict[str, Any]:
    handles = {}
    for point in (point for point in chart["points"] if point[split]):
        (mean, margin), colour = point[split], point["colour"]
        style: dict[str, Any] = {"color": colour, "mfc": colour if point["counts"] else "white", "zorder": 3}
        drawn = axes.errorbar(point["cost"], mean, margin, fmt="o", markersize=4.5, linewidth=0.9, **style)
        if colour != GREY:
            handles[point["label"]] = drawn.lines[0]
    if front := [each for place in chart["front"] if (each := chart["points"][place])[split]]:
        costs, scores = [each["cost"] for each in front], [each[split][0] for each in front]
        [handles["Pareto front, by validation"]] = axes.step(
            costs, scores, ":", where="post", color="#64748b", linewidth=1
        )
    if chart["is_log"]:
        _log_axis(axes, ticker.LogLocator(subs=(1, 3), numticks=6))
    else:
        axes.set_xlim(0, 1.1 * max(each["cost"] for each in chart["points"]))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
    unit = chart["unit"]
    axes.xaxis.set_major_formatter("{x:g} ms" if unit == "ms" else ticker.EngFormatter(unit))
    _name_axes(axes, chart["title"], metric)
    return handles
