"""What `submit`, `schema` and `list` show."""

import json
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from bitmill import readable
from bitmill.cli.tables import say


def show_job(console: Console, job: dict[str, str]) -> None:
    say(console, f"Submitted {job['job']}. Its runs go to {job['runs']}.")
    titles = {"follow": "Follow it", "status": "Get its status", "stop": "Stop it with a checkpoint"}
    say(console, *(f"{title}: {job[key]}" for key, title in titles.items()))


def show_schema(_: Console, schema: dict[str, Any]) -> None:
    print(json.dumps(schema, indent=2))  # The console would wrap its lines.


def show_catalog(console: Console, catalog: dict[str, list[dict[str, Any]]]) -> None:
    table = Table.grid(Column(no_wrap=True), padding=(0, 2))
    for kind, entries in catalog.items():
        table.add_row(kind, style="bold")
        for entry in entries:
            table.add_row(f"  {entry['name']}", entry["summary"])
            if entry.get("defaults"):
                table.add_row("", readable.setting(entry["defaults"])[1:-1], style="dim")
        table.add_row()
    console.print(table)
