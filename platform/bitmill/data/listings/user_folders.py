"""Folders that name an image's user or group: `USER/CLASS/image`, `CLASS/USER/image` or `USER/image`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bitmill.config.errors import InputError
from bitmill.data.listings.ids import group_name
from bitmill.data.listings.scan import Listing, class_name, images_under, scan_classes, scan_unlabelled

UserFolder = Literal["outer", "inner"]

_LAYOUTS = {"outer": "{}/CLASS/image", "inner": "CLASS/{}/image"}


def folders_of(image: str, top: Path) -> list[str]:
    """The names of those between `top` and the image."""
    return [class_name(name) for name in image.removeprefix(str(top)).split(os.sep)[:-1] if name]  # noqa: PTH206


def is_one_level(folder: Path) -> bool:
    """Whether every image lies directly in one of its folders."""
    return all(len(folders_of(image, folder)) == 1 for image in images_under(folder))


@dataclass(frozen=True)
class FolderLevel:
    """The level of folders that holds no classes, but users, groups or both."""

    position: UserFolder
    has_users: bool
    has_groups: bool

    @property
    def _kind(self) -> str:
        return "user" if self.has_users else "group"

    def _misplaced(self, image: str, top: Path, expected: str) -> InputError:
        depth = len(folders_of(image, top))
        lies = f"{depth} folder{'s' * (depth > 1)} below" if depth else "directly in"
        return InputError(f"{image} lies {lies} {top}, and {expected}.", f"data.{self._kind}_folder")

    def _named(self, listing: Listing, names: list[str], has_users: bool = True) -> Listing:
        """`cat/01` and `dog/01` are one group: they may be one patient, and joining them cannot leak."""
        groups = [*map(group_name, names)] if self.has_groups and any(names) else None
        return replace(listing, users=names if self.has_users and has_users else None, groups=groups)

    def scan(self, folder: Path, key: str, is_needed: bool) -> Listing:
        """Images with their classes too. Unless the level `is_needed`, they may be in plain class folders."""
        if self.position == "inner" and not (is_needed and self.has_users):
            listing = scan_classes(folder, key)
            return self._named(
                listing, ["".join(folders_of(each, folder)[1:2]) for each in listing.paths], False
            )
        if not is_needed and is_one_level(folder):
            return scan_classes(folder, key)
        listing, labels, owners = scan_unlabelled(folder, key), [], []
        for image in listing.paths:
            # At any other depth, a split or a batch would pass for a class or a user.
            if len(names := folders_of(image, folder)) != 2:
                layout = _LAYOUTS[self.position].format(self._kind.upper())
                raise self._misplaced(image, folder, f"'{self.position}' expects {layout}")
            owner, label = names if self.position == "outer" else reversed(names)
            owners.append(owner)
            labels.append(label)
        return self._named(replace(listing, labels=labels), owners)

    def scan_unlabelled(self, folder: Path, key: str) -> Listing:
        """It is an image's outermost folder, or its innermost."""
        listing, owners = scan_unlabelled(folder, key), []
        first = listing.paths[0]
        depth = len(folders_of(first, folder))
        for image in listing.paths:
            if not (names := folders_of(image, folder)):
                raise self._misplaced(image, folder, f"so it is in no {self._kind}'s folder")
            if self.position == "inner" and len(names) != depth:
                raise self._misplaced(image, folder, f"'inner' expects all images at the depth of {first}")
            owners.append(names[0 if self.position == "outer" else -1])
        return self._named(listing, owners)
