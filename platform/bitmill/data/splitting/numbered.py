"""A source's splits as one numbered run of images, and back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from bitmill.data import keyed
from bitmill.data.images import ImageData, Normalization, Split, Splits
from bitmill.data.keyed import Indices
from bitmill.data.splitting.division import Division, rows_digest
from bitmill.data.splitting.kinship import Kinship
from bitmill.data.splitting.sieve import Layout
from bitmill.runs.image_record import MARK, NOTHING, ImageRecord, Marks, distinct, marks_of

Origin = Literal["published", "own", "generated"]


class Numbered:
    """The training images come first, then any unlabelled ones, then the source's own `val` and `test`."""

    def __init__(self, splits: Splits, origin: Origin) -> None:
        self._splits, self._origin = splits, origin
        parts = {"train": splits.whole or splits.train, "val": splits.val, "test": splits.test}
        self._parts = {name: each for name, each in parts.items() if each}
        self._starts = np.cumsum([0, *map(len, self._parts.values())])
        rows = {name: np.arange(*self._starts[place : place + 2]) for place, name in enumerate(self._parts)}
        rows["train"], rows["unlabelled"] = np.split(rows["train"], [len(splits.train)])
        self.marks = self._marks()
        labels = np.concatenate([each.labels.numpy() for each in self._parts.values()])
        classes = splits.classes if len(splits.classes) > 1 else ()
        self.layout = Layout(rows, labels, classes, Kinship(self.marks), self._file_of, origin != "own")

    def _marks(self) -> Marks:
        if self._origin == "generated":
            return np.zeros(0, MARK)
        own = [each.marks for each in self._parts.values()]
        if all(each is not None for each in own):
            marks = np.concatenate([each for each in own if each is not None])
        else:  # They are then known by their place in the source.
            first = np.uint64(keyed.derive("images", self._splits.fingerprint) // 2)
            marks = marks_of(first + np.arange(self._starts[-1], dtype=np.uint64))
        if self._origin == "published":
            marks["picture"] = np.arange(len(marks))
        return marks

    def split(self, rows: Indices) -> Split:
        """These lie in one of the source's splits."""
        place = int(np.searchsorted(self._starts, rows[0], "right")) - 1 if len(rows) else 0
        part = [*self._parts.values()][place]
        return part if len(rows) == len(part) else part.subset(rows - self._starts[place])

    def _file_of(self, row: int) -> str | None:
        return next(iter(self.split(np.array([row])).files), None)

    def data(
        self,
        division: Division,
        plain: Division,
        train_size: int,
        seen: ImageRecord,
        measure: Callable[[Split], Normalization],
    ) -> ImageData:
        splits, rows = self._splits, np.sort(division.train[:train_size])
        every = np.concatenate([rows, division.unlabelled])
        train, pool = splits.train.subset(rows), self.split(every) if len(division.unlabelled) else None
        fingerprint = splits.fingerprint
        if (digest := division.digest()) != plain.digest():
            fingerprint += f"~{digest}"
        if pool:
            is_whole = len(division.unlabelled) == len(plain.unlabelled)
            kept = "" if is_whole else f"~{rows_digest(division.unlabelled)}"
            fingerprint = f"{splits.unlabelled_fingerprint}{kept}&{fingerprint}"
        test = self.split(division.test).in_groups(division.test_groups)
        return ImageData(
            train,
            test if division.val is None else self.split(division.val).in_groups(division.val_groups),
            test,
            self.layout.classes,
            measure(pool or train),
            fingerprint,
            pool=pool,
            find_marks=lambda: self.marks[every] if len(self.marks) else self.marks,
            find_off_limits=lambda: self._with_kin(division.val, division.test),
            record=self._record(division, every, seen),
            left_out=splits.left_out + division.left_out,
            notices=division.notices,
            may_be_seen=division.may_be_seen,
        )

    def _with_kin(self, *parts: Indices | None) -> Marks:
        """These, and all others of their pictures and groups."""
        if self._origin == "generated":
            return self.marks
        rows = np.concatenate([each for each in parts if each is not None])
        return self.marks[self.layout.kinship.are_related(np.arange(len(self.marks)), rows)]

    def _record(self, division: Division, trained: Indices, seen: ImageRecord) -> ImageRecord:
        if self._origin == "generated":
            return replace(seen, val=NOTHING.val, test=NOTHING.test)
        test = self.marks[division.test]
        val = test if division.val is None else self.marks[division.val]
        return ImageRecord(
            distinct(self._with_kin(trained, division.presumed_seen), seen.trained),
            seen.picked if division.val is None else distinct(self._with_kin(division.val), seen.picked),
            val,
            test,
            seen.unknown,
        )
