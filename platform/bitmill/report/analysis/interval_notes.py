"""The notes under a table that say what its intervals cover, and what its verdicts claim."""

import shlex
from typing import TYPE_CHECKING

from bitmill import readable
from bitmill.report.analysis.image_noise import recorded_metrics
from bitmill.report.analysis.verdicts import CLOSE_POINTS, CLOSE_SHARE, is_in_points

if TYPE_CHECKING:
    from bitmill.report.analysis.comparison import Section

SEEDS_ONLY = "seeds only"
"""Marks a row whose intervals cover less than others in its table."""


def interval_notes(section: "Section") -> list[str]:
    kinds = section.interval_kinds
    if True not in kinds:
        note = "Mean ± 95% interval (Student's t) over finished seeds only, not over the choice of images."
    else:
        rest = f", but over seeds alone in rows marked '{SEEDS_ONLY}'" if False in kinds else ""
        note = f"Mean ± 95% interval over finished seeds and the choice of images{rest}."
    return [f"{note} One seed gives no interval.", *_group_counts(section), *_missing_records(section)]


def _group_counts(section: "Section") -> list[str]:
    grouped = {
        metric: record
        for group in section.groups
        for records in group.records.values()
        for metric, record in records.items()
        if record.groups
    }
    counts = [
        readable.images_of_groups(record.images, record.group_count, split)
        for split, metric in (("validation", section.metric), ("test", section.test_metric))
        if (record := grouped.get(metric))
    ]
    return [f"The photos of a group count as one draw: {', and '.join(counts)}."] if counts else []


def chart_note(section: "Section") -> str:
    """A chart travels without its table's notes."""
    kinds = section.interval_kinds
    if len(kinds) > 1:
        return "Bars are 95% intervals over seeds, and for some points over images too."
    return f"Bars are 95% intervals over seeds {'and images' if True in kinds else 'only'}." if kinds else ""


def _missing_records(section: "Section") -> list[str]:
    runs = [
        run
        for group in section.groups
        for folder, run in group.finished.items()
        if section.metric in recorded_metrics(run)
        and any(
            metric not in group.records[folder] and group.estimate(metric) for metric in recorded_metrics(run)
        )
    ]
    if not runs or False not in section.interval_kinds:
        return []
    note = f"The per-image record is missing for {readable.count(len(runs), 'run')}"
    if not any(run.get("has_checkpoints") for run in runs):
        return [f"{note}, and so are the weights from which it could be computed."]
    command = shlex.join(["bitmill", "report", str(section.folder), "--rescore"])
    return [f"{note}. To compute it from the weights: {command}"]


def verdict_notes(section: "Section") -> list[str]:
    if not section.baselines.by_group:
        return []
    notes = ["Differences are paired by seed. They describe typical seeds, not rare bad ones."]
    if section.comparisons > 1:
        notes[0] += (
            f" Verdicts are corrected for the table's {section.comparisons:,} comparisons (Bonferroni), so"
            " the chance of any false one in a column is at most 5%. The intervals are not corrected."
        )
    if within := section.within:
        notes.append(
            f"'No worse than -{within:g}': the difference's one-sided lower bound is above -{within:g} points"
            f" (95% confidence{', corrected too' * (section.comparisons > 1)})."
        )
    elif any(
        section.verdict(group, metric) == "not distinguishable"
        for group in section.groups
        for metric in (section.metric, section.test_metric)
    ):
        claim = f"±{CLOSE_POINTS:g} point. To claim 'no worse', use --within"
        close = claim if is_in_points(section.metric) else f"±{CLOSE_SHARE:.0%} of the baseline's score"
        notes.append(f"'Not distinguishable': the interval holds 0 and stays within {close}.")
    if keys := section.baselines.keys:
        notes.append(f"There is a baseline for each {' and '.join(keys)}, and each row names its own.")
        notes[-1] += " To compare all rows with one, give its label to --baseline."
    if section.baselines.has_stand_ins:
        notes.append(
            "Where the search finished no baseline at a row's settings, the strongest one stands in."
        )
    return notes
