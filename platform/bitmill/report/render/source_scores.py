"""What is shown of a low-bit run's source: its score, and how often the two give the same class."""

from bitmill import readable
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.ranking import SPLITS, score
from bitmill.runs.folder import Summary

SOURCE_NOTE = (
    "'source' is the top-1 of the classifier that a low-bit run started from, on the same images. "
    "'agreement' is the per cent of them to which both give the same class."
)
_METRICS = {"source": "source_top1", "agreement": "agreement"}


def source_metrics(split: str) -> dict[str, str]:
    """By their short titles."""
    return {title: f"{split}/{name}" for title, name in _METRICS.items()}


def has_source(run: Summary, split: str) -> bool:
    return all(score(run, name) is not None for name in source_metrics(split).values())


def source_means(group: SeedGroup, split: str) -> dict[str, float | None]:
    """By short title. A mean of only some seeds could not be read against the group's own score."""
    is_known = all(has_source(run, split) for run in group.finished.values())
    found = {title: group.estimate(name) for title, name in source_metrics(split).items()}
    return {title: each.mean if each and is_known else None for title, each in found.items()}


def describe_source(run: Summary, shows_test: bool) -> str:
    """Empty for a run that has none."""
    sentences = []
    for split in ("val", "test") if shows_test else ("val",):
        if has_source(run, split):
            top1, same = (readable.metric(name, score(run, name)) for name in source_metrics(split).values())
            agreement = f"gives {same}% of the images the same class"
            sentences.append(f"On {SPLITS[split]} its source scores {top1}, and {agreement}.")
    return " ".join(sentences)
