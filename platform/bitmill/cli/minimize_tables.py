"""The ladder of `minimize`: as `check` plans it, and with what the search found."""

import shlex
from collections.abc import Iterator
from typing import Any

from rich.console import Console

from bitmill import readable
from bitmill.cli.tables import plain_table, short_path, show_run
from bitmill.report.render.minimize_text import amount, describe_collapse, signed, times

_FILES = {"answer": "Settings", "model": "Model", "figure": "Figure"}


def show_ladder(console: Console, planned: dict[str, Any]) -> None:
    cost = planned["cost"]
    table = plain_table(["setting to try", "changes"], [cost, "saving"])
    table.add_row("baseline", "", amount(cost, planned["baseline"]["cost"]), "")
    for row in planned["ladder"]:
        changes = " ".join(f"{key}={readable.setting(value)}" for key, value in row["changes"].items())
        table.add_row(row["name"], changes, *_cost_cells(cost, row))
    console.print(table)
    for name, reason in planned["left_out"].items():
        console.print(f"Left out: {name}: {reason}", style="dim", soft_wrap=True)
    if planned["screens"]:
        console.print("Each setting is first trained once, which puts them in order.", soft_wrap=True)
    tolerance, seconds = readable.points(planned["within"]), readable.duration(planned["estimated_seconds"])
    console.print(
        f"bitmill minimize would lower {cost} within {tolerance}, in about {planned['runs']} runs. "
        f"Their training takes about {seconds} on this machine, without validation and start-up.",
        soft_wrap=True,
    )
    for warning in planned["warnings"]:
        console.print(warning, style="yellow", soft_wrap=True)


def _cost_cells(cost: str, row: dict[str, Any]) -> tuple[str, str]:
    return amount(cost, row["cost"]), times(row["saving"]) if row["saving"] else ""


def show_search(console: Console, result: dict[str, Any]) -> None:
    if "ladder" not in result:  # It is the summary of a run whose failure ended the command.
        return show_run(console, result)
    cost, baseline = result["cost"], result["baseline"]
    table = plain_table(["setting"], [cost, "saving", "validation", "test", "bound"])
    table.add_column("")
    accuracy = "" if baseline["accuracy"] is None else f"scores {baseline['accuracy']:.2f} on test"
    table.add_row("baseline", amount(cost, baseline["cost"]), "", "", "", "", accuracy)
    answer = (result["answer"] or {}).get("name")
    for row in result["ladder"]:
        validation, test = row["validation"] or {}, row["test"] or {}
        table.add_row(
            row["name"],
            *_cost_cells(cost, row),
            signed(validation.get("difference")),
            signed(test.get("difference")),
            signed(test.get("bound"), is_bound=True),
            "answer" if row["name"] == answer else _verdict(row),
            style="bold" if row["name"] == answer else "" if row["run_ids"] else "dim",
        )
    console.print(table)
    for line in _footnotes(result):
        console.print(line, style="dim", soft_wrap=True)
    for note in result["notes"]:
        console.print(note, style="yellow", soft_wrap=True)
    console.print(f"\n{result['sentence']}", style="bold", soft_wrap=True)


def _verdict(row: dict[str, Any]) -> str:
    if row["error"]:
        return "failed"
    if row["collapse"]:
        return "collapsed"
    if row["test"]:
        return "confirmed" if row["test"]["confirmed"] else "not shown"
    return "" if row["run_ids"] else "not tried"


def _footnotes(result: dict[str, Any]) -> Iterator[str]:
    yield "Differences are in points of accuracy against the baseline. The bound is the test's lower limit."
    for row in result["ladder"]:
        if row["error"]:
            yield f"{row['name']} failed at {row['error']}"
        if row["collapse"] and describe_collapse(row) not in result["sentence"]:
            yield describe_collapse(row)
    for key, file in result["files"].items():
        yield f"{_FILES[key]}: {shlex.quote(short_path(file))}"
