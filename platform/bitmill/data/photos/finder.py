"""Finding the image that a label file means."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from bitmill.data.photos.scan import class_name, images_under
from bitmill.data.photos.split_names import split_hinted_by


class ImageFinder:
    def __init__(self, file: Path, root: Path | None) -> None:
        self._folders = list(dict.fromkeys([file.parent, file.with_suffix(""), *([root] if root else [])]))
        self._top = root if root and not file.is_relative_to(root) and root.is_dir() else file.parent
        self._split = split_hinted_by(file.stem) or "train"

    def __hash__(self) -> int:
        return hash((*self._folders, self._top))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImageFinder) and (self._folders, self._top) == (other._folders, other._top)

    def __call__(self, name: str, split: str | None = None) -> list[str]:
        """The file at that path, or else those below whose paths end so, with or without an ending."""
        places = (folder / each for folder in self._folders for each in (name, name.replace("\\", "/")))
        if exact := next(filter(os.path.isfile, places), None):
            return [str(exact)]
        tail = "/" + class_name(name).replace("\\", "/").removeprefix("./")
        found = [path for path, end in self._by_name.get(tail.rpartition("/")[2], ()) if end.endswith(tail)]
        wanted = split or self._split
        own = [path for path in found if self._split_of(path) == wanted]
        # Competitions number their test images from 0 again.
        return own or [path for path in found if self._split_of(path) != "test"]

    def _split_of(self, path: str) -> str | None:
        return next(filter(None, map(split_hinted_by, Path(path).relative_to(self._top).parts[:-1])), None)

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        """Each image's path, and that path as it would be spelled under this name."""
        found = defaultdict(list)
        for path in images_under(self._top):
            whole = class_name(path)
            for spelling in {whole, os.path.splitext(whole)[0]}:  # noqa: PTH122 (there may be millions)
                found[spelling.rpartition("/")[2]].append((path, spelling))
        return found
