"""The files of a search as the rows of a table. Each number is a file's own, and never its run's."""

from collections.abc import Iterator
from typing import Any

from bitmill import readable
from bitmill.config.minimize_settings import BASELINE
from bitmill.costs import DOWNLOAD_BYTES, LATENCY, MODEL_BYTES
from bitmill.report.analysis.search_result import FileResult, FileRow
from bitmill.report.render.file_text import describe_limits
from bitmill.report.render.minimize_text import signed

_WORDS = {
    MODEL_BYTES.name: ("size", "smallest file", "too large"),
    DOWNLOAD_BYTES.name: ("download", "smallest download", "too large"),
    LATENCY.name: ("latency", "fastest file", "too slow"),
}
"""A cost's heading, the file that has least of it, and one that has too much."""


def _words(cost: str) -> tuple[str, str, str]:
    return _WORDS.get(cost, (cost, f"file with the least {cost}", f"too much {cost}"))


def heading(cost: str) -> str:
    return _words(cost)[0]


def describe_goal(cost: str, within: float | None, limits: dict[str, float]) -> str:
    """Without its tolerance."""
    return f"{'most accurate file' if within is None else _words(cost)[1]} {describe_limits(limits)}".strip()


def asked_costs(search: FileResult) -> list[str]:
    return list(dict.fromkeys([search["cost"], *search["under"]]))


def files_of(search: FileResult) -> list[FileRow]:
    """The baseline's first. None has a test until the search has ended."""
    side, is_over = search["baseline"], search["status"] == "finished"
    baseline = FileRow(
        name=BASELINE,
        network=BASELINE,
        changes={},
        cost=side["cost"],
        costs=side["costs"],
        fits=side["fits"],
        saving=None,
        validation=None if side["validation_accuracy"] is None else {"difference": 0, "seeds": 1},
        test=None,
        is_listed=False,
        error=None,
        run_ids=side.get("run_ids", []),
    )
    return [baseline, *(row if is_over else row | {"test": None} for row in search["ladder"])]


def baseline_on_test(search: FileResult) -> float | None:
    return search["baseline"]["accuracy"] if search["status"] == "finished" else None


def on_validation(search: FileResult, row: FileRow) -> float | None:
    accuracy, found = search["baseline"]["validation_accuracy"], row["validation"]
    return None if accuracy is None or found is None else accuracy + found["difference"]


def is_answer(search: FileResult, row: FileRow) -> bool:
    return search["answer"] is not None and search["answer"]["name"] == row["name"]


def _state(search: FileResult, row: FileRow) -> str:
    name, status = row["name"], search["status"]
    is_awaited = name in search.get("training", ())
    if is_answer(search, row):
        return "answer"
    if row["error"]:
        return "failed"
    if row["test"]:
        return "confirmed" if row["test"]["confirmed"] else "not shown"
    if status == "running" and is_awaited:
        is_measured = search.get("stage") == "measuring"
        return "measuring" if is_measured else "training" if row["run_ids"] else "waiting"
    if row["fits"] is not None:
        return "not reached" if row["is_listed"] else "tried"
    if status == "finished":
        return "not needed"
    return "not tried" if not row["run_ids"] else "unfinished" if is_awaited else "not measured"


def _flaws(search: FileResult, row: FileRow) -> Iterator[str]:
    if row["fits"] is False:
        missed = (cost for cost, limit in search["under"].items() if row["costs"].get(cost, 0) > limit)
        yield from dict.fromkeys(_words(cost)[2] for cost in missed)
    if (lost := row.get("lost_class")) is not None:
        yield f"loses {lost}"


def _result(search: FileResult, row: FileRow, state: str) -> str:
    """A flaw says more than that the file was tried, or failed its test."""
    flaws = list(_flaws(search, row))
    is_said = state == "tried" or (state == "not shown" and flaws)
    return ", ".join([*["closest"] * (row["name"] == search["closest"]), *[state] * (not is_said), *flaws])


def _cells(search: FileResult, row: FileRow, costs: list[str]) -> Iterator[tuple[str, float | None, str]]:
    """Each with its heading, its value and its text."""
    about = "~" * (row["fits"] is None)
    for cost in costs:
        amount = row["costs"].get(cost)
        yield heading(cost), amount, about + readable.amount(cost, amount) if amount else ""
    yield "saving", row["saving"], about + readable.times(row["saving"]) if row["saving"] else ""
    accuracy = on_validation(search, row)
    yield "validation", accuracy, "" if accuracy is None else f"{accuracy:.1f}%"
    if search["within"] is None:  # Only one file is tested, and the notes have its figures.
        return
    test: dict[str, Any] = dict(row["test"] or {})
    yield "test", test.get("difference"), signed(test.get("difference"))
    yield "bound", test.get("bound"), signed(test.get("bound"), is_bound=True)
    for title, key in (("harms", "harmed"), ("helps", "helped")):
        yield title, test.get(key), f"{test[key]:,}" if test else ""
    yield "no label", test.get("unlabelled"), f"{test['unlabelled']:,}" if test.get("unlabelled") else ""


def file_rows(search: FileResult) -> list[dict[str, Any]]:
    """Their `texts` and `values` are by heading, without the columns that would be empty."""
    files = files_of(search)
    costs = list(dict.fromkeys([*asked_costs(search), *(cost for row in files for cost in row["costs"])]))
    cells = [list(_cells(search, row, costs)) for row in files]
    filled = {title for own in cells for title, _, text in own if text}
    return [
        {"name": row["name"], "network": row["network"], "state": (state := _state(search, row))}
        | {"result": _result(search, row, state), "changes": row["changes"]}
        | {"values": {title: value for title, value, _ in own if title in filled}}
        | {"texts": {title: text for title, _, text in own if title in filled}}
        for row, own in zip(files, cells, strict=True)
    ]


def file_notes(search: FileResult) -> Iterator[str]:
    """What the table's columns mean, and the test's figures that have no column."""
    files, accuracy = files_of(search), baseline_on_test(search)
    tests = [row["test"] for row in files if row["test"]]
    if search["status"] != "finished":
        yield "A cost with ~ is expected, and not yet measured. Test scores stay hidden until the end."
    if search["metric"] != "top1":
        yield "Accuracies are balanced: each class counts the same."
    if accuracy is None or not tests:
        return
    unlabelled = search.get("unlabelled_test_images", 0)
    labelled = readable.count(search.get("test_images", 0) - unlabelled, "image")
    basis = f", counting only the {labelled} that came with labels" * bool(unlabelled)
    baseline = f"On test, the baseline scores {accuracy:.1f}%{basis}."
    if search["within"] is None:
        harmed, helped = readable.count(tests[0]["harmed"], "image"), tests[0]["helped"]
        yield f"{baseline} The answer harms {harmed}, and helps {helped:,}."
    else:
        level = f"{100 * search['confidence']:g}%"
        yield f"{baseline} 'test' is in points against it, with its lower {level} bound."
    yield "A file harms the test images that only the baseline gets right, and helps those that only it does."
    if any(each["unlabelled"] for each in tests):
        yield "'no label' counts the unlabelled photos on which the two disagree. 'test' takes them for harm."
    if search["within"] and search["answer"] and not all(each["confirmed"] for each in tests):
        yield "The next file failed its test, so the answer claims the tolerance, and not its own bound."
