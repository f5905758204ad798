"""A spreadsheet and the CSV of the same name, of which either may have been edited last."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.scan import Listing
from bitmill.data.listings.spellings import is_missing, spelling_key
from bitmill.data.tables.table import TEXT_ENDINGS, NoImages
from bitmill.data.tables.workbook import WORKBOOK_ENDINGS

_COPIED_WITHIN_S = 10
"""Files that were copied together have times this close, in any order."""

log = logging.getLogger(__name__)


def twins_of(file: Path) -> list[Path]:
    """The spreadsheets that a text file may have been saved from, or as."""
    endings = WORKBOOK_ENDINGS if file.suffix.lower() in TEXT_ENDINGS else ()
    return [each for each in map(file.with_suffix, endings) if each.is_file()]


def read_latest(file: Path, read: Callable[[Path], Listing]) -> Listing:
    """Of the file and its twins, the one that carries on from the others."""
    listing = read(file)
    for twin in twins_of(file):
        lead = twin.stat().st_mtime - listing.origin.stat().st_mtime
        try:
            other = read(twin)
        except InputError as error:
            if lead > _COPIED_WITHIN_S and not isinstance(error, NoImages):
                raise
        else:
            listing = _later(listing, other, lead)
    return listing


def _later(first: Listing, second: Listing, lead: float) -> Listing:
    """`lead` is by how many seconds the `second` is newer."""
    if _labelled(first) == _labelled(second):
        return first
    for newer, older, seconds in ((first, second, -lead), (second, first, lead)):
        new, old = _labelled(newer), _labelled(older)
        is_corrected = seconds > _COPIED_WITHIN_S and new.keys() >= old.keys()
        if is_corrected or (seconds >= -_COPIED_WITHIN_S and new.items() >= old.items()):
            log.info("%s is read, since it has later labels than %s.", newer.origin, older.origin.name)
            return newer
    image = min(_labelled(first).items() ^ _labelled(second).items())[0]
    problem = f"{first.origin} and {second.origin.name} label some images differently, such as {image}."
    raise InputError(f"{problem} Save the right one over the other, or remove the other.", "data")


def _labelled(listing: Listing) -> dict[str, tuple[str, str]]:
    rows = zip(listing.paths, listing.labels, listing.splits or ["train"] * len(listing.paths), strict=True)
    return {
        os.path.normpath(path): (spelling_key(label), split)
        for path, label, split in rows
        if not is_missing(label)
    }
