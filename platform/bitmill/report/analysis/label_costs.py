"""What runs cost in labels, and which labels that figure leaves out."""

from collections.abc import Iterable, Mapping

from bitmill import readable
from bitmill.runs.folder import LABELS, Summary

BUDGET_KEYS = ("data.label_budget", "data.train_size", "data.train_fraction")
"""The settings that say how many labels a method gets."""
MONITORING, INHERITED = "labels/monitoring", "labels/inherited"
_MOST_NAMED = 5


def _counts(runs: Iterable[Summary], name: str) -> set[int | None]:
    """None stands for runs that did not count. One that has no metrics yet says nothing either way."""
    return {run["metrics"].get(name) for run in runs if run.get("metrics")}


def labels_differ(runs: Iterable[Summary]) -> bool:
    """Whether they are worth a column. An unknown count may differ from a known one."""
    return len(_counts(runs, LABELS)) > 1


def more_labels(runs: Iterable[Summary], name: str) -> str:
    """Such as "5,000 more labels", or empty if there are none."""
    counts = {each or 0 for each in _counts(runs, name)}
    if not any(counts):
        return ""
    return "up to " * (len(counts) > 1) + readable.count(round(max(counts)), "more label")


def label_notes(rows: Mapping[str, list[Summary]]) -> list[str]:
    """For a table whose rows have these names and finished runs."""
    runs = [run for own in rows.values() for run in own]
    counts, notes = _counts(runs, LABELS), []
    if len(counts) == 1 and (shared := next(iter(counts))) is not None:
        notes.append(f"Each run learned from {readable.count(round(shared), 'label')}.")
    elif len(counts) > 1 and None in counts:
        notes.append("Labels are blank for runs of a release that did not count them.")
    if more := more_labels((run for run in runs if LABELS in run["metrics"]), MONITORING):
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
    last = run["metrics"]
    if LABELS not in last:
        return ""
    text = f"It learned from {readable.count(last[LABELS], 'label')}"
    if picking := last.get("labels/picking"):
        text += f": {last['labels/training']:,} for training and {picking:,} for picking its epoch"
    sentences = [text]
    if more := more_labels([run], MONITORING):
        sentences.append(f"Scoring it used {more}, for validation")
    if more := more_labels([run], INHERITED):
        sentences.append(f"Its starting weights or teacher had learned from {more}")
    return ". ".join(sentences) + "."
