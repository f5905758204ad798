"""The classes of a source of photos: their order, and names that look like mistakes."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from typing import Literal

from bitmill.config.errors import InputError, suggest
from bitmill.data.photos.scan import Listing

ClassOrder = Literal["text", "number"]
PLURALS = {"class": "classes", "user": "users"}

MISSING_VALUES = {"#n/a", "n/a", "na", "nan", "<na>", "none", "null", "#ref!", "#value!", "#name?", "?", "-"}
MISSING_VALUES |= {"unlabeled", "unlabelled"}

log = logging.getLogger(__name__)


def are_numbers(names: list[str] | tuple[str, ...]) -> bool:
    return all(name.isascii() and name.isdigit() for name in names)


def by_value(names: list[str] | tuple[str, ...]) -> list[str]:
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


def _bare(name: str) -> str:
    """Without case, spaces and what cannot be seen."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return (
        "".join(each for each in letters if each.isprintable() and each not in " _")
        if len(name) > 1
        else name
    )


def _warn_of_mistakes(train: Listing) -> None:
    """They stay classes, since `none` or `Rose` and `rose` may be meant."""
    counts = Counter(train.labels)
    for name in counts:
        if len(parts := re.split(r"[ ,;|]+", name)) > 1 and counts.keys() >= set(parts):
            log.warning(
                "In %s, %r counts as one class of its own. An image has one class.", train.origin, name
            )
    _warn_of_spellings(train, counts, "class")


def warn_of_mistaken_users(train: Listing) -> None:
    _warn_of_spellings(train, Counter(train.users or ()), "user")


def _warn_of_spellings(train: Listing, counts: Counter[str], kind: str) -> None:
    spellings = defaultdict(list)
    for name in sorted(counts):
        spellings[_bare(name).replace("-", "") if name[:1].isalpha() else _bare(name)].append(name)
    for names in spellings.values():
        shown = " and ".join(f"{name!r} ({counts[name]:,} images)" for name in names)
        if len(names) > 1:
            log.warning("In %s, %s count as different %s. Are they one?", train.origin, shown, PLURALS[kind])
        elif _bare(names[0]) in MISSING_VALUES:
            remedy = (
                "If it marks missing labels, leave those cells blank, or name that folder as data.unlabelled."
                if kind == "class"
                else "If it marks missing users, remove those."
            )
            log.warning("In %s, %s counts as a %s. %s", train.origin, shown, kind, remedy)
