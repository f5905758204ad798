"""Which of a source's images train, validate and test, so that no score rests on what weights have met."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from bitmill.config.errors import InputError
from bitmill.data.keyed import Indices
from bitmill.data.splitting.holding_out import draw_families, held_out_by_default, stratified_order
from bitmill.data.splitting.kinship import Mask
from bitmill.data.splitting.sieve import AS_GIVEN, SPLIT_NAMES, Layout, Sieve
from bitmill.runs.image_record import ImageRecord
from bitmill.runs.left_out import LeftOut

_FEW = 10
"""A split that loses most of its images must keep this many."""
_NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Division:
    train: Indices
    """In the order in which `train_size` takes them."""
    val: Indices | None
    """None if the test images serve."""
    test: Indices
    unlabelled: Indices
    val_groups: Indices | None = None
    test_groups: Indices | None = None
    left_out: tuple[LeftOut, ...] = ()
    notices: tuple[str, ...] = ()
    may_be_seen: tuple[str, ...] = ()
    """The splits that weights of unknown origin may have been trained on."""
    presumed_seen: Indices = field(default_factory=_NO_ROWS.copy)
    """The training images, if they are taken for those of such weights."""

    def digest(self) -> str:
        """Of the labelled images."""
        return rows_digest(self.train, self.val, self.test, self.val_groups, self.test_groups)


def rows_digest(*parts: Indices | None) -> str:
    content = b"|".join(b"-" if each is None else each.astype("<i8").tobytes() for each in parts)
    return hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True)
class Wish:
    """What the settings ask to be held out."""

    val_size: int | None
    is_scored: bool

    def sizes(self, layout: Layout, images: int) -> tuple[int, int]:
        """How many of these training images go to the test, and to validation."""
        tenth = held_out_by_default(images) if layout.classes or self.is_scored else 0
        has_val, has_test = "val" in layout.rows, "test" in layout.rows
        val_size = self.val_size if self.val_size is not None else 0 if has_val else tenth
        return 0 if has_val or has_test else tenth, val_size


def plain_division(layout: Layout, wish: Wish, rows: Indices | None = None) -> Division:
    """As if every image were a picture of its own, and new to the weights."""
    rows = layout.rows["train"] if rows is None else rows
    own_val, own_test = layout.rows.get("val"), layout.rows.get("test")
    if own_val is not None and own_test is not None and wish.val_size:
        problem = "cannot be set, since this data has its own validation and test splits."
        raise InputError(problem, "data.val_size")
    test_size, val_size = wish.sizes(layout, len(rows))
    if test_size + val_size >= len(rows):
        problem = f"holding out {test_size + val_size:,} of {len(rows):,} images leaves nothing to train on."
        raise InputError(problem, "data.val_size")
    order = rows[stratified_order(layout.labels[rows])]
    test, val, train = np.split(order, [test_size, test_size + val_size])
    has_both = own_val is not None and own_test is not None and wish.val_size is None
    return Division(
        train,
        np.sort(val) if val_size else own_val if has_both else None,
        next((each for each in (own_test, own_val) if each is not None), np.sort(test)),
        layout.rows.get("unlabelled", _NO_ROWS),
    )


def _are_too_few(left: int, wanted: int) -> bool:
    return left < min(wanted / 2, _FEW)


class Divider:
    """Its `division` is the `plain` one wherever that is sound.

    A run that starts from another on the same data gets that run's validation and test images.
    """

    def __init__(self, layout: Layout, wish: Wish, plain: Division, seen: ImageRecord, keeps: bool) -> None:
        self.layout, self.kinship, self.sieve = layout, layout.kinship, Sieve(layout, seen, keeps)
        self.given, self.notices = layout.rows["train"], list[str]()
        self.rows = self._of_one_class()
        self.plain = plain if len(self.rows) == len(self.given) else plain_division(layout, wish, self.rows)
        self.test_size, self.val_size = wish.sizes(layout, self._pictures(self.rows))
        self.anything = np.ones(len(layout.labels), bool)
        self.is_suspect = bool(layout.classes) and seen.may_have_learned(layout.classes)
        self.validated = seen.val["content"]
        self.has_own_test = "val" in layout.rows or "test" in layout.rows
        if self.plain.val is None:  # The test images then pick its own epoch too, and its summary says so.
            self.sieve.picked[:] = False

    def division(self) -> Division:
        if self._validates_on_own_split():
            found = self._with_own_split_shared()
        else:
            found = self._with_own_splits(self._held_out())
        val = found.val if found.val is not None and len(found.val) else None
        scored = {"val": found.test if val is None else val, "test": found.test}
        was_validated = np.isin(self.kinship.marks["content"][found.test], self.validated).any()
        if val is not None and was_validated and not self.sieve.keeps:
            self.notices.append(
                "The run of its starting weights or teacher validated on these test images. "
                "If that picked its epoch, the test score is a little high."
            )
        is_scored = self.kinship.are_related(found.unlabelled, np.concatenate([*scored.values()]))
        return replace(
            found,
            val=val,
            unlabelled=self.sieve.without("unlabelled", found.unlabelled, {"scored": is_scored}),
            val_groups=None if val is None else self.kinship.groups(val),
            test_groups=self.kinship.groups(found.test),
            left_out=tuple(self.sieve.left_out),
            notices=tuple(self.notices),
            may_be_seen=tuple(
                name for name, rows in scored.items() if self.is_suspect and np.isin(rows, self.given).any()
            ),
        )

    def _pictures(self, rows: Indices) -> int:
        return len(np.unique(self.kinship.pictures[rows]))

    def _in_order(self) -> Indices:
        return self.rows[stratified_order(self.layout.labels[self.rows])]

    def _of_one_class(self) -> Indices:
        is_in_two = self.kinship.have_two_classes(self.given, self.layout.labels)
        rows = self.sieve.without("train", self.given, {"two_classes": is_in_two})
        if len(lost := np.setdiff1d(self.layout.labels[self.given], self.layout.labels[rows])):
            problem = f"every training image of '{self.layout.classes[lost[0]]}' is in another class too"
            example = f", such as {files}" if (files := self.sieve.left_out[0].example) else ""
            raise InputError(f"{problem}{example}. An image has one class.", "data")
        return rows

    def _held_out(self) -> Division:
        """With what it holds out of the training images."""
        labels, families = self.layout.labels, self.kinship.families
        if not len(held := np.setdiff1d(self.rows, self.plain.train, assume_unique=True)):
            return self.plain
        are_alone = np.bincount(families[self.rows])[families[held]].max() == 1
        is_sound = are_alone and np.isin(labels[held], labels[self.plain.train]).all()
        found = self.plain if is_sound else self._drawn(self.anything, self.anything)
        if not len(found.test):
            raise self._nothing_to_hold_out()
        parts = self._drawn_parts(found)
        has_met = any(mask.any() for each in parts.items() for mask in self.sieve.met(*each).values())
        if has_met and not self.sieve.keeps:
            found = self._drawn(~self.sieve.trained & ~self.sieve.picked, ~self.sieve.trained)
            for split, rows in self._drawn_parts(found).items():
                if _are_too_few(left := self._pictures(rows), self._pictures(parts[split])):
                    raise self._all_met(split, left)
            self.notices.append(
                "It holds out only images that its starting weights and teacher have not met."
            )
        for split, rows in self._drawn_parts(found).items():
            self.sieve.without(split, rows, self.sieve.met(split, rows))  # Only kept ones are left to count.
            once = self.sieve.without(split, rows, {"repeat": self.kinship.are_repeats(rows)}, may_keep=False)
            found = replace(found, val=once) if split == "val" else replace(found, test=once)
        return found

    def _drawn_parts(self, found: Division) -> dict[str, Indices]:
        parts = {"test": found.test if self.test_size else None, "val": found.val if self.val_size else None}
        return {split: rows for split, rows in parts.items() if rows is not None}

    def _drawn(self, for_test: Mask, for_val: Mask) -> Division:
        wishes = [(self.test_size, for_test), (self.val_size, for_val)]
        test, val = draw_families(self.kinship, self.rows, self.layout.labels, wishes)
        order = self._in_order()
        return replace(
            self.plain,
            train=order[~np.isin(order, np.concatenate([test, val]))],
            val=val if self.val_size else self.plain.val,
            test=test if self.test_size else self.plain.test,
        )

    def _nothing_to_hold_out(self) -> InputError:
        unit = "group" if self.kinship.marks["group"].any() else "picture"
        problem = f"every class needs a {unit} to train on, and that leaves none to score on."
        remedy = " If these are no groups, set data.group_column=false." * (unit == "group")
        return InputError(f"{problem} Add more, or name test images with data.test.{remedy}", "data")

    def _all_met(self, split: str, left: int) -> InputError:
        problem = f"the starting weights or the teacher have met all{f' but {left:,}' * bool(left)} of the"
        problem += f" images that could be held out for {SPLIT_NAMES[split]}."
        remedy = "Name new images with data.test." if split == "test" else "Keep their run's data.val_size."
        return InputError(f"{problem} {remedy} {AS_GIVEN}", "data")

    def _with_own_splits(self, found: Division) -> Division:
        earlier = {"train": self.given}
        if found.val is not None and not self.val_size:
            found = replace(found, val=self._own("val", found.val, earlier))
            earlier["val"] = self.layout.rows["val"]
        return replace(found, test=self._own("test", found.test, earlier)) if self.has_own_test else found

    def _own(self, split: str, rows: Indices, earlier: dict[str, Indices]) -> Indices:
        left = self.sieve.scored(split, rows, earlier)
        if _are_too_few(len(left), self._pictures(rows)):
            raise self.sieve.refusal(split, len(left), len(rows))
        return left

    def _validates_on_own_split(self) -> bool:
        """Whether the weights know the training images, and the user has set others aside."""
        if not (self.val_size and self.has_own_test) or self.layout.is_published or self.sieve.keeps:
            return False
        new = self.rows[~self.sieve.trained[self.rows]]
        return self.is_suspect or _are_too_few(self._pictures(new), self.val_size)

    def _with_own_split_shared(self) -> Division:
        """Between validation and the test."""
        rows, earlier = self.plain.test, {"train": self.given}
        if (was_val := self.sieve.picked[rows]).any():
            val, test = self._own("val", rows[was_val], earlier), self._own("test", rows[~was_val], earlier)
        else:
            rows = self._own("test", rows, earlier)
            wish = min(self.val_size, len(rows) // 2), self.anything
            [val] = draw_families(self.kinship, rows, self.layout.labels, [wish])
            test = np.setdiff1d(rows, val)
        if not len(test):
            raise self.sieve.refusal("test", 0, len(rows))
        if len(val):
            were = "may have been" if self.is_suspect else "were"
            self.notices.append(
                f"Its starting weights or teacher {were} trained on the training images, so {len(val):,} "
                "images of the test split validate, and are not tested."
            )
        presumed = self.given if self.is_suspect else _NO_ROWS
        return replace(self.plain, train=self._in_order(), val=val, test=test, presumed_seen=presumed)
