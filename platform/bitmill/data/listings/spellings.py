"""Names that are no class or user of their own: marks for a missing value, and other spellings of a name."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.scan import Listing

PLURALS = {"class": "classes", "user": "users"}

MISSING = re.compile(
    r"|#(n/a|nv|ref!|value!|name\?|div/0!|num!|null!|spill!)|n/a|<na>|nan|null|\\n"
    r"|unlabell?ed|no[-_ ]?label|not[-_ ]labell?ed",
    re.IGNORECASE,
)
_DASHES = ("?", "-", "--", "\N{EN DASH}", "\N{EM DASH}")
_FEWEST_OF_AN_ALPHABET = 11
_FEWEST_MEANT = 3
_MOST_TIMES_RARER = 4

log = logging.getLogger(__name__)


def is_missing(name: str) -> bool:
    """Whether it is blank, or what a spreadsheet, a library or a labelling tool writes for that."""
    return MISSING.fullmatch(name) is not None


def may_be_missing(name: str) -> bool:
    return is_missing(name) or name.lower() in ("na", "none", "unknown", *_DASHES)


def missing_among(names: Collection[str]) -> set[str]:
    """`-` is a class among signs, `NA` beside `EU`, and -1 beside only 0 and 1."""
    missing = set(filter(is_missing, names))
    rest = set(names) - missing - {*_DASHES, "-1"}
    signs = [name for name in rest if len(name) == 1]
    if len(rest) > 1 and len(signs) < _FEWEST_OF_AN_ALPHABET and all(map(str.isalnum, signs)):
        missing |= {*_DASHES}
    pairs = [name for name in rest if len(name) == 2 and name.isalpha() and name.lower() != "na"]
    if len(rest) > 2 and 2 * len(pairs) < len(rest) - 1:
        missing |= {"NA", "na"}
    if len(rest) > 1 and rest != {"0", "1"} and not any(re.match(r"[-+]\d", name) for name in rest):
        missing.add("-1")
    return missing & set(names)


def visible(name: str) -> str:
    """As it looks on a screen."""
    words = ("".join(filter(str.isprintable, word)) for word in name.split())
    return " ".join(filter(None, words))


def spelling_key(name: str) -> str:
    """Without case, leading zeros, and the gaps between words. `A-` and `1_12` keep theirs."""
    letters = visible(unicodedata.normalize("NFKC", name).casefold())
    joined = re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W_])|(?<=\d)[-_ ]+(?=[^\W\d_])", "", letters)
    return re.sub(r"^0+(?=\d+$)", "", joined)


def respelled(names: Iterable[str], elsewhere: Iterable[str], origin: Path, kind: str) -> dict[str, str]:
    """The commonest spelling among the training images' `names`, for each other one there and `elsewhere`."""
    counts, alike, changes = Counter(filter(None, names)), defaultdict(list), {}
    for name in sorted(counts, key=lambda name: (-counts[name], name != visible(name), name)):
        alike[spelling_key(name)].append(name)
    for key, (usual, *others) in alike.items():
        for name in others:
            is_rare = counts[name] * _MOST_TIMES_RARER <= counts[usual]
            is_few = counts[name] < _FEWEST_MEANT
            # An alphabet has `A` and `a`, and a team has `0` and `00`.
            is_sign = len(key) == 1 or key.isdigit()
            if visible(name) == visible(usual) or ((is_rare and is_few) if is_sign else (is_rare or is_few)):
                changes[name] = usual
            elif not is_sign:
                both = " and ".join(f"{each!r} ({counts[each]:,} images)" for each in (usual, name))
                remedy = f"If they are one {kind}, spell them alike. If they are two, rename one."
                raise InputError(f"{origin} has both {both}. {remedy}", "data")
    for name in sorted(set(elsewhere) - counts.keys() - {""}):
        key = spelling_key(name)
        spellings = [each for each in alike.get(key, ()) if each not in changes]
        if len(spellings) == 1 and len(key) > 1:
            changes[name] = spellings[0]
    for name, usual in changes.items():
        log.info("In %s, the %s %r is read as %r.", origin, kind, name, usual)
    return changes


def class_changes(
    names: list[str], elsewhere: list[str], origin: Path, meant: Collection[str] = ()
) -> dict[str, str]:
    """What labels are read as, if not as they stand. A mark for a missing one becomes empty."""
    counts = Counter(names + elsewhere)
    missing = missing_among(counts) - {*meant}
    for name in sorted(missing - {""}):
        log.info("In %s, %r marks %s images as unlabelled.", origin, name, f"{counts[name]:,}")
    # Where weights have two spellings as two classes, they stay two.
    spellings = Counter(map(spelling_key, meant))
    apart = missing | {name for name in meant if spellings[spelling_key(name)] > 1}
    own, others = ((name for name in each if name not in apart) for each in (names, elsewhere))
    return dict.fromkeys(missing, "") | respelled(own, others, origin, "class")


def with_one_spelling(listings: dict[str, Listing], meant: Collection[str] = ()) -> dict[str, Listing]:
    """Of each class and user, in all splits. The first is the training split, if there is one."""
    first, *others = listings.values()
    elsewhere = [label for each in others for label in each.labels]
    # The names that a file declares are meant.
    changes = {} if first.class_names else class_changes(first.labels, elsewhere, first.origin, meant)
    users = respelled(first.users or (), (), first.origin, "user")
    return {
        split: replace(
            each,
            labels=[changes.get(label, label) for label in each.labels],
            users=each.users and [users.get(user, user) for user in each.users],
        )
        for split, each in listings.items()
    }
