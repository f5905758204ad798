"""What a table's scores rest on: how many images or groups, and which were left out."""

from collections.abc import Iterable, Iterator

from bitmill import readable
from bitmill.report.analysis.ranking import SPLITS, score
from bitmill.report.analysis.section import Section
from bitmill.report.render.remarks import score_notices
from bitmill.runs.folder import Summary

ONE_SPLIT = "The test images also served for validation, so the test scores are optimistic."

Size = tuple[int, int]
"""A split's images, and how many of them are independent."""


def describe_sizes(sizes: dict[str, Size], is_one_split: bool = False) -> Iterator[str]:
    """`sizes` is by split, as in the names of metrics."""
    counts = [readable.images_of_groups(*size, SPLITS[split]) for split, size in sizes.items()]
    if counts:
        yield f"The scores rest on {' and '.join(counts[-1:] if is_one_split else counts)}."
    if any(groups < images for images, groups in sizes.values()):
        yield "The photos of a group count as one draw."
    if is_one_split:
        yield ONE_SPLIT


def counted_size(runs: Iterable[Summary], split: str) -> Size | None:
    """As the first that has counted says it, which knows of no groups."""
    counts = (score(run, f"{split}/count") for run in runs if run["status"] != "unreadable")
    return next(((round(each), round(each)) for each in counts if each), None)


def _size(section: Section, split: str) -> Size | None:
    """Its runs are scored on the same images, so one that knows their groups speaks for all."""
    found = (own.get(section.metrics[split]) for each in section.groups for own in each.records.values())
    if record := next((each for each in found if each and each.groups), None):
        return record.images, record.group_count
    return counted_size((run for each in section.groups for run in each.runs.values()), split)


def section_basis(section: Section) -> list[str]:
    runs = {group.label: group.runs.values() for group in section.groups}
    sizes = {split: size for split in SPLITS if (size := _size(section, split))}
    is_one_split = any(group.first["validation"] == "test" for group in section.groups)
    sentences = list(describe_sizes(sizes, is_one_split))
    if sentences and all(run.get("left_out") == [] for own in runs.values() for run in own):
        sentences.append("No image was left out.")
    return [*filter(None, [" ".join(sentences)]), *score_notices(runs)]
