"""The ladder of `minimize`: as `check` plans it, and with what the search found."""

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, cast

from rich.console import Console

from bitmill import readable
from bitmill.cli.run_tables import show_run
from bitmill.cli.tables import plain_table, say, short_path
from bitmill.config.minimize_settings import BASELINE
from bitmill.report.analysis.search_result import FileResult, MethodResult, SearchResult, is_about_file
from bitmill.report.render.file_rows import describe_goal, file_notes, file_rows, heading
from bitmill.report.render.search_view import (
    FILE_TITLES,
    describe_changes,
    ladder_rows,
    ordered_files,
    setbacks,
)

_STYLES = {"answer": "bold", "not tried": "dim"}
_LEGEND = "Differences are in points of accuracy against the baseline. The bound is the test's lower limit."
_TELLING = ("data.image_size", "model.stages", "recipe.bits", "recipe.max_bytes", "recipe.max_download_bytes")
"""Of many changes, these come first. Then come those in which the settings differ most."""
_LETTERS_OF_CHANGES = 46


def show_ladder(console: Console, planned: dict[str, Any]) -> None:
    show = _show_planned_files if planned["claim"] == "file" else _show_planned_settings
    sentences = show(console, planned)
    say(console, *(f"Left out: {name}: {why}" for name, why in planned["left_out"].items()), style="dim")
    say(console, *sentences)
    say(console, *planned["warnings"], style="yellow")


def _show_planned_settings(console: Console, planned: dict[str, Any]) -> list[str]:
    """Returns what the command would do."""
    cost = planned["cost"]
    table = plain_table(["setting to try", "changes"], [cost, "saving"])
    table.add_row(BASELINE, "", readable.amount(cost, planned["baseline"]["cost"]), "")
    for row in planned["ladder"]:
        table.add_row(row["name"], describe_changes(row["changes"]), *_priced(cost, row))
    console.print(table)
    tolerance, seconds = readable.points(planned["within"]), readable.duration(planned["estimated_seconds"])
    return [
        "Each setting is first trained once, which puts them in order." * planned["screens"],
        f"bitmill minimize would lower {cost} within {tolerance}, in about {planned['runs']} runs. "
        f"Their training takes about {seconds} on this machine, without validation and start-up.",
    ]


def _priced(cost: str, row: dict[str, Any]) -> list[str]:
    return [readable.amount(cost, row["cost"]), readable.times(row["saving"]) if row.get("saving") else ""]


def _show_planned_files(console: Console, planned: dict[str, Any]) -> list[str]:
    """Returns what the command would do."""
    cost, ladder = planned["cost"], {row["name"]: row["changes"] for row in planned["ladder"]}
    rows = [planned["baseline"] | {"name": BASELINE, "changes": {}}, *planned["ladder"]]
    columns = 2 if any(row.get("saving") for row in rows) else int(any(row["cost"] for row in rows))
    table = plain_table(["file to make", "changes"], [f"{heading(cost)}, about", "saving"][:columns])
    for row in rows:
        start = str(row["changes"].get("init_from"))
        is_copy = row["changes"].get("recipe") == "post-training"
        name = _indented(row["name"], start if is_copy else row["name"]) + " *" * row.get(
            "is_fallback", False
        )
        changes = _telling(row["changes"], ladder.get(start, {}), ladder.values())
        table.add_row(name, changes, *_priced(cost, row)[:columns])
    console.print(table)
    if any(row["is_fallback"] for row in planned["ladder"]):
        say(console, "* Trained only if the quicker files leave something to gain.", style="dim")
    seconds, runs = readable.duration(planned["estimated_seconds"]), readable.count(planned["runs"], "run")
    return [*_intent(planned), f"It takes about {seconds} on this machine, in at most {runs}."]


def _indented(name: str, network: str) -> str:
    """Under its network, a file need not repeat that one's name."""
    return name if name == network else f"  {name.removeprefix(f'{network}, ')}"


