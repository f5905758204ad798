"""Live progress, read from the run folders, so that it looks the same for every host."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from bitmill.cli import formats
from bitmill.report.ranking import score
from bitmill.runs.folder import RunFolder, Summary, of_average

_POLL_SECONDS = 0.25
_MOST_BARS = 8
_MONITORS = ("val/spread", "val/effective_rank")


@contextmanager
def watch(console: Console, folders: Sequence[RunFolder], as_sweep: bool) -> Iterator[None]:
    """A line for each finished epoch, or for each run of a sweep. A terminal also gets bars."""
    monitor = _Monitor(console, folders, as_sweep)
    live = Live(monitor.view(), console=console, transient=True) if console.is_terminal else None
    done = threading.Event()

    def follow() -> None:
        while not done.wait(_POLL_SECONDS):
            monitor.poll()
            if live:
                live.update(monitor.view())

    thread = threading.Thread(target=follow, daemon=True)
    with live or nullcontext():
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            monitor.poll()


class _Monitor:
    def __init__(self, console: Console, folders: Sequence[RunFolder], as_sweep: bool) -> None:
        self._console, self._as_sweep, self._total = console, as_sweep, len(folders)
        self._earlier = {folder: folder.summary() for folder in folders}
        """The runs that have not ended yet, as they were before this launch."""
        self._epochs_shown = (self._earlier[folders[0]] or {"epochs": 0})["epochs"]
        self._active: dict[RunFolder, dict[str, Any]] = {}
        self._spinner, self._began = Spinner("dots"), time.monotonic()

    def poll(self) -> None:
        active = {}
        for folder, earlier in list(self._earlier.items()):
            summary = folder.summary()
            if summary is None or summary == earlier:
                continue
            if not self._as_sweep:
                self._show_epochs(folder, summary)
            if summary["status"] != "running":
                del self._earlier[folder]
                if self._as_sweep:
                    self._show_ending(summary)
            elif progress := folder.progress():
                active[folder] = progress
        self._active = active

    def _show_epochs(self, folder: RunFolder, summary: Summary) -> None:
        if summary["epochs"] > self._epochs_shown:
            for metrics in folder.metrics()[self._epochs_shown : summary["epochs"]]:
                average = of_average(summary["metric"])
                names = [
                    name
                    for name in ("train/loss", summary["metric"], average, *_MONITORS, "train/images_per_s")
                    if name in metrics
                ]
                values = "  ".join(f"{name} {formats.metric(name, metrics[name])}" for name in names)
                self._console.print(f"epoch {metrics['epoch']}/{summary['planned_epochs']}  {values}")
            for warning in summary["warnings"] if summary["epochs"] < summary["planned_epochs"] else ():
                self._console.print(warning, style="yellow", soft_wrap=True)
        self._epochs_shown = summary["epochs"]

    def _show_ending(self, summary: Summary) -> None:
        line = f"[{self._total - len(self._earlier)}/{self._total}] {summary['id']} {summary['status']}"
        if summary["status"] == "finished":
            metric = summary["metric"]
            line += f"  {metric} {formats.metric(metric, score(summary, metric))}"
        self._console.print(line)

    def view(self) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for folder, progress in list(self._active.items())[:_MOST_BARS]:
            label = f"epoch {progress['epoch']}/{progress['epochs']}"
            bar = ProgressBar(progress["steps"], progress["step"], width=16 if self._as_sweep else 22)
            table.add_row(
                f"{folder.path.name[:6]} {label}" if self._as_sweep else label, bar, _pace(progress)
            )
        if self._active:
            return table
        doing = "Starting" if self._earlier else "Closing"
        self._spinner.update(text=Text(f"{doing} ({time.monotonic() - self._began:.0f} s)", "dim"))
        return self._spinner


def _pace(progress: dict[str, Any]) -> str:
    if progress["activity"] != "training" or "loss" not in progress:
        return progress["activity"]
    left = formats.duration(progress["seconds_left"])
    return f"loss {progress['loss']:.3f}  {progress['images_per_s']:,.0f} img/s  {left} left"
