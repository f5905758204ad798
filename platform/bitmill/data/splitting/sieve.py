"""Leaving out of a split the images that would make its score too high, or too certain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bitmill.config.errors import InputError
from bitmill.data.keyed import Indices
from bitmill.data.splitting.kinship import Kinship, Mask
from bitmill.runs.image_record import ImageRecord
from bitmill.runs.left_out import LeftOut

SPLIT_NAMES = {"val": "validation", "test": "test"}
AS_GIVEN = "To score them as they are given, set data.copies=keep."


@dataclass(frozen=True)
class Layout:
    """A source's images as it gives them, numbered through all of its splits."""

    rows: dict[str, Indices]
    """Of `train`, and those of `val`, `test` and `unlabelled` that it has."""
    labels: Indices
    classes: tuple[str, ...]
    kinship: Kinship
    file_of: Callable[[int], str | None]
    is_published: bool


class Sieve:
    """Takes images out of a split, and keeps count. If it `keeps` them, it only counts."""

    def __init__(self, layout: Layout, seen: ImageRecord, keeps: bool) -> None:
        self.layout, self.kinship, self.keeps = layout, layout.kinship, keeps
        self.left_out: list[LeftOut] = []
        self.trained, self.picked = self.kinship.met(seen)
        self._by_name = np.zeros_like(self.trained)
        if self.kinship.marks["group"].any():
            self._by_name = ~np.logical_or(*self.kinship.met(seen, by_group=False))
        if layout.is_published:  # Its own duplicates are part of it.
            contents, train = self.kinship.marks["content"], layout.rows["train"]
            for rows in (each for name, each in layout.rows.items() if name != "train"):
                self.trained[rows] &= ~np.isin(contents[rows], contents[train])

    def without(self, split: str, rows: Indices, reasons: dict[str, Mask], may_keep: bool = True) -> Indices:
        """An image counts under the first of its reasons."""
        is_gone, is_kept = np.zeros(len(rows), bool), self.keeps and may_keep
        for reason, mask in reasons.items():
            if len(found := rows[mask & ~is_gone]):
                example = self.layout.file_of(int(found[0]))
                if reason == "two_classes" and example:
                    example += f" and {self._under_other_class(int(found[0]), rows)}"
                self.left_out.append(LeftOut(split, reason, len(found), example, is_kept))
            is_gone |= mask
        return rows if is_kept else rows[~is_gone]

    def _under_other_class(self, row: int, rows: Indices) -> str | None:
        pictures, labels = self.kinship.pictures, self.layout.labels
        others = rows[(pictures[rows] == pictures[row]) & (labels[rows] != labels[row])]
        return self.layout.file_of(int(others[0]))

    def scored(self, split: str, rows: Indices, earlier: dict[str, Indices]) -> Indices:
        """Of the user's own split, what is new beside the `earlier` ones and to the weights."""
        kinship = self.kinship
        reasons = {f"copy_of_{name}": kinship.are_copies(rows, each) for name, each in earlier.items()}
        reasons |= {f"group_in_{name}": kinship.are_related(rows, each) for name, each in earlier.items()}
        reasons |= self.met(split, rows)
        reasons["two_classes"] = kinship.have_two_classes(rows, self.layout.labels)
        reasons["repeat"] = kinship.are_repeats(rows)
        return self.without(split, rows, reasons)

    def met(self, split: str, rows: Indices) -> dict[str, Mask]:
        trained, picked = self.trained[rows], self.picked[rows] & (split == "test")
        named = (trained | picked) & self._by_name[rows]
        return {"group_met_before": named, "trained_before": trained, "picked_before": picked}

    def refusal(self, split: str, left: int, given: int) -> InputError:
        causes = "".join(f"\n  {each.sentence()}" for each in self.left_out if each.split == split)
        remain = f"only {left:,}" if left else "none"
        problem = f"{remain} of the {given:,} {SPLIT_NAMES[split]} images can be scored."
        return InputError(f"{problem}{causes}\nScore on new images. {AS_GIVEN}", "data")
