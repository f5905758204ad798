"""Per-image correctness for runs that an earlier release trained without recording it."""

import logging
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.config.sources import expand_path
from bitmill.data.images import source_fingerprints
from bitmill.deployment.scoring import score_split
from bitmill.report.analysis.groups import find_groups
from bitmill.report.analysis.image_noise import recorded_metrics
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import score
from bitmill.runs.attempt import claim
from bitmill.runs.checkpoints import retraining_advice
from bitmill.runs.correctness import Correct, file_content, fits_score, pack, read_correct, with_groups
from bitmill.runs.files import read_json
from bitmill.runs.folder import RunFolder
from bitmill.weights.reader import read_weights
from bitmill.weights.trained import Trained

log = logging.getLogger(__name__)


def correct_images(folder: RunFolder, split: str) -> Correct:
    """Of a finished run. Without a record that fits its score, one is computed from its weights and kept."""
    summary = folder.finished_summary() or {}
    then = score(summary, summary["metric"].replace("val", split, 1))
    if (correct := read_correct(folder, split)) is not None and fits_score(
        100 * correct.mean(), len(correct), then
    ):
        return correct
    remedy = retraining_advice(folder.path)
    if not summary.get("has_checkpoints"):
        raise InputError(f"{folder.path} kept neither its weights nor which images it got right. {remedy}")
    log.info("Scoring %s again, to learn which %s images it gets right.", folder.id, split)
    trained = Trained.of(read_weights(folder.path), needs_data=True, with_recipe_plugin=True)
    _, learner, data = score_split(trained, split)
    now, before = data.fingerprint, summary["provenance"]["data_fingerprint"]
    if source_fingerprints(now)[-1] != source_fingerprints(before)[-1]:
        raise InputError(f"the data of {folder.path} has changed since it was trained. {remedy}")
    if (correct := learner.correct) is None:
        raise InputError(f"{folder.path} has no labelled images to be scored on.")
    if not fits_score(100 * correct.mean(), len(correct), then):
        problem = f"now scores {100 * correct.mean():.2f} on {split}, and its summary has {then}."
        raise InputError(f"{folder.path} {problem} {remedy}")
    record = with_groups(pack(correct), getattr(data, split).groups)
    with claim(folder) as attempt:
        known = read_json(folder.correct_file) or {}
        attempt.write(folder.correct_file, file_content(known | {split: record}))
        attempt.update_summary()  # A mirror sends the runs whose summary has changed.
    return correct


def add_missing_records(root: Path) -> None:
    """Give the finished runs under a folder their per-image records. One that fails costs only a warning."""
    for group in find_groups(Index(expand_path(str(root), Path()))):
        for folder, run in group.finished.items():
            try:
                for metric, split in recorded_metrics(run).items():
                    if metric not in group.records[folder] and score(run, metric) is not None:
                        correct_images(folder, split)
            except Exception as error:  # A run's plug-in may raise anything.
                cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                log.warning("Cannot rescore %s, so its intervals cover seeds only: %s", folder.id, cause)
