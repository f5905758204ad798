"""The commands that read a folder of runs."""

import signal
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

import bitmill
from bitmill.cli import report_tables
from bitmill.cli.options import Json, Runs
from bitmill.cli.output import answer
from bitmill.report.analysis.index import list_runs


def ls(folder: Runs = Path("runs"), as_json: Json = False) -> None:
    """List the runs under a folder, with their status and scores."""
    is_first_use = folder == Path("runs") and not folder.exists()
    answer(lambda _: [] if is_first_use else list_runs(folder), report_tables.show_runs, as_json)


def report(
    folder: Runs = Path("runs"),
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="GROUP",
            help="The row to compare the others with: its label, variant, run id or key=value.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(help="Rank by this validation metric or cost, such as val/loss or model_bytes."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FOLDER",
            help="Where to write. The default is report/ in the runs' folder.",
        ),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="Mark the rows that are shown to lose less than this many points of accuracy.",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="Make the tables a grid for a paper, with a row for each value of a key such as variant.",
        ),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The key of the grid's columns, such as data.label_budget."),
    ] = None,
    rescore: Annotated[
        bool,
        typer.Option("--rescore", help="First score older runs again, to learn which images they get right."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Say which runs differ by more than luck, and what each costs. Writes a page, tables and figures."""

    def work(_: Console) -> dict[str, Any]:
        if rescore:
            from bitmill.deployment.correctness import add_missing_records

            add_missing_records(folder)
        return bitmill.compare(
            folder, baseline=baseline, metric=metric, output=output, within=within, rows=rows, columns=columns
        )

    answer(work, report_tables.show_report, as_json)


def dashboard(
    folder: Runs = Path("runs"),
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes any free one.")
    ] = 8760,
    host: Annotated[
        str,
        typer.Option(help="The address to listen on. Beyond this machine, the printed address has a token."),
    ] = "127.0.0.1",
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Start TensorBoard too.")] = False,
    as_json: Json = False,
) -> None:
    """Watch the runs under a folder in a browser, until Ctrl-C."""
    from bitmill.report.dashboard.server import serving

    for number in (signal.SIGINT, signal.SIGTERM):  # A shell's background job would ignore the first.
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as servers, suppress(KeyboardInterrupt):
        start = partial(serving, folder, host, port, tensorboard)
        answer(lambda _: servers.enter_context(start()), report_tables.show_addresses, as_json)
        sys.stdout.flush()
        threading.Event().wait()
