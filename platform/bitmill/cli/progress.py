"""Live progress, read from the run folders, so that it looks the same for every host."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from bitmill import readable
from bitmill.cli.tables import plain_table, say
from bitmill.execution.progress import SweepProgress
from bitmill.report.analysis.ranking import score
from bitmill.report.render.remarks import without_numbers
from bitmill.runs.folder import Metrics, RunFolder, Summary, of_average

_POLL_SECONDS = 0.25
_MOST_RUNNING, _MOST_LEADERS = 10, 5
_MONITORS = ("val/spread", "val/effective_rank")


@contextmanager
def watch(console: Console, subject: RunFolder | SweepProgress) -> Iterator[None]:
    """A line for each finished epoch, or for each trial. A terminal also gets a bar, or a table."""
    monitor = (
        _TrialMonitor(console, subject)
        if isinstance(subject, SweepProgress)
        else _RunMonitor(console, subject)
    )
    live = Live(console=console, transient=True, auto_refresh=False) if console.is_terminal else None
    done, began, spinner = threading.Event(), time.monotonic(), Spinner("dots")

    def follow() -> None:
        while not done.wait(_POLL_SECONDS):
            monitor.poll()
            if live:
                spinner.update(text=Text(f"Waiting for workers ({time.monotonic() - began:.0f} s)", "dim"))
                live.update(monitor.view() or spinner, refresh=True)

    thread = threading.Thread(target=follow, daemon=True)
    with live or nullcontext():
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            monitor.poll()


class _RunMonitor:
    def __init__(self, console: Console, folder: RunFolder) -> None:
        self._console, self._folder = console, folder
        earlier = folder.summary() or {"epochs": 0, "notices": []}
        self._epochs_shown, self._notices_shown = earlier["epochs"], len(earlier["notices"])
        self._may_end_early, self._warned = False, set[str]()

    def poll(self) -> None:
        if (summary := self._folder.summary()) is None:
            return
        self._may_end_early = any(map(summary["settings"].get, ("stop_at_target", "max_bytes")))
        say(self._console, *summary["notices"][self._notices_shown :], style="yellow")
        if summary["epochs"] > self._epochs_shown:
            self._show_epochs(summary)
        self._epochs_shown, self._notices_shown = summary["epochs"], len(summary["notices"])

    def _show_epochs(self, summary: Summary) -> None:
        metric = summary["metric"]
        names = ("train/loss", metric, of_average(metric), *_MONITORS, "train/images_per_s")
        for line in self._folder.metrics()[self._epochs_shown : summary["epochs"]]:
            values = (f"{name} {readable.metric(name, line[name])}" for name in names if name in line)
            say(self._console, f"{_place(summary, line)}  {'  '.join(values)}")
        # The closing table has the last epoch's.
        is_last = summary["epochs"] >= summary["planned_epochs"] or _is_cut_short(summary, summary["metrics"])
        for warning in () if is_last else summary["warnings"]:
            if (kind := without_numbers(warning)) not in self._warned:
                self._warned.add(kind)
                say(self._console, warning, style="yellow")

    def view(self) -> RenderableType | None:
        if (progress := self._folder.progress()) is None:
            return None
        table = Table.grid(padding=(0, 2))
        bar = ProgressBar(progress["steps"], progress["step"], width=22)
        pace = _pace(progress, self._may_end_early)
        table.add_row(f"epoch {progress['epoch']}/{progress['epochs']}", bar, pace)
        return table


class _TrialMonitor:
    def __init__(self, console: Console, sweep: SweepProgress) -> None:
        self._console, self._sweep, self._shown = console, sweep, len(sweep.ended)
        self._leaders: list[tuple[float, str, Summary]] = []

    def poll(self) -> None:
        sweep = self._sweep
        for label, summary in sweep.ended[self._shown :]:
            self._shown += 1
            total = f"/{sweep.total}" if sweep.total and self._shown <= sweep.total else ""
            status, value = summary["status"], score(summary, sweep.metric)
            state = f"stopped after epoch {summary['epochs']}" if status == "stopped" else status
            if value is not None and status != "failed":
                state += f"  {sweep.metric} {self._score(summary)}"
            say(self._console, f"[{self._shown}{total}] {summary['id']} {label}: {state}")
            if status == "finished" and value is not None:
                self._leaders.append((-value if sweep.mode == "max" else value, label, summary))
                self._leaders = sorted(self._leaders, key=lambda each: each[0])[:_MOST_LEADERS]

    def _score(self, summary: Summary) -> str:
        return readable.metric(self._sweep.metric, score(summary, self._sweep.metric))

    def view(self) -> RenderableType | None:
        sweep, running = self._sweep, dict(self._sweep.running)
        table = plain_table(["trial", "progress"], ["epoch", sweep.metric, "time left"])
        for folder, label in list(running.items())[:_MOST_RUNNING]:
            if (progress := folder.progress()) is None or (summary := folder.summary()) is None:
                table.add_row(label, Text("starting", "dim"))
                continue
            bar = ProgressBar(progress["steps"], progress["step"], width=16)
            left = readable.duration(progress["seconds_left"]) if "seconds_left" in progress else ""
            table.add_row(label, bar, f"{progress['epoch']}/{progress['epochs']}", self._score(summary), left)
        for _, label, summary in self._leaders:
            epochs = f"{summary['epochs']}/{summary['planned_epochs']}"
            table.add_row(label, "finished", epochs, self._score(summary), style="dim")
        ended = f"{len(sweep.ended):,}" + (f" of {sweep.total:,}" if sweep.total else "")
        return Group(table, Text(f" {len(running)} running, {ended} ended", "dim")) if table.rows else None


def _is_cut_short(summary: Summary, line: Metrics) -> bool:
    """Whether a target or `max_bytes` ends the run with this line. The summary says so only afterwards."""
    settings, spent = summary["settings"], line.get("bytes/up", 0) + line.get("bytes/down", 0)
    is_at_target = bool(settings.get("stop_at_target")) and "target/step" in line
    return is_at_target or spent >= (settings.get("max_bytes") or math.inf)


def _place(summary: Summary, line: Metrics) -> str:
    """A line that ends the run early may cover only part of its epoch."""
    epoch, unit = f"epoch {line['epoch']}/{summary['planned_epochs']}", "round" if "round" in line else "step"
    if _is_cut_short(summary, line):
        return f"{epoch}, ended at {unit} {line[unit]:,}"
    return f"{epoch}  round {line['round']:,}" if "round" in line else epoch


def _pace(progress: dict[str, Any], may_end_early: bool) -> str:
    if progress["activity"] != "training" or "loss" not in progress:
        return progress["activity"]
    left = ("at most " if may_end_early else "") + readable.duration(progress["seconds_left"])
    speed = f"  {progress['images_per_s']:,.0f} img/s" if "images_per_s" in progress else ""
    return f"loss {progress['loss']:.3f}{speed}  {left} left"
