"""A search of `bitmill minimize` as the dashboard and the report show it."""

from collections import defaultdict
from pathlib import Path
from typing import Any, cast

from bitmill import readable
from bitmill.config.minimize_settings import BASELINE
from bitmill.report.analysis.search_result import LadderRow, SearchResult
from bitmill.report.analysis.studies import Study, searched_runs
from bitmill.report.render.minimize_text import describe_collapse, signed


def search_conclusion(search: SearchResult) -> str:
    if search["status"] == "died":
        return "No answer yet: the search was killed. The same command continues it."
    return search["sentence"]


def tested_settings(search: SearchResult) -> set[str]:
    """Those whose test scores the confirmation has read. Seeing any others would steer the next search."""
    names = {row["name"] for row in search["ladder"] if row["test"]}
    return names and names | {BASELINE}


def _state(search: SearchResult, row: LadderRow) -> str:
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
    failures = (f"{row['name']} failed at {row['error']}" for row in search["ladder"] if row["error"])
    collapses = (describe_collapse(row) for row in search["ladder"] if row.get("collapse"))
    return [*failures, *(each for each in collapses if each not in search["sentence"])]


def describe_changes(changes: dict[str, Any]) -> str:
    return " ".join(f"{key}={readable.setting(value)}" for key, value in changes.items())


def ladder_rows(search: SearchResult) -> list[dict[str, Any]]:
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
    for each in rows:
        validation, test = each.get("validation") or {}, each.get("test") or {}
        each["texts"] = {
            search["cost"]: readable.amount(search["cost"], each["cost"]),
            "saving": readable.times(each["saving"]) if each.get("saving") else "",
            "validation": signed(validation.get("difference")),
            "test": signed(test.get("difference")),
            "bound": signed(test.get("bound"), is_bound=True),
        }
    return rows


def _texts(study: Study, search: SearchResult) -> dict[str, Any]:
    notes = [
        "Differences are points of accuracy against the baseline. Validation only chooses what to confirm. "
        f"The bound is the test's lower {100 * search['confidence']:g}% limit."
    ]
    if tested_settings(search) and (accuracy := search["baseline"]["accuracy"]) is not None:
        notes.append(f"The baseline scores {accuracy:.2f} on test.")
    return {
        "title": f"{study.name}: lowest {search['cost']} within {readable.points(search['within'])}",
        "conclusion": search_conclusion(search),
        "notes": notes + [f"Left out: {name}: {reason}" for name, reason in search["left_out"].items()],
        "remarks": search["notes"] + setbacks(search),
    }


def search_text(study: Study) -> dict[str, Any]:
    rows = ladder_rows(search := cast(SearchResult, study.search))
    headers = ["setting", *rows[0]["texts"], "result"]
    is_numeric = [0 < place < len(headers) - 1 for place in range(len(headers))]
    cells = [[row["name"], *row["texts"].values(), row["state"]] for row in rows]
    return _texts(study, search) | {"results": {"headers": headers, "is_numeric": is_numeric, "rows": cells}}


def search_data(study: Study) -> dict[str, Any]:
    search, index = cast(SearchResult, study.search), study.index
    runs = defaultdict(list)
    for folder, name in searched_runs(index, search, list(index.runs)).items():
        runs[name].append([index.runs[folder].get("seed", 0), index.key(folder.path)])
    return _texts(study, search) | {
        "name": study.name,
        "status": search["status"],
        "stage": search.get("stage"),
        "cost": search["cost"],
        "within": search["within"],
        "rows": [row | {"runs": sorted(runs[row["name"]])} for row in ladder_rows(search)],
        "files": {kind: str(study.home / Path(file).name) for kind, file in search["files"].items()},
    }
