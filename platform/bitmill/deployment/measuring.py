"""Measuring a cost that training does not give, on the exports of finished runs."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.costs import Cost, Figures
from bitmill.deployment import latency
from bitmill.deployment.exporting import export_weights
from bitmill.runs.attempt import claim
from bitmill.runs.errors import ExportFailed
from bitmill.runs.folder import RunFolder
from bitmill.runs.latency import MILLISECONDS, Conditions
from bitmill.runs.provenance import hardware_name
from bitmill.weights.reader import read_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Bench:
    folder: Path

    def export(self, runs: list[RunFolder], name: str) -> dict[RunFolder, Path]:
        files = {run: self.folder / f"{run.id}-{name}" for run in runs}
        return {run: file for run, file in files.items() if is_exported(run, file)}

    def time(self, runs: list[RunFolder], beside: list[RunFolder]) -> Figures:
        """If none of `runs` can be exported, timing those `beside` them would add nothing."""
        rows = latency.measure([*runs, *beside], (), Conditions(hardware_name()), needs_one_of=len(runs))
        return {RunFolder(Path(row["file"])): row[MILLISECONDS] for row in rows}


def is_exported(run: RunFolder, file: Path) -> bool:
    """Tries it. A failure is only a warning, since the run's other results still stand."""
    try:
        export_weights(read_weights(run.path), file)
    except (ExportFailed, InputError) as error:
        log.warning("%s is not exported: %s", run.path, error)
        return False
    return True


def measure(cost: Cost, runs: list[RunFolder], beside: list[RunFolder]) -> Figures:
    """The figures are also kept in the runs' summaries."""
    assert cost.measure
    with tempfile.TemporaryDirectory(prefix="bitmill-") as folder:
        figures = cost.measure(_Bench(Path(folder)), runs, beside)
    if cost.read is None:  # Else it keeps a record of its own.
        for run, figure in figures.items():
            with claim(run) as attempt:
                attempt.update_summary(**{cost.name: figure})
    return figures
