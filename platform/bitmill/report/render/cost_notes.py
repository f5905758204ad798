"""The sentences on costs that stand under the tables of a sweep and of a report."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from bitmill import readable
from bitmill.costs import COSTS, LABELS
from bitmill.report.analysis.run_costs import Conditions, target_costs
from bitmill.runs.folder import Summary

MONITORING, INHERITED = "labels/monitoring", "labels/inherited"
"""The labels that a run's count leaves out."""
_MOST_NAMED = 5


def cost_notes(
    names: list[str], finished: list[Summary], conditions: Conditions, folder: Path
) -> Iterator[str]:
    """What the costs among a table's columns say of their own figures."""
    for cost in (COSTS[name] for name in names if name in COSTS):
        usual = conditions.get(cost.name) if cost.measure else cost.usual_conditions(finished)
        yield from cost.notes(finished, usual, folder)


def target_notes(targets: list[str], has_misses: bool, ranked_by: str, row: str) -> Iterator[str]:
    """`row` is what the table calls one of its rows."""
    if len(targets) > 1:
        yield "The targets differ, so costs to them cannot be compared."
    elif targets:
        yield f"The target is {targets[0]}."
    if has_misses:
        rank = ", and is not ranked" if ranked_by in target_costs() else ""
        yield f"Unless every seed met the target, a {row} has no costs to it{rank}."


def _counts(runs: Iterable[Summary], name: str) -> set[int | None]:
    """None stands for runs that did not count. One that has no metrics yet says nothing either way."""
    return {run["metrics"].get(name) for run in runs if run.get("metrics")}


def more_labels(runs: Iterable[Summary], name: str) -> str:
    """Such as "5,000 more labels", or empty if there are none."""
    counts = {each or 0 for each in _counts(runs, name)}
    if not any(counts):
        return ""
    return "up to " * (len(counts) > 1) + readable.count(round(max(counts)), "more label")


def label_notes(rows: Mapping[str, list[Summary]]) -> list[str]:
    """For a table whose rows have these names and finished runs."""
    runs = [run for own in rows.values() for run in own]
    counts, notes = _counts(runs, LABELS.name), []
    if len(counts) == 1 and (shared := next(iter(counts))) is not None:
        notes.append(f"Each run learned from {readable.count(round(shared), 'label')}.")
    elif len(counts) > 1 and None in counts:
        notes.append("Labels are blank for runs of a release that did not count them.")
    if more := more_labels((run for run in runs if LABELS.of(run) is not None), MONITORING):
        purpose = "Comparing these settings" if len(rows) > 1 else "Scoring it"
        notes.append(f"{purpose} used {more}, for validation.")
    if heirs := [name for name, own in rows.items() if more_labels(own, INHERITED)]:
        more = more_labels((run for name in heirs for run in rows[name]), INHERITED)
        rest = f" and {len(heirs) - _MOST_NAMED:,} more" if len(heirs) > _MOST_NAMED else ""
        whose = f" of {'; '.join(heirs[:_MOST_NAMED])}{rest}" if len(heirs) < len(rows) else ""
        notes.append(f"The starting weights or teacher{whose} had learned from {more}.")
    return notes


def describe_labels(run: Summary) -> str:
    """Empty for a run that did not count them."""
    last, count = run["metrics"], LABELS.of(run)
    if count is None:
        return ""
    text = f"It learned from {readable.count(round(count), 'label')}"
    if picking := last.get("labels/picking"):
        text += f": {last['labels/training']:,} for training and {picking:,} for picking its epoch"
    sentences = [text]
    if more := more_labels([run], MONITORING):
        sentences.append(f"Scoring it used {more}, for validation")
    if more := more_labels([run], INHERITED):
        sentences.append(f"Its starting weights or teacher had learned from {more}")
    return ". ".join(sentences) + "."
