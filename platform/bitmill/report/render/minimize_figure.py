"""What `bitmill minimize` tried, as a figure."""

import io
import warnings
from typing import Any, cast

from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bitmill import readable
from bitmill.config.errors import shorten
from bitmill.costs import COSTS
from bitmill.report.analysis.search_result import SearchResult, is_about_file
from bitmill.report.render.figures import STYLE
from bitmill.report.render.front import front_data
from bitmill.report.render.front_figure import front_figure

_VALIDATION, _CONFIRMED, _NOT_SHOWN, _GREY = "#3566b0", "#17804d", "#c2410c", "#6b7280"
_TOLERANCES_SHOWN = 4
"""A setting that loses more is drawn at the edge, since it would flatten all others."""


def draw_search(result: dict[str, Any]) -> bytes:
    """A PNG."""
    search = cast(SearchResult, result)
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if is_about_file(search):
            figure = front_figure(front_data(search), search["sentence"])
        else:
            figure = _ladder_figure(result)
        figure.savefig(content := io.BytesIO(), format="png", dpi=200)
    return content.getvalue()


def _ladder_figure(result: dict[str, Any]) -> Figure:
    """With a row for each setting: its cost, and its difference from the baseline."""
    rows, within = result["ladder"], result["within"]
    figure = Figure(figsize=(6.75, 1.3 + 0.24 * (len(rows) + 1)), layout="constrained")
    costs, differences = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    _draw_costs(costs, result)
    differences.axvline(0, color=_GREY, linewidth=0.8)
    differences.axvline(-within, color=_NOT_SHOWN, linestyle="--", linewidth=0.8, label="Tolerance")
    differences.set_xlabel("Accuracy against the baseline, in points")
    for place, row in enumerate(rows, 1):
        _draw_differences(differences, place, row, -_TOLERANCES_SHOWN * within, result["confidence"])
    handles, labels = differences.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    columns = 2 if len(legend) > 3 else 3
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _draw_costs(axes: Axes, result: dict[str, Any]) -> None:
    answer, rows = (result["answer"] or {}).get("name"), [result["baseline"], *result["ladder"]]
    colours = [_CONFIRMED if row["name"] == answer else "#b8c0cc" for row in rows]
    bars = axes.barh(range(len(rows)), [row["cost"] or 0 for row in rows], 0.6, color=colours)
    axes.bar_label(bars, [readable.amount(result["cost"], row["cost"]) for row in rows], padding=3)
    axes.set_yticks(range(len(rows)), [shorten(row["name"], 40) for row in rows])
    axes.set(xlabel=COSTS[result["cost"]].title, ylim=(len(rows) - 0.5, -0.5))
    axes.margins(x=0.35)
    axes.xaxis.set_major_locator(ticker.NullLocator())
    axes.grid(False)


def _draw_differences(axes: Axes, place: int, row: dict[str, Any], edge: float, confidence: float) -> None:
    if row["error"]:
        axes.annotate(
            "a run failed", (0.02, place), xycoords=("axes fraction", "data"), va="center", color=_GREY
        )
    if found := row["validation"]:
        difference, height = found["difference"], place - 0.15 * bool(row["test"])
        if difference >= edge:
            axes.plot(difference, height, "o", color=_VALIDATION, fillstyle="none", label="Validation")
        else:
            axes.plot(edge, height, "<", color=_VALIDATION, fillstyle="none")
            text = readable.points(round(difference, 1))
            axes.annotate(text, (edge, height), (6, 0), textcoords="offset points", va="center", color=_GREY)
    if test := row["test"]:
        colour, verdict = (_CONFIRMED, "confirmed") if test["confirmed"] else (_NOT_SHOWN, "not shown")
        whisker = [[test["difference"] - test["bound"]], [0]]
        label = f"Test and its {100 * confidence:g}% bound: {verdict}"
        axes.errorbar(test["difference"], place + 0.15, xerr=whisker, fmt="o", color=colour, label=label)