def _telling(changes: dict[str, Any], start: dict[str, Any], ladder: Collection[dict[str, Any]]) -> str:
    """All of a few changes. Of many, what tells a setting from the one that it starts from, and the rest."""
    if len(whole := describe_changes(changes)) <= _LETTERS_OF_CHANGES:
        return whole

    def rank(key: str) -> tuple[int, int]:
        values = {repr(each[key]) for each in ladder if key in each}
        return (*_TELLING, key).index(key), -len(values)

    own = (key for key, each in changes.items() if each not in (None, start.get(key)) and key != "init_from")
    text = ""
    for key in sorted(own, key=rank):
        longer = f"{text}{describe_changes({key: changes[key]})} "
        if text and len(longer) + len("...") > _LETTERS_OF_CHANGES:
            break
        text = longer
    return f"{text}..."


def _intent(planned: dict[str, Any]) -> Iterator[str]:
    within, is_chosen = planned["within"], planned["is_within_chosen"]
    images = readable.images_of_groups(planned["test_images"], planned["test_groups"], "test")
    goal = f"bitmill minimize would seek the {describe_goal(planned['cost'], within, planned['under'])}"
    if within is None:
        yield f"{goal}, and score it on {images}."
        return
    yield f"{goal} that is shown to lose less than {'about ' * is_chosen}{readable.points(within)}."
    reason = ", which cannot show much less" * (is_chosen and within > 1)
    yield f"It tests the files themselves, on {images}{reason}."


def show_search(console: Console, result: dict[str, Any]) -> None:
    if "ladder" not in result:  # It is the summary of a run whose failure ended the command.
        return show_run(console, result)
    if is_about_file(search := cast(SearchResult, result)):
        _show_files(console, search)
    else:
        _show_settings(console, search)
    say(console, *result["notes"], style="yellow")
    say(console, f"\n{result['sentence']}", style="bold")


def _show_settings(console: Console, search: MethodResult) -> None:
    rows, accuracy = ladder_rows(search), search["baseline"]["accuracy"]
    table = plain_table(["setting"], list(rows[0]["texts"]))
    table.add_column("")
    words = {BASELINE: "" if accuracy is None else f"scores {accuracy:.2f} on test", "tried": ""}
    for row in rows:
        result = words.get(row["result"], row["result"])
        table.add_row(row["name"], *row["texts"].values(), result, style=_STYLES.get(row["state"]))
    console.print(table)
    files = (_file_line(FILE_TITLES[kind], file) for kind, file in search["files"].items())
    say(console, _LEGEND, *setbacks(search), *files, style="dim")


def _file_line(title: str, file: str | Path) -> str:
    return f"{title}: {shlex.quote(short_path(file))}"


def _show_files(console: Console, search: FileResult) -> None:
    rows = file_rows(search)
    table = plain_table(["file"], list(rows[0]["texts"]))
    table.add_column("", overflow="fold")
    for row in (row for row in rows if row["state"] != "not needed"):
        name = _indented(row["name"], row["network"])
        table.add_row(name, *row["texts"].values(), row["result"], style=_STYLES.get(row["state"]))
    console.print(table)
    spared = "; ".join(row["name"] for row in rows if row["state"] == "not needed")
    say(console, *file_notes(search), spared and f"Not needed: {spared}.", *setbacks(search), style="dim")
    files = ordered_files(search)
    titles = {"model": "Ship"} | {kind: FILE_TITLES[kind] for kind in ("photos_to_label", "to_label")}
    first = [_file_line(title, files.pop(kind)) for kind, title in titles.items() if kind in files]
    say(console, *first)
    if rest := [Path(each) for each in files.values()]:
        place = "Beside it" if first else f"In {shlex.quote(short_path(rest[0].parent))}"
        say(console, f"{place}: {', '.join(each.name for each in rest)}", style="dim")
