"""What `init`, `suggest` and `eval` show of classes and labels."""

import shlex
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from bitmill import readable
from bitmill.cli.tables import plain_table, say, short_path

_MOST_CLASSES = 30
_MOST_CONFUSION_COLUMNS = 12


def show_metrics(console: Console, metrics: dict[str, Any]) -> None:
    table = Table.grid("", Column(justify="right"), padding=(0, 2))
    for name, value in metrics.items():
        if "/" in name:
            table.add_row(name, readable.metric(name, value))
    console.print(table)
    if "per_class" in metrics:
        _show_classes(console, metrics["per_class"], metrics["confusion"])


def _show_classes(console: Console, classes: list[dict[str, Any]], confusion: list[list[int]]) -> None:
    if has_matrix := len(classes) <= _MOST_CONFUSION_COLUMNS:
        numbers = (str(place + 1) for place in range(len(classes)))
        table = plain_table(["#", "class"], ["images", "recall", "precision", *numbers])
        note = "Each numbered column counts the images that were taken for that class."
    else:
        table = plain_table(["#", "class", "most often taken for"], ["images", "recall", "precision"])
        note = "--json has the whole confusion matrix."
    for place, (each, row) in enumerate(zip(classes, confusion, strict=True)):
        errors, other = max((count, other) for other, count in enumerate(row) if other != place)
        mistake = [] if has_matrix else [f"{classes[other]['class']} ({errors:,})" if errors else ""]
        shares = (readable.metric("top1", each[key]) for key in ("recall", "precision"))
        cells = [str(count or ".") for count in row] if has_matrix else []
        table.add_row(str(place + 1), each["class"], *mistake, f"{each['count']:,}", *shares, *cells)
    console.print(table)
    console.print(note, style="dim")


def show_init(console: Console, found: dict[str, Any]) -> None:
    table, counts = plain_table(["class"], ["train", "val", "test"]), found["counts"]
    for name in list(counts["train"])[:_MOST_CLASSES]:
        table.add_row(name, *(f"{each[name]:,}" for each in counts.values()))
    if (more := len(counts["train"]) - _MOST_CLASSES) > 0:
        table.add_row(f"and {more:,} more")
    console.print(table)
    say(console, *found["remarks"])
    file = short_path(found["file"])
    say(console, f"Wrote {file}. Next: {shlex.join(['bitmill', 'minimize', file])}", style="bold")


def show_suggestion(console: Console, found: dict[str, Any]) -> None:
    file, page = short_path(found["file"]), short_path(found["page"])
    say(
        console,
        *found["remarks"],
        f"{found['labelled']:,} photos have a label, and {found['unlabelled']:,} have none.",
        f"The earlier {file} is kept as {short_path(found['backup'])}." if found["backup"] else "",
        f"Wrote {file}, whose first {len(found['picks']):,} rows are to be filled in.",
        f"Open {page} in a browser to label them, or use a spreadsheet.",
    )
    say(console, f"Then: {found['commands'][0]}", style="bold")
