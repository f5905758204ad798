"""Per-image correctness for runs that an earlier release trained without recording it."""

import logging

from bitmill.commands.evaluate import score_split
from bitmill.config.errors import InputError
from bitmill.data.images import source_fingerprints
from bitmill.report.analysis.ranking import score
from bitmill.runs.attempt import claim
from bitmill.runs.checkpoints import retraining_advice
from bitmill.runs.correctness import Correct, file_content, fits_score, pack, read_correct, with_groups
from bitmill.runs.files import read_json
from bitmill.runs.folder import RunFolder
from bitmill.weights.trained import open_trained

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
    trained = open_trained(folder.path, (), needs_data=True, with_recipe_plugin=True)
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
