"""The ladder of `minimize`: as `check` plans it, and with what the search found."""

import shlex
from typing import Any, cast

from rich.console import Console

from bitmill import readable
from bitmill.cli.run_tables import show_run
from bitmill.cli.tables import plain_table, say, short_path
from bitmill.report.analysis.search_result import SearchResult
from bitmill.report.render.search_view import describe_changes, ladder_rows, setbacks

_FILES = {
    "answer": "Settings",
    "model": "Model",
    "figure": "Figure",
    "download": "Download",
    "card": "Model card",
}
_FILES |= {
    "weights": "Weights",
    "baseline": "Baseline",
    "to_label": "To label",
    "photos_to_label": "Photos to label",
}
_STYLES = {"answer": "bold", "not tried": "dim"}
_LEGEND = "Differences are in points of accuracy against the baseline. The bound is the test's lower limit."


def show_ladder(console: Console, planned: dict[str, Any]) -> None:
    cost = planned["cost"]
    table = plain_table(["setting to try", "changes"], [cost, "saving"])
    table.add_row("baseline", "", readable.amount(cost, planned["baseline"]["cost"]), "")
    for row in planned["ladder"]:
        saving = readable.times(row["saving"]) if row["saving"] else ""
        table.add_row(
            row["name"], describe_changes(row["changes"]), readable.amount(cost, row["cost"]), saving
        )
    console.print(table)
    say(console, *(f"Left out: {name}: {why}" for name, why in planned["left_out"].items()), style="dim")
    tolerance, seconds = readable.points(planned["within"]), readable.duration(planned["estimated_seconds"])
    say(
        console,
        "Each setting is first trained once, which puts them in order." * planned["screens"],
        f"bitmill minimize would lower {cost} within {tolerance}, in about {planned['runs']} runs. "
        f"Their training takes about {seconds} on this machine, without validation and start-up.",
    )
    say(console, *planned["warnings"], style="yellow")


def show_search(console: Console, result: dict[str, Any]) -> None:
    if "ladder" not in result:  # It is the summary of a run whose failure ended the command.
        return show_run(console, result)
    search, accuracy = cast(SearchResult, result), result["baseline"]["accuracy"]
    rows = ladder_rows(search)
    table = plain_table(["setting"], list(rows[0]["texts"]))
    table.add_column("")
    words = {"baseline": "" if accuracy is None else f"scores {accuracy:.2f} on test", "tried": ""}
    for row in rows:
        state = row["state"]
        table.add_row(row["name"], *row["texts"].values(), words.get(state, state), style=_STYLES.get(state))
    console.print(table)
    files = (f"{_FILES[key]}: {shlex.quote(short_path(file))}" for key, file in result["files"].items())
    say(console, _LEGEND, *setbacks(search), *files, style="dim")
    say(console, *result["notes"], style="yellow")
    say(console, f"\n{result['sentence']}", style="bold")
