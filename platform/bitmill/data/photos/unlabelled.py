"""Images that nothing gives a label: those that train without one, and counting those that are left out."""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.scan import (
    Listing,
    absolute,
    images_under,
    loose_images,
    scan_unlabelled,
    subfolders,
)
from bitmill.data.listings.set_aside import lies_aside
from bitmill.data.listings.split_names import split_hinted_by
from bitmill.data.tables.parquet import UNPACKED_ENDING

UNLABELLED = "unlabelled"
"""Their name among a source's listings."""
UNLABELLED_TEST = "unlabelled_test"
"""That of those which only a final test sees."""
_KEY = "data.unlabelled"

log = logging.getLogger(__name__)


def with_unlabelled(listings: dict[str, Listing], folder: Path | None, is_needed: bool) -> dict[str, Listing]:
    """`train` is left with the labelled images. The others come last, if they are needed."""
    train, parts = listings["train"], []
    if any(train.labels) and not all(train.labels):
        parts.append(not_aside(replace(train.rows([not label for label in train.labels]), unlisted=0)))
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


def not_aside(listing: Listing) -> Listing:
    return listing.rows([not lies_aside(path) for path in listing.paths])


def images_around(listing: Listing, root: Path | None) -> Iterator[str]:
    """Those in the folders that a label file's images are in, and in the folders beside these."""
    folders = {os.path.dirname(absolute(path)) for path in listing.paths}  # noqa: PTH120
    folders = {each for each in folders if not each.endswith(UNPACKED_ENDING)}
    if not folders:
        return
    top = Path(os.path.commonpath(folders))
    bases = [Path(absolute(each)) for each in (listing.origin.parent, root) if each]
    base = next((each for each in bases if top.is_relative_to(each)), None)
    if base is None or folders == {str(base)}:  # What else lies there may be the user's whole disk.
        yield from (path for folder in sorted(folders) for path in loose_images(Path(folder)))
        return
    own = {Path(folder).relative_to(base).parts[:1] for folder in folders}
    yield from loose_images(base) if () in own else ()
    for inner in subfolders(base):
        if (inner.name,) in own or (top == base and not split_hinted_by(inner.name)):
            with suppress(OSError, InputError):  # A folder that is not used need not be readable.
                yield from images_under(inner)


def with_unlisted(
    listings: dict[str, Listing],
    around: dict[str, list[str]],
    listed: Collection[str],
    places: dict[str, Path],
) -> dict[str, Listing]:
    """Each image `around` a split counts once, unless it is `listed` or lies in another split's place."""
    if not any(around.values()):
        return listings
    seen = {*map(absolute, listed), *(absolute(path) for each in listings.values() for path in each.paths)}
    for split, images in around.items():
        if not (listing := listings.get(split)):
            continue
        others = tuple(f"{absolute(place)}{os.sep}" for name, place in places.items() if name != split)
        if lacking := [each for each in {*map(absolute, images)} - seen if not each.startswith(others)]:
            seen.update(lacking)
            problem = "The labels of %s lack %s images, such as %s. They are left out."
            log.warning(problem, listing.origin, f"{len(lacking):,}", min(lacking))
            listings = listings | {split: replace(listing, unlisted=listing.unlisted + len(lacking))}
    return listings


def only_labelled(listing: Listing) -> Listing:
    """Of a split that is scored. Its other images are not trained on either."""
    if not (lacking := listing.labels.count("")):
        return listing
    example = listing.paths[listing.labels.index("")]
    problem = "%s images of %s, such as %s, have no label to be scored by. They are left out."
    log.warning(problem, f"{lacking:,}", listing.origin, example)
    return replace(listing.rows(list(map(bool, listing.labels))), unlisted=listing.unlisted + lacking)
