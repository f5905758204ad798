"""A search's files, accuracy against cost, as plain values. The page and the figure file both draw these.

Validation and test each have their own charts, one for each cost that was asked about.
"""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from bitmill import readable
from bitmill.config.minimize_settings import BASELINE
from bitmill.costs import COSTS, MODEL_BYTES
from bitmill.report.analysis.search_result import FileResult, FileRow
from bitmill.report.render.charts import GREY
from bitmill.report.render.file_rows import asked_costs, baseline_on_test, files_of, is_answer, on_validation
from bitmill.report.render.minimize_text import signed

CONFIRMED, NOT_SHOWN, NEUTRAL = "#16995a", "#dc4a26", "#6b7891"
_COLOURS = ("#3b74e8", "#a155e8", "#d18a00", "#0d9db8", "#dd4f9b", "#96704a", "#6366a8")
"""Of the networks. None is like that of a verdict."""
_POINTS_SHOWN, _TOLERANCES_SHOWN = 10, 4
"""A file that loses more is drawn at the edge, since it would flatten all others."""

Symbol = Literal["ring", "dot", "cross", "square", "star", "below"]


@dataclass(frozen=True)
class _Mark:
    name: str
    y: float
    text: str
    """Its figures, for a tooltip."""
    symbol: Symbol
    colour: str
    label: str = ""
    reach: tuple[float, float] | None = None
    """Of its bound or interval."""


@dataclass
class _Panel:
    split: str
    title: str
    y_title: str
    marks: list[_Mark]
    floor: float = -math.inf
    level: float = 0
    """The baseline's."""
    tolerance: float | None = None
    lines: list[tuple[list[str], str, bool]] = field(default_factory=list)
    """Each with the names of its files, its colour, and whether it is dotted."""


def front_data(search: FileResult) -> dict[str, Any]:
    """It has no panels until files are measured."""
    costs = asked_costs(search)
    files = {
        row["name"]: row
        for row in files_of(search)
        if on_validation(search, row) is not None and all(row["costs"].get(each, 0) > 0 for each in costs)
    }
    if BASELINE not in files:
        return {"panels": [], "legend": []}
    families = {name: _family(name, files) for name in files}
    colours = dict(zip(dict.fromkeys(families.values()), _COLOURS, strict=False))
    panels = [_validation(search, files, {name: colours.get(each, GREY) for name, each in families.items()})]
    for family, colour in colours.items():
        networks = dict.fromkeys(files[name]["network"] for name in files if families[name] == family)
        panels[0].lines += [(_copies(each, files), colour, False) for each in networks]
        panels[0].lines.append(([each for each in networks if each in files], colour, True))
    if baseline_on_test(search) is not None:
        panels.append(_accuracies(search) if search["within"] is None else _differences(search, files))
    return {
        "panels": [[_chart(search, files, panel, cost) for cost in costs] for panel in panels],
        "legend": _legend(colours, panels),
    }


def _family(name: str, files: dict[str, FileRow]) -> str:
    """A network that only gets used to smaller images belongs to the one that it starts from."""
    network = files[name]["network"]
    changes = files[network]["changes"] if network in files else {}
    start = changes.get("init_from")
    return start if "data.image_size" in changes and isinstance(start, str) and start in files else network


def _copies(network: str, files: dict[str, FileRow]) -> list[str]:
    """With its own file, by size on every chart: in the order of their latencies, a line would zigzag."""
    names = (name for name, row in files.items() if row["network"] == network)
    return sorted(names, key=lambda name: files[name]["costs"].get(MODEL_BYTES.name, 0))


def _validation(search: FileResult, files: dict[str, FileRow], colours: dict[str, str]) -> _Panel:
    marks, wanted = [], []
    for name, row in files.items():
        accuracy = on_validation(search, row) or 0.0
        mark = _Mark(name, accuracy, f"{accuracy:.1f}% on validation", "ring", colours[name])
        if is_answer(search, row):
            mark = replace(mark, symbol="star", colour=CONFIRMED, label="answer")
        elif name == BASELINE:
            mark = replace(mark, symbol="square", colour=NEUTRAL, label=BASELINE)
        elif name == search["closest"]:
            mark = replace(mark, label="closest")
        marks.append(mark)
        wanted += [accuracy] * bool(mark.label)
    floor = min(wanted) - max(_POINTS_SHOWN, 2 * (search["within"] or 0))
    return _Panel("validation", "On validation: every file", _y_title(search), marks, floor, marks[0].y)


def _y_title(search: FileResult) -> str:
    return "Accuracy, %" if search["metric"] == "top1" else "Balanced accuracy, %"


def _differences(search: FileResult, files: dict[str, FileRow]) -> _Panel:
    score, within = f"{baseline_on_test(search):.1f}%", search["within"] or 0
    marks = [_Mark(BASELINE, 0, f"{score} on test", "square", NEUTRAL, f"{BASELINE}\n{score}")]
    for name, row in files.items():
        if test := row["test"]:
            difference, bound = test["difference"], test["bound"]
            text = f"{signed(difference)} points on test, bound {signed(bound, is_bound=True)}"
            symbol: Symbol = "star" if is_answer(search, row) else "dot" if test["confirmed"] else "cross"
            label = "" if (lost := row.get("lost_class")) is None else f"loses {lost}"
            colour = CONFIRMED if test["confirmed"] else NOT_SHOWN
            marks.append(_Mark(name, difference, text, symbol, colour, label, (bound, difference)))
    title = f"On test: the tested files, each with its {100 * search['confidence']:g}% bound"
    return _Panel("test", title, "Points against baseline", marks, -_TOLERANCES_SHOWN * within, 0, -within)


