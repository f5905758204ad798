"""What `report`, `ls` and `dashboard` show of a folder of runs."""

from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from bitmill import readable
from bitmill.cli.tables import plain_table, print_in_parts, say, short_path
from bitmill.report.analysis.ranking import on_test, score
from bitmill.report.analysis.run_costs import shown_costs, usual_conditions
from bitmill.report.render.grid_table import headers_with_key
from bitmill.report.render.marked_table import Cell
from bitmill.report.render.remarks import once_each
from bitmill.runs.folder import Summary

_MOST_REPORTED_ROWS = 30


def show_report(console: Console, report: dict[str, Any]) -> None:
    for grid in report["grids"]:
        _show_grid(console, grid)
    for section in () if report["grids"] else (*report["searches"], *report["sections"]):
        results = section["results"]
        table = plain_table([], [])
        for header, is_numeric in zip(results["headers"], results["is_numeric"], strict=True):
            table.add_column(header, justify="right" if is_numeric else "left", overflow="fold")
        for row in results["rows"][:_MOST_REPORTED_ROWS]:
            table.add_row(*row)
        say(console, section["title"], style="bold")
        say(console, section["conclusion"])
        print_in_parts(console, table, repeated=2)
        if (more := len(results["rows"]) - _MOST_REPORTED_ROWS) > 0:
            say(console, f"The files have {readable.count(more, 'more row')}.")
        say(console, *section["notes"], style="dim")
        say(console, *section["remarks"], style="yellow")
        console.print()
    say(console, *report["grid_notes"], *report["unreadable"], style="yellow")
    say(console, f"Wrote {short_path(report['files'][0])}, with tables and figures beside it.")


def _show_grid(console: Console, grid: dict[str, Any]) -> None:
    def shown(cell: Cell) -> Text:
        """The star shows where bold does not, as in a pipe."""
        marks = f" [{','.join(cell['marks'])}]" * bool(cell["marks"])
        return console.render_str(
            "*" * cell["is_bold"] + cell["text"] + marks, style="bold" * cell["is_bold"]
        )

    corner, *headers = headers_with_key(grid)
    table, rows = plain_table([corner], headers), grid["table"]["rows"]
    for row in rows:
        table.add_row(*map(shown, row))
    say(console, grid["title"], style="bold")
    say(console, grid["caption"].replace("Bold marks", "Bold (*) marks"))
    print_in_parts(console, table, repeated=1)
    legend = (f"[{mark}] {remark}" for mark, remark in grid["table"]["legend"].items())
    say(console, *legend, *grid["notes"], style="dim")
    say(console, *grid["remarks"], style="yellow")
    console.print()


def show_runs(console: Console, summaries: list[Summary]) -> None:
    if not summaries:
        say(console, "No runs.")
        return
    conditions = usual_conditions(summaries)
    costs = [cost.name for cost in shown_costs(summaries, conditions) if cost.column == "if it differs"]
    rows = [["name", "id", "status", "seed", "epochs", "metric", "best val", "test", *costs]]
    for summary in summaries:
        cells = [""] * (5 + len(costs))
        if summary["status"] != "unreadable":
            metric = summary["metric"]
            names = metric, on_test(metric), *costs
            values = (readable.metric(name, score(summary, name, conditions)) for name in names)
            epochs = f"{summary['epochs']}/{summary['planned_epochs']}"
            cells = [str(summary["seed"]), epochs, metric.removeprefix("val/"), *values]
        rows.append([summary["name"], summary["id"], summary["status"], *cells])
    # Laid out by hand, since rich's table takes seconds for thousands of rows.
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell + " " * (width - cell_len(cell)) if place < 3 else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    console.out(lines[0], style="bold")
    console.out("\n".join(lines[1:]))
    errors = ((summary["id"], str(summary["error"])) for summary in summaries if summary.get("error"))
    say(console, *once_each(errors), style="red")


def show_addresses(console: Console, addresses: dict[str, str | None]) -> None:
    titles = {"url": "Dashboard", "tensorboard": "TensorBoard"}
    say(console, *(f"{title}: {addresses[key]}" for key, title in titles.items() if addresses[key]))
