"""What the tables that close a command are made of."""

from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

_GAP = 2


def say(console: Console, *lines: str, style: str | None = None) -> None:
    """Empty ones are left out. The terminal wraps them, so that a command in one can be copied."""
    for line in filter(None, lines):
        console.print(line, style=style, soft_wrap=True)


def short_path(path: str | Path) -> str:
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)


def plain_table(left: list[str], right: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in left:
        table.add_column(header, overflow="fold")
    for header in right:
        table.add_column(header, justify="right", overflow="fold", no_wrap=True)
    return table


def print_in_parts(console: Console, table: Table, repeated: int) -> None:
    """Each part begins with the first `repeated` columns. Otherwise numbers would fold, or be cut short."""
    cells = [[str(cell) for cell in column.cells] for column in table.columns]
    widths = [
        _GAP + max(map(cell_len, (str(column.header), *own)))
        for column, own in zip(table.columns, cells, strict=True)
    ]
    # Long names may fold, or they would leave room for a single number at a time.
    room = console.width - min(sum(widths[:repeated]), console.width // 2)
    parts: list[list[int]] = [[]]
    for place in range(repeated, len(widths)):
        if parts[-1] and sum(widths[each] for each in (*parts[-1], place)) > room:
            parts.append([])
        parts[-1].append(place)
    for part in parts:
        places = [*range(repeated), *part]
        shown = Table(box=table.box, pad_edge=table.pad_edge, collapse_padding=table.collapse_padding)
        for place in places:
            column = table.columns[place]
            is_whole = place >= repeated and widths[place] <= room
            shown.add_column(column.header, justify=column.justify, overflow="fold", no_wrap=is_whole)
        for number, row in enumerate(table.rows):
            shown.add_row(*(cells[place][number] for place in places), style=row.style)
        console.print(shown)