def _accuracies(search: FileResult) -> _Panel:
    marks = {}
    looks: tuple[tuple[Symbol, str], ...] = ("square", NEUTRAL), ("star", CONFIRMED)
    for side, look in zip((search["baseline"], search["answer"]), looks, strict=True):
        if side and (accuracy := side["accuracy"]) is not None:
            name, score = side["name"], f"{accuracy:.1f}%"
            marks[name] = _Mark(name, accuracy, f"{score} on test", *look, score, side["interval"])
    title = f"On test: {100 * search['confidence']:g}% intervals"
    return _Panel("test", title, _y_title(search), list(marks.values()), level=baseline_on_test(search) or 0)


def _chart(search: FileResult, files: dict[str, FileRow], panel: _Panel, cost: str) -> dict[str, Any]:
    limit, tolerance = search["under"].get(cost), panel.tolerance
    xs = {name: row["costs"][cost] for name, row in files.items()}
    ends = [*xs.values(), *([limit] if limit else [])]
    room = max(max(ends) / min(ends), 2) ** (0.04 + 0.08 * len(asked_costs(search)))  # For labels.
    answer = next((x for name, x in xs.items() if is_answer(search, files[name])), None)
    chosen = answer or xs.get(search["closest"] or "", xs[BASELINE])
    is_crowded = answer is not None and abs(math.log(xs[BASELINE] / answer, room)) < 1.5
    left = min(min(ends) / room, chosen / room**1.6)
    right = max(max(ends) * room, xs[BASELINE] * room**1.6 * is_crowded)
    ys = [y for each in panel.marks for y in (each.y, *(each.reach or ()))] + [tolerance] * bool(tolerance)
    shown = [y for y in ys if y is not None and y >= panel.floor]
    span = max(max(shown) - min(shown), 1 if tolerance else 3)
    has_edge = len(shown) < len(ys)
    edge = max(shown) - span * (1.2 if has_edge else 1)

    def side(mark: _Mark) -> str:
        """Of its label. A front rises to the right, and so leaves room on the left."""
        if mark.symbol == "below" or (mark.symbol == "square" and is_crowded):
            return "right"
        is_left = mark.symbol in ("star", "ring") or (mark.reach and mark.reach[1] > mark.y)
        return "left" if is_left else "above"

    def placed(mark: _Mark) -> dict[str, Any]:
        amount = readable.amount(cost, xs[mark.name])
        if mark.y < panel.floor:
            figure = f"{mark.y:+.1f}" if tolerance else f"{mark.y:.0f}%"
            mark = replace(mark, y=edge, symbol="below", label=figure, reach=None)
        elif mark.label and panel.split == "validation":
            mark = replace(mark, label=f"{mark.label}\n{amount}")
        reach = mark.reach and [max(each, edge) for each in mark.reach]
        own = {"x": xs[mark.name], "reach": reach, "side": side(mark), "text": f"{amount}, {mark.text}"}
        return asdict(mark) | own

    marks = {each.name: placed(each) for each in panel.marks if each.name in xs}
    lines = (
        ([(marks[each]["x"], marks[each]["y"]) for each in names], colour, is_dotted)
        for names, colour, is_dotted in panel.lines
        if len(names) > 1
    )
    return {
        "split": panel.split,
        "title": panel.title,
        "cost": cost,
        "unit": COSTS[cost].unit if cost in COSTS else "",
        "x_title": f"{COSTS[cost].title if cost in COSTS else cost} (log scale)",
        "x_range": [left, right],
        "y_title": panel.y_title,
        "y_range": [
            edge - (0.22 if search["under"] else 0.14) * span,
            max(shown) + (0.42 if tolerance else 0.33) * span,
        ],
        "most": None if tolerance else 100,  # The room above it is for labels.
        "least": min(shown) if has_edge else None,  # The edge lies below it, and has no scale.
        # It starts where it cannot cross the answer's label.
        "level": {"at": panel.level, "start": left if tolerance else min(chosen, xs[BASELINE])},
        "limit": limit and {"at": limit, "text": f"limit {readable.amount(cost, limit)}"},
        "tolerance": tolerance and {"at": tolerance, "text": f"tolerance: {readable.points(-tolerance)}"},
        "lines": [
            {"points": each, "colour": colour, "is_dotted": is_dotted} for each, colour, is_dotted in lines
        ],
        "marks": sorted(marks.values(), key=lambda each: each["symbol"] == "star"),
    }


def _legend(colours: dict[str, str], panels: list[_Panel]) -> list[dict[str, str]]:
    marks = [mark for panel in panels for mark in panel.marks]
    answer = next((mark.name for mark in marks if mark.symbol == "star"), "")
    drawn = {mark.colour for mark in marks} | {colour for names, colour, _ in panels[0].lines if names[1:]}
    names = {colour: name for name, colour in colours.items()} | {GREY: "other networks"}
    names[colours[BASELINE]] = "from the baseline"
    entries = [("ring", colour, name) for colour, name in names.items() if colour in drawn]
    verdicts = (
        ("star", CONFIRMED, f"answer: {answer}"),
        ("dot", CONFIRMED, "confirmed"),
        ("cross", NOT_SHOWN, "not confirmed"),
    )
    entries += [each for each in verdicts if any(mark.symbol == each[0] for mark in marks)]
    if any(mark.y < panel.floor for panel in panels for mark in panel.marks):
        entries.append(("below", NEUTRAL, "below the chart"))
    return [dict(zip(("symbol", "colour", "label"), each, strict=True)) for each in entries]
