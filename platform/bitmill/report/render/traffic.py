"""The validation score against the bytes exchanged so far, as plain values for the page and the figures."""

from typing import Any

from bitmill.report.analysis.comparison import Section
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import score_at
from bitmill.report.analysis.targets import target_of
from bitmill.report.render.charts import COLOURS, coloured_groups
from bitmill.runs.folder import RunFolder, has_exchanged

_DIRECTIONS = {"Bytes uploaded": ("bytes/up",), "Bytes both ways": ("bytes/up", "bytes/down")}


def _points(index: Index, folder: RunFolder, metric: str, counts: tuple[str, ...]) -> dict[str, list[float]]:
    pairs = [
        (sum(line.get(name, 0) for name in counts), score)
        for line in index.validations(folder)
        if (score := score_at(line, metric)) is not None
    ]
    pairs = [pair for pair in pairs if pair[0] > 0]  # A logarithmic axis has no place for the others.
    return {"x": [sent for sent, _ in pairs], "y": [score for _, score in pairs]}


def traffic_charts(index: Index, section: Section) -> list[dict[str, Any]]:
    """One for each direction, or none if no leading group exchanged anything.

    Each seed has its own line. A mean would end with the first seed to stop, short of the others' target.
    """
    colours = coloured_groups(section)
    runs = [
        (group, folder, run)
        for group in section.groups
        for folder, run in group.runs.items()
        if group.id in colours and has_exchanged(run)
    ]
    targets = [target_of(run) for _, _, run in runs]
    aimed_at = {name for target in targets for name in target if name.startswith("val/")}
    metric = min(aimed_at) if aimed_at and section.metric not in aimed_at else section.metric
    levels, charts = sorted({target[metric] for target in targets if metric in target}), []
    for title, counts in _DIRECTIONS.items():
        lines, sizes = [], list[float]()
        for group, folder, run in runs:
            if (points := _points(index, folder, metric, counts))["x"]:
                about = {"label": group.label, "seed": run["seed"], "colour": colours[group.id]}
                lines.append(about | {"is_whole": run["status"] == "finished"} | points)
                sizes += points["x"]
        if lines:
            is_log = max(sizes) > 30 * min(sizes)
            charts.append(
                {"title": title, "metric": metric, "is_log": is_log, "targets": levels, "lines": lines}
            )
    return charts


def run_traffic(index: Index, folder: RunFolder) -> dict[str, Any] | None:
    """One run's chart, with a line for each direction. None if it exchanged nothing."""
    run = index.runs[folder]
    metric, target = run["metric"], target_of(run)
    lines: list[dict[str, Any]] = [
        {"label": title, "colour": colour, "is_whole": True} | _points(index, folder, metric, counts)
        for (title, counts), colour in zip(_DIRECTIONS.items(), COLOURS, strict=False)
    ]
    if not has_exchanged(run) or not lines[0]["x"]:
        return None
    levels = [target[metric]] if metric in target else []
    is_log = max(lines[1]["x"]) > 30 * min(lines[0]["x"])
    return {"title": "Bytes so far", "metric": metric, "is_log": is_log, "targets": levels, "lines": lines}
