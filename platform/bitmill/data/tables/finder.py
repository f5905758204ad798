"""Finding the image that a label file means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import parse_qs, unquote

from bitmill.data.listings.reading import once
from bitmill.data.listings.scan import class_name, has_image_ending, images_under
from bitmill.data.listings.set_aside import lies_aside, setting_aside
from bitmill.data.listings.split_names import split_hinted_by
from bitmill.data.tables.label_studio import as_uploaded, before_upload

_ELSEWHERE = re.compile(r"([a-z][\w+-]*:)?/|upload/", re.IGNORECASE)
"""How an address starts, or a path on another machine."""
_hint = lru_cache(maxsize=1024)(split_hinted_by)


class _Tree:
    """The images below a folder, by how their paths end."""

    def __init__(self, top: Path) -> None:
        self._start = len(os.path.join(top, ""))  # noqa: PTH118
        with setting_aside(None):  # A table may list those images too, as for their groups.
            self._paths = list(images_under(top))
        self._by_depth: dict[int, dict[str, list[str]]] = {}
        self._found: dict[tuple[str, str], list[str]] = {}

    def _folders(self, path: str) -> list[str]:
        return path[self._start :].split(os.sep)[:-1]  # noqa: PTH206 (there may be millions)

    def _ending_in(self, tail: str) -> list[str]:
        if (depth := tail.count("/") + 1) not in self._by_depth:
            index = self._by_depth[depth] = defaultdict(list)
            for path in self._paths:
                end = "/".join(class_name(path).rsplit("/", depth)[-depth:])
                for spelling in {end, os.path.splitext(end)[0]}:  # noqa: PTH122
                    index[spelling].append(path)
        return self._by_depth[depth].get(tail, [])

    def find(self, tail: str, split: str) -> list[str]:
        """With or without the file's ending. Those of the `split` come before others."""
        if tail.rpartition("/")[2] and not self._ending_in(tail.rpartition("/")[2]):
            return []
        if (found := self._found.get((tail, split))) is None:
            found = self._of_split(self._ending_in(tail), split)
            if len(found) > 1:
                self._found[tail, split] = found
        return found

    def _of_split(self, paths: list[str], split: str) -> list[str]:
        hints = {path: next(filter(None, map(_hint, self._folders(path))), None) for path in paths}
        # Competitions number their test images from 0 again.
        found = [path for path in paths if hints[path] == split]
        found = found or [path for path in paths if hints[path] != "test"]
        return found if len(found) < 2 else [path for path in found if not lies_aside(path)] or found

    def find_upload(self, name: str, split: str) -> list[str]:
        return self._of_split(self._uploads.get(name, []), split)

    @cached_property
    def _uploads(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._paths:
            index[as_uploaded(class_name(Path(path).name))].append(path)
        return index

    @cached_property
    def folder_names(self) -> set[str]:
        return {class_name(name) for path in self._paths for name in self._folders(path)}


class ImageFinder:
    def __init__(self, file: Path, root: Path | None) -> None:
        self._folders = list(dict.fromkeys([file.parent, file.with_suffix(""), *([root] if root else [])]))
        self._top = root if root and not file.is_relative_to(root) and root.is_dir() else file.parent
        self._split = split_hinted_by(file.stem) or "train"

    def __call__(self, name: str, split: str | None = None) -> list[str]:
        """The file at that path, or else those below whose paths end so, with or without an ending."""
        slashed, split = name.replace("\\", "/"), split or self._split
        for folder in self._folders:
            for each in dict.fromkeys((name, slashed)):
                if os.path.isfile(os.path.join(folder, each)):  # noqa: PTH113, PTH118 (there may be millions)
                    return [str(folder / each)]
        tail = class_name(slashed).removeprefix("./")
        if not _ELSEWHERE.match(tail):
            found = self._tree.find(tail, split) if tail else []
            # pandas writes the id 7 as 7.0.
            return found or (self._tree.find(tail[:-2], split) if re.fullmatch(r"\d+\.0", tail) else [])
        return self._tree.find(tail, split) or next(filter(None, self._moved(tail, split)), [])

    def _moved(self, address: str, split: str) -> Iterator[list[str]]:
        """What an address may be on this machine, from the likeliest."""
        path, _, query = address.partition("?")
        for spelling in dict.fromkeys((address, *parse_qs(query).get("d", [unquote(path)]))):
            if not has_image_ending(spelling):
                continue
            parts = [part for part in class_name(spelling).split("/") if part]
            if originals := before_upload(parts):
                yield self._tree.find(parts[-1], split)
                yield from (self._tree.find_upload(name, split) for name in originals)
                continue
            for start in range(len(parts)):
                found = self._tree.find("/".join(parts[start:]), split)
                # If `cat/1.jpg` is missing from its folder, `dog/1.jpg` is not it.
                yield [] if found and start and parts[start - 1] in self._tree.folder_names else found

    @cached_property
    def _tree(self) -> _Tree:
        return once(_Tree, self._top)
