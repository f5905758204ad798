"""What the tables that close a command are made of."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table

_GAP = 2
_LOOK: dict[str, Any] = {"box": box.SIMPLE_HEAD, "pad_edge": False, "collapse_padding": True}


def say(console: Console, *lines: str, style: str | None = None) -> None:
    """Empty ones are left out. The terminal wraps them, so that a command in one can be copied."""
    for line in filter(None, lines):
        console.print(line, style=style, soft_wrap=True)


def short_path(path: str | Path) -> str:
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)


def plain_table(left: list[str], right: list[str]) -> Table:
    words = (Column(header, overflow="fold") for header in left)
    numbers = (Column(header, justify="right", overflow="fold", no_wrap=True) for header in right)
    return Table(*words, *numbers, **_LOOK)


def print_in_parts(console: Console, table: Table, repeated: int) -> None:
    """Each part begins with the first `repeated` columns. Otherwise numbers would fold, or be cut short."""
    widths = [_GAP + max(cell_len(str(text)) for text in (own.header, *own.cells)) for own in table.columns]
    # Long names may fold, or they would leave room for a single number at a time.
    room = console.width - min(sum(widths[:repeated]), console.width // 2)
    parts: list[list[int]] = [[]]
    for place in range(repeated, len(widths)):
        if parts[-1] and sum(widths[each] for each in (*parts[-1], place)) > room:
            parts.append([])
        parts[-1].append(place)
    for part in parts:
        first = (replace(each, no_wrap=False) for each in table.columns[:repeated])
        own = (replace(table.columns[place], no_wrap=widths[place] <= room) for place in part)
        shown = Table(*first, *own, **_LOOK)
        shown.rows = table.rows
        console.print(shown)
