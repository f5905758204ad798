"""The classes of a source of photos: their order, and names that look like mistakes."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from bitmill.config.errors import InputError, suggest
from bitmill.data.listings.scan import Listing
from bitmill.data.listings.spellings import may_be_missing

ClassOrder = Literal["text", "number"]

log = logging.getLogger(__name__)


def are_numbers(names: Sequence[str]) -> bool:
    return all(name.isascii() and name.isdigit() for name in names)


def by_value(names: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: (len(name), name))


def class_map(listings: dict[str, Listing], order: ClassOrder | None) -> dict[str, int]:
    """From the training split alone, so that a class missing elsewhere shifts no label.

    By default, folders are sorted as torchvision sorts them, and a list's numbers by value.
    A Parquet file's own order stays.
    """
    train = listings["train"]
    names = sorted(set(train.labels))
    if order == "number" and not are_numbers(names):
        word = next(name for name in names if not are_numbers([name]))
        raise InputError(f"is number, and the class '{word}' is none.", "data.class_order")
    if order == "number" or (order is None and train.origin.is_file() and are_numbers(names)):
        names = by_value(names)
    if order is None and set(names) <= set(train.class_names):
        names.sort(key=train.class_names.index)
    _warn_of_mistakes(train)
    for listing in listings.values():
        if unknown := sorted(set(listing.labels) - set(names)):
            problem = f"{listing.origin} has the class {unknown[0]!r}, and {train.origin} has not."
            raise InputError(f"{problem} {suggest(unknown[0], names)}", "data")
    return {name: index for index, name in enumerate(names)}


def _warn_of_mistakes(train: Listing) -> None:
    """They stay classes, since `none` or `orange juice` may be meant."""
    counts = Counter(train.labels)
    for name in counts:
        if len(parts := re.split(r"[ ,;|]+", name)) > 1 and counts.keys() >= set(parts):
            log.warning(
                "In %s, %r counts as one class of its own. An image has one class.", train.origin, name
            )
    _warn_of_marks(train, counts, "class", "leave those cells blank, or call that folder unlabelled")


def warn_of_mistaken_users(train: Listing) -> None:
    _warn_of_marks(train, Counter(train.users or ()), "user", "remove those images")


def _warn_of_marks(train: Listing, counts: Counter[str], kind: str, remedy: str) -> None:
    for name in sorted(counts):
        if name and (may_be_missing(name) or (name == "-1" and "0" in counts)):
            shown = f"{name!r} ({counts[name]:,} images)"
            log.warning("In %s, %s counts as a %s. If it marks a gap, %s.", train.origin, shown, kind, remedy)
