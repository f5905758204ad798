"""The notes under a report's table: what its intervals cover, its verdicts claim, and it leaves out."""

import shlex
from collections.abc import Iterator

from bitmill import readable
from bitmill.costs import BYTES_UP, LABELS
from bitmill.report.analysis.image_noise import recorded_metrics
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.run_costs import seeds_at_target
from bitmill.report.analysis.section import Section
from bitmill.report.analysis.verdicts import CLOSE_POINTS, CLOSE_SHARE, is_in_points
from bitmill.report.render.basis import section_basis
from bitmill.report.render.cost_notes import cost_notes, label_notes, target_notes
from bitmill.report.render.remarks import errors_and_warnings
from bitmill.report.render.source_scores import SOURCE_NOTE, has_source

SEEDS_ONLY = "seeds only"
"""Marks a row whose intervals cover less than others in its table."""
STRAY = "not in the latest sweep"


def section_notes(section: Section) -> list[str]:
    parts = _on_intervals, section_basis, _on_verdicts, _on_rows, _on_costs
    return [note for part in parts for note in part(section)]


def section_remarks(section: Section) -> list[str]:
    """What went wrong, mostly as the runs themselves say it."""
    said = errors_and_warnings({group.label: group.runs.values() for group in section.groups})
    apart = "The chosen baseline is not among the runs of this table, so they are not compared with it."
    return [*[apart] * section.lacks_baseline, *said]


def unreadable_runs(index: Index) -> list[str]:
    left_out = [f"Left out: {run['error']}" for run in index.runs.values() if run["status"] == "unreadable"]
    return [*index.problems, *left_out]


def chart_note(section: Section) -> str:
    """A chart travels without its table's notes."""
    kinds = section.interval_kinds
    if len(kinds) > 1:
        return "Bars are 95% intervals over seeds, and for some points over images too."
    return f"Bars are 95% intervals over seeds {'and images' if True in kinds else 'only'}." if kinds else ""


def _on_intervals(section: Section) -> Iterator[str]:
    kinds = section.interval_kinds
    if True not in kinds:
        note = "Mean ± 95% interval (Student's t) over finished seeds only, not over the choice of images."
    else:
        rest = f", but over seeds alone in rows marked '{SEEDS_ONLY}'" if False in kinds else ""
        note = f"Mean ± 95% interval over finished seeds and the choice of images{rest}."
    yield f"{note} One seed gives no interval."
    runs = [
        run
        for group in section.groups
        for folder, run in group.finished.items()
        if section.metric in recorded_metrics(run)
        and any(
            metric not in group.records[folder] and group.estimate(metric) for metric in recorded_metrics(run)
        )
    ]
    if runs and False in kinds:
        note = f"The per-image record is missing for {readable.count(len(runs), 'run')}"
        if any(run.get("has_checkpoints") for run in runs):
            command = shlex.join(["bitmill", "report", str(section.index.root), "--rescore"])
            yield f"{note}. To compute it from the weights: {command}"
        else:
            yield f"{note}, and so are the weights from which it could be computed."


def _on_verdicts(section: Section) -> Iterator[str]:
    yield f"Ranks use {section.ranked_by}, never a test score."
    if not section.baselines.by_group:
        return
    note = "Differences are paired by seed. They describe typical seeds, not rare bad ones."
    if section.comparisons > 1:
        note += (
            f" Verdicts are corrected for the table's {section.comparisons:,} comparisons (Bonferroni), so"
            " the chance of any false one in a column is at most 5%. The intervals are not corrected."
        )
    yield note
    verdicts = (section.verdict(group, each) for group in section.groups for each in section.metrics.values())
    if within := section.within:
        yield (
            f"'No worse than -{within:g}': the difference's one-sided lower bound is above"
            f" -{readable.points(within)} (95% confidence{', corrected too' * (section.comparisons > 1)})."
        )
    elif "not distinguishable" in verdicts:
        claim = f"±{CLOSE_POINTS:g} point. To claim 'no worse', use --within"
        close = claim if is_in_points(section.metric) else f"±{CLOSE_SHARE:.0%} of the baseline's score"
        yield f"'Not distinguishable': the interval holds 0 and stays within {close}."
    if keys := section.baselines.keys:
        note = f"There is a baseline for each {' and '.join(keys)}, and each row names its own."
        yield f"{note} To compare all rows with one, choose that row as the baseline."
    if section.baselines.has_stand_ins:
        yield "Where the search finished no baseline at a row's settings, the strongest one stands in."


def _on_rows(section: Section) -> Iterator[str]:
    groups = section.groups
    yield from label_notes({each.label: list(each.finished.values()) for each in groups if each.finished})
    if any(has_source(run, "test") for run in section.finished):
        yield SOURCE_NOTE
    if LABELS in section.plotted_costs and 0 in map(LABELS.of, section.finished):
        yield "Groups without labels have no place on the chart's logarithmic axis."
    if not all(group.is_whole for group in groups):
        yield "Unfinished runs count in no mean, and a group that has any is not ranked."
    if not all(map(section.competes, groups)):
        yield f"Rows marked '{STRAY}' were left in its folder by another command, and are not ranked."
    if any(group.score_so_far(section.metric) for group in groups):
        yield "A score 'by epoch 3' is one unfinished run's best until then."
    if section.awaited and section.ranks:
        left = f"{section.awaited:,} of {section.setting_count:,} settings"
        yield f"Ranks in brackets are provisional: the sweep has yet to finish {left}."
    has_misses = any(each.target and seeds_at_target(each.runs.values()) < each.seed_count for each in groups)
    yield from target_notes(section.targets, has_misses, section.ranked_by, "group")


def _on_costs(section: Section) -> Iterator[str]:
    if section.machine:
        yield f"Timed on {section.machine}."
    if any(section.is_timed_elsewhere(group, cost) for group in section.groups for cost in section.costs):
        yield "* Timed on other hardware or with other threads, and so left out of the front for time."
    for cost in section.plotted_costs:
        prices = [price.mean for group in section.groups if (price := group.estimate(cost.name))]
        if cost.unit and any(prices) and not all(prices):
            which = "that sent no gradients" if cost is BYTES_UP else "at 0"
            yield f"Groups {which} are left out of the chart and front for {cost.title.lower()}."
    yield from cost_notes(section.costs, section.finished, section.conditions, section.index.root)
