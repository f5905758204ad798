"""A search of `bitmill minimize` as the dashboard and the report show it."""

from collections import defaultdict
from pathlib import Path
from typing import Any, cast

from bitmill import readable
from bitmill.config.minimize_settings import BASELINE
from bitmill.report.analysis.search_result import (
    LadderRow,
    MethodResult,
    SearchResult,
    is_about_file,
    tested_settings,
)
from bitmill.report.analysis.studies import Study, searched_runs
from bitmill.report.render.basis import counted_size, describe_sizes
from bitmill.report.render.file_rows import describe_goal, file_notes, file_rows
from bitmill.report.render.front import front_data
from bitmill.report.render.minimize_text import describe_collapse, signed

FILE_TITLES = {
    "model": "Model",
    "to_label": "To label",
    "photos_to_label": "Photos to label",
    "card": "Model card",
    "download": "Download",
    "weights": "Weights",
    "answer": "Settings",
    "baseline": "Baseline",
    "figure": "Figure",
}
"""By kind, the most wanted first."""


def search_conclusion(search: SearchResult) -> str:
    if search["status"] == "died":
        return "No answer yet: the search was killed. The same command continues it."
    return search["sentence"]


def _state(search: MethodResult, row: LadderRow) -> str:
    if search["answer"] and search["answer"]["name"] == row["name"]:
        return "answer"
    if row["error"]:
        return "failed"
    if row.get("collapse"):
        return "collapsed"
    if row["test"]:
        return "confirmed" if row["test"]["confirmed"] else "not shown"
    if search["status"] == "running" and row["name"] in search.get("training", ()):
        return "confirming" if search.get("stage") == "confirmation" else "training"
    return "tried" if row["validation"] else "unfinished" if row["run_ids"] else "not tried"


def setbacks(search: SearchResult) -> list[str]:
    """The failures and collapses that its sentence does not name."""
    failed = "failed:" if is_about_file(search) else "failed at"
    failures = (f"{row['name']} {failed} {row['error']}" for row in search["ladder"] if row["error"])
    collapses = (describe_collapse(row) for row in search["ladder"] if row.get("collapse"))
    return [*failures, *(each for each in collapses if each not in search["sentence"])]


def describe_changes(changes: dict[str, Any]) -> str:
    return " ".join(f"{key}={readable.setting(value)}" for key, value in changes.items())


def ordered_files(search: SearchResult) -> dict[str, str]:
    """By kind. One that is of two kinds comes once."""
    kinds = {search["files"][kind]: kind for kind in reversed(FILE_TITLES) if kind in search["files"]}
    return {kind: search["files"][kind] for kind in FILE_TITLES if kind in kinds.values()}


def ladder_rows(search: SearchResult) -> list[dict[str, Any]]:
    if is_about_file(search):
        return [row | {"changes": describe_changes(row["changes"])} for row in file_rows(search)]
    cost = search["baseline"]["cost"]
    rows: list[dict[str, Any]] = [{"name": BASELINE, "state": BASELINE, "cost": cost, "changes": ""}]
    for row in search["ladder"]:
        own = {
            key: each for key, each in row.items() if key in ("name", "cost", "saving", "validation", "test")
        }
        own |= {"state": _state(search, row), "changes": describe_changes(row["changes"])}
        if own["state"] == "answer" and search["answer"]:  # The sentence has what the confirmation measured.
            own |= {"cost": search["answer"]["cost"], "saving": search["saving"]}
        rows.append(own)
    losses = {row["name"]: f"loses {lost}" for row in search["ladder"] if (lost := row.get("lost_class"))}
    for each in rows:
        each["result"] = losses.get(each["name"], each["state"])
        validation, test = each.get("validation") or {}, each.get("test") or {}
        each["texts"] = {
            search["cost"]: readable.amount(search["cost"], each["cost"]),
            "saving": readable.times(each["saving"]) if each.get("saving") else "",
            "validation": signed(validation.get("difference")),
            "test": signed(test.get("difference")),
            "bound": signed(test.get("bound"), is_bound=True),
        }
    return rows


def _goal(search: SearchResult) -> str:
    within = f" within {readable.points(search['within'])}" if search["within"] else ""
    if is_about_file(search):
        return describe_goal(search["cost"], search["within"], search["under"]) + within
    return f"lowest {search['cost']}{within}"


def _notes(search: SearchResult) -> list[str]:
    if is_about_file(search):
        return list(file_notes(search))
    notes = [
        "Differences are points of accuracy against the baseline. Validation only chooses what to confirm. "
        f"The bound is the test's lower {100 * search['confidence']:g}% limit."
    ]
    if tested_settings(search) and (accuracy := search["baseline"]["accuracy"]) is not None:
        notes.append(f"The baseline scores {accuracy:.2f} on test.")
    if search["status"] != "finished":
        notes.append("Test scores stay hidden until the end.")
    return notes


def _basis(study: Study, search: SearchResult) -> list[str]:
    """What was left out is among its remarks."""
    size = counted_size((study.index.runs[each] for each in study.ladder_runs), "val")
    sizes = {"val": size} if size else {}
    if images := search.get("test_images"):
        sizes["test"] = images, search.get("test_groups", images)
    return list(filter(None, [" ".join(describe_sizes(sizes))]))


def _texts(study: Study, search: SearchResult) -> dict[str, Any]:
    left_out = [f"Left out: {name}: {reason}" for name, reason in search["left_out"].items()]
    return {
        "title": f"{study.name}: {_goal(search)}",
        "conclusion": search_conclusion(search),
        "notes": _notes(search) + left_out,
        "remarks": search["notes"] + setbacks(search),
    }


def search_text(study: Study) -> dict[str, Any]:
    rows = ladder_rows(search := cast(SearchResult, study.search))
    headers = ["file" if is_about_file(search) else "setting", *rows[0]["texts"], "result"]
    is_numeric = [0 < place < len(headers) - 1 for place in range(len(headers))]
    cells = [[row["name"], *row["texts"].values(), row["result"]] for row in rows]
    return _texts(study, search) | {"results": {"headers": headers, "is_numeric": is_numeric, "rows": cells}}


def search_data(study: Study) -> dict[str, Any]:
    search, index = cast(SearchResult, study.search), study.index
    runs = defaultdict(list)
    for folder, name in searched_runs(index, search, list(index.runs)).items():
        runs[name].append([index.runs[folder].get("seed", 0), index.key(folder.path)])
    return _texts(study, search) | {
        "name": study.name,
        "status": search["status"],
        "basis": _basis(study, search),
        "stage": search.get("stage"),
        "cost": search["cost"],
        "within": search["within"],
        "rows": [row | {"runs": sorted(runs[row["name"]])} for row in ladder_rows(search)],
        "folder": str(study.home),
        "files": [[FILE_TITLES[kind], Path(file).name] for kind, file in ordered_files(search).items()],
        "front": front_data(search) | {"goal": _goal(search)} if is_about_file(search) else None,
    }
