"""Training images without labels: a label file's blank rows, and those of `data.unlabelled`."""

import os
from dataclasses import replace
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.scan import Listing, absolute, scan_unlabelled

UNLABELLED = "unlabelled"
"""Their name among a source's listings."""
_KEY = "data.unlabelled"


def with_unlabelled(listings: dict[str, Listing], folder: Path | None, is_needed: bool) -> dict[str, Listing]:
    """`train` is left with the labelled images. The others come last, if they are needed."""
    train, parts = listings["train"], []
    if any(train.labels) and not all(train.labels):
        parts.append(replace(train.rows([not label for label in train.labels]), unlisted=0))
        train = train.rows(list(map(bool, train.labels)))
    if folder and train.origin.is_dir() and folder.resolve().parent == train.origin.resolve():
        inside = f"{train.origin / folder.resolve().name}{os.sep}"  # Among the class folders, it is no class.
        train = train.rows([not path.startswith(inside) for path in train.paths])
    listings = listings | {"train": train}
    if folder and is_needed:
        found = scan_unlabelled(folder, _KEY)
        listed = {absolute(path) for each in (*listings.values(), *parts) for path in each.paths}
        parts.append(found.rows([absolute(path) not in listed for path in found.paths]))
        if not any(each.paths for each in parts):
            raise InputError(f"all images of {folder} are in the labelled splits already.", _KEY)
    parts = [each for each in parts if each.paths]
    return listings | {UNLABELLED: Listing.joined(parts)} if parts and is_needed else listings
