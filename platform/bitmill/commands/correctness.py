"""Per-image correctness for runs that an earlier release trained without recording it."""

import logging

import numpy as np

from bitmill.commands.evaluate import score_split
from bitmill.config.errors import InputError
from bitmill.report.ranking import score
from bitmill.runs.attempt import claim
from bitmill.runs.correctness import Correct, file_content, pack, read_correct
from bitmill.runs.folder import RunFolder
from bitmill.training.trained import open_trained

# Another processor rounds differently, which may change a few answers.
_TOLERATED_POINTS, _TOLERATED_IMAGES = 0.2, 2

log = logging.getLogger(__name__)


def correct_images(folder: RunFolder, split: str) -> Correct:
    """Of a finished run. If it has no record, one is computed from its weights and kept."""
    if (correct := read_correct(folder, split)) is not None:
        return correct
    summary = folder.finished_summary() or {}
    remedy = f"Train it again: bitmill run {folder.path} --fresh"
    if not summary.get("has_checkpoints"):
        raise InputError(f"{folder.path} kept neither its weights nor which images it got right. {remedy}")
    log.info("Scoring %s again, to learn which %s images it gets right.", folder.id, split)
    _, learner, _ = score_split(
        open_trained(folder.path, (), needs_data=True, with_recipe_plugin=True), split
    )
    if (correct := learner.correct) is None:
        raise InputError(f"{folder.path} has no labelled images to be scored on.")
    now, then = 100 * float(np.mean(correct)), score(summary, summary["metric"].replace("val", split, 1))
    if then is None or abs(now - then) > max(_TOLERATED_POINTS, 100 * _TOLERATED_IMAGES / len(correct)):
        raise InputError(
            f"{folder.path} now scores {now:.2f} on {split}, and its summary has {then}. {remedy}"
        )
    known = {name: read_correct(folder, name) for name in ("val", "test")} | {split: correct}
    with claim(folder) as attempt:
        splits = {name: pack(each) for name, each in known.items() if each is not None}
        attempt.write(folder.correct_file, file_content(splits))
        attempt.update_summary()  # A mirror sends the runs whose summary has changed.
    return correct
