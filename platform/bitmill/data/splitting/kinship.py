"""Which images are versions of one picture or of one group, and which of them some weights have met."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bitmill.data.keyed import Indices
from bitmill.runs.image_record import LOOK_LENGTH, ImageRecord, Marks

Mask = NDArray[np.bool_]

LOOK_UNIT = 16
"""Looks differ by about this much in each number, for each level by which their pictures differ."""
_SAME_LOOK = 2 * LOOK_UNIT * LOOK_LENGTH**0.5
_LOOKALIKES = 8


@dataclass(frozen=True, eq=False)
class Kinship:
    """Of the rows of `marks`."""

    marks: Marks

    @cached_property
    def pictures(self) -> Indices:
        return np.unique(self.marks["picture"], return_inverse=True)[1]

    @cached_property
    def families(self) -> Indices:
        """A number for all that must stay on one side of a split: a picture's versions, and their groups."""
        if not (rows := np.flatnonzero(self.marks["group"])).size:
            return self.pictures
        from scipy.sparse import coo_array  # Slow to import.
        from scipy.sparse.csgraph import connected_components

        count = len(self.marks)
        groups = count + np.unique(self.marks["group"][rows], return_inverse=True)[1]
        links = coo_array((np.ones(len(rows), bool), (self.pictures[rows], groups)), (2 * count, 2 * count))
        return connected_components(links, directed=False)[1][self.pictures].astype(np.int64)

    def are_copies(self, rows: Indices, of: Indices) -> Mask:
        return np.isin(self.pictures[rows], self.pictures[of])

    def are_related(self, rows: Indices, to: Indices) -> Mask:
        return np.isin(self.families[rows], self.families[to])

    def are_repeats(self, rows: Indices) -> Mask:
        """All but the first version of each picture."""
        is_repeat = np.ones(len(rows), bool)
        is_repeat[np.unique(self.pictures[rows], return_index=True)[1]] = False
        return is_repeat

    def have_two_classes(self, rows: Indices, labels: Indices) -> Mask:
        """`labels` are for all rows."""
        pictures, low, high = self.pictures[rows], *(np.full(len(self.marks), each) for each in (2**62, -1))
        np.minimum.at(low, pictures, labels[rows])
        np.maximum.at(high, pictures, labels[rows])
        return low[pictures] < high[pictures]

    def groups(self, rows: Indices) -> Indices | None:
        """None if these are all independent."""
        families = np.unique(self.families[rows], return_inverse=True)[1]
        return families if len(rows) and families.max() + 1 < len(rows) else None

    def met(self, record: ImageRecord, by_group: bool = True) -> tuple[Mask, Mask]:
        """The images whose family the weights were trained on, and those that only picked them.

        With `by_group`, a group counts as met if one of its name was.
        """
        originals = self._originals(np.concatenate([record.trained, record.picked, record.val, record.test]))

        def among(others: Marks) -> Mask:
            found = np.isin(originals, others["content"])
            found |= np.isin(self.marks["group"], others["group"][(others["group"] > 0) & by_group])
            return np.isin(self.families, self.families[found]) if found.any() else found

        trained = among(record.trained)
        return trained, among(record.picked) & ~trained

    def _originals(self, known: Marks) -> NDArray[np.uint64]:
        """Each image's content or, if it is a copy of a known one that is not here, that one's."""
        contents = self.marks["content"].copy()
        known = known[known["look"].any(1)]
        strangers = np.flatnonzero(~np.isin(contents, known["content"]) & self.marks["look"].any(1))
        if not (len(strangers) and len(known)):
            return contents
        from scipy.spatial import KDTree  # Slow to import.

        known = known[np.unique(known["look"], axis=0, return_index=True)[1]]
        distances, places = KDTree(known["look"]).query(
            self.marks["look"][strangers], [1, _LOOKALIKES], distance_upper_bound=2 * _SAME_LOOK
        )
        nearest, others = distances.T
        # Among a fixed camera's shots, the nearest is no nearer than the next ones.
        is_copy = (nearest <= _SAME_LOOK) & (others > np.maximum(2 * nearest, _SAME_LOOK / 4))
        rows, originals = strangers[is_copy], known["content"][places[is_copy, 0]]
        is_absent = ~np.isin(originals, contents)  # Else the two have had a close look.
        contents[rows[is_absent]] = originals[is_absent]
        return contents
