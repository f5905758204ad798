"""Folders that say whose each image is: `USER/CLASS/image`, `CLASS/USER/image` or `USER/image`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

from bitmill.config.errors import InputError
from bitmill.data.photos.scan import Listing, class_name, images_under, scan_classes, scan_unlabelled

UserFolder = Literal["outer", "inner"]

_LAYOUTS = {"outer": "USER/CLASS/image", "inner": "CLASS/USER/image"}


def _folders_of(image: str, top: Path) -> list[str]:
    """The names of those between `top` and the image."""
    return [class_name(name) for name in image.removeprefix(str(top)).split(os.sep)[:-1] if name]  # noqa: PTH206


def _misplaced(image: str, top: Path, expected: str) -> InputError:
    depth = len(_folders_of(image, top))
    lies = f"{depth} folder{'s' * (depth > 1)} below" if depth else "directly in"
    return InputError(f"{image} lies {lies} {top}, and {expected}.", "data.user_folder")


def is_one_level(folder: Path) -> bool:
    """Whether every image lies directly in one of its folders."""
    return all(len(_folders_of(image, folder)) == 1 for image in images_under(folder))


def scan_users(folder: Path, key: str, position: UserFolder, needs_users: bool) -> Listing:
    """Images with their classes and users. A split that needs no users may be plain class folders."""
    if not needs_users and (position == "inner" or is_one_level(folder)):
        return scan_classes(folder, key)
    listing, labels, users = scan_unlabelled(folder, key), [], []
    for image in listing.paths:
        # At any other depth, a split or a batch would pass for a class or a user.
        if len(names := _folders_of(image, folder)) != 2:
            raise _misplaced(image, folder, f"'{position}' expects {_LAYOUTS[position]}")
        user, label = names if position == "outer" else reversed(names)
        users.append(user)
        labels.append(label)
    return replace(listing, labels=labels, users=users)


def scan_unlabelled_users(folder: Path, key: str, position: UserFolder) -> Listing:
    """The user is an image's outermost folder, or its innermost."""
    listing, users = scan_unlabelled(folder, key), []
    first = listing.paths[0]
    depth = len(_folders_of(first, folder))
    for image in listing.paths:
        if not (names := _folders_of(image, folder)):
            raise _misplaced(image, folder, "so it is in no user's folder")
        if position == "inner" and len(names) != depth:
            raise _misplaced(image, folder, f"'inner' expects all images at the depth of {first}")
        users.append(names[0 if position == "outer" else -1])
    return replace(listing, users=users)
