"""Counting the images that are left out because nothing gives them a label."""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.scan import Listing, absolute, images_under, loose_images, subfolders
from bitmill.data.listings.split_names import split_hinted_by
from bitmill.data.tables.parquet import UNPACKED_ENDING

log = logging.getLogger(__name__)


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
