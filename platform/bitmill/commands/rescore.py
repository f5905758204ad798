"""`bitmill report --rescore`."""

import logging
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.config.sources import expand_path
from bitmill.report.analysis.groups import find_groups
from bitmill.report.analysis.image_noise import recorded_metrics
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import score
from bitmill.runs.folder import RunFolder

log = logging.getLogger(__name__)


def add_missing_records(root: Path) -> None:
    """Give the finished runs under a folder their per-image records. One that fails costs only a warning."""
    for group in find_groups(Index(expand_path(str(root), Path()))):
        for folder, run in group.finished.items():
            missing = {
                metric: split
                for metric, split in recorded_metrics(run).items()
                if metric not in group.records[folder] and score(run, metric) is not None
            }
            if missing:
                _rescore(folder, list(missing.values()))


def _rescore(folder: RunFolder, splits: list[str]) -> None:
    from bitmill.commands.correctness import correct_images  # It needs torch, which is slow to import.

    try:
        for split in splits:
            correct_images(folder, split)
    except Exception as error:  # A run's plug-in may raise anything.
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        log.warning("Cannot rescore %s, so its intervals cover seeds only: %s", folder.id, cause)
