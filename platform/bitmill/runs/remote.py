"""Files in object storage, or wherever else pyarrow reaches. Places are relative to a URL."""

import io
import json
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from bitmill.config.errors import InputError
from bitmill.runs.files import replacing

_CHUNK_BYTES = 8 << 20
_LARGEST_MOVABLE_OBJECT = 4 << 30
_CREDENTIALS = re.compile(r"://[^/@]*:[^@]*@|[?&][^=]*(secret|key|token|password|sig)[^=]*=", re.IGNORECASE)


def check_url(url: str) -> None:
    if _CREDENTIALS.search(url):
        problem = "must hold no credentials, since runs record their command line."
        raise InputError(f"{problem} Use variables, such as AWS_SECRET_ACCESS_KEY.", "--mirror")
    if "://" not in url:
        raise InputError(f"'{url}' must be a URL, such as s3://bucket/runs or file:///backup.", "--mirror")


class Remote:
    def __init__(self, url: str) -> None:
        """Fails unless it can be written to."""
        from pyarrow import fs  # Slow to import.

        self._selector, (self._store, root) = fs.FileSelector, fs.FileSystem.from_uri(url)
        self._root, self._has_folders = root.rstrip("/"), self._store.type_name not in ("s3", "gcs")
        self.upload(io.BytesIO(), probe := f".probe-{uuid.uuid4().hex}")
        self._store.delete_file(f"{self._root}/{probe}")

    def _entries(self, place: str, recursive: bool) -> list[Any]:
        selector = self._selector(f"{self._root}/{place}", allow_not_found=True, recursive=recursive)
        return self._store.get_file_info(selector)

    def folders(self, place: str) -> list[str]:
        return [
            each.base_name
            for each in self._entries(place, False)
            if not each.is_file and each.base_name[0] != "."
        ]

    def files(self, place: str) -> list[str]:
        """At any depth, relative to the place. Not hidden ones, nor any with `..`, which would lead out."""
        names = (
            each.path.removeprefix(f"{self._root}/{place}")
            for each in self._entries(place, True)
            if each.is_file
        )
        return [name.lstrip("/") for name in names if "/." not in name]

    def read_json(self, place: str) -> dict[str, Any] | None:
        with (
            suppress(FileNotFoundError, ValueError),
            self._store.open_input_file(f"{self._root}/{place}") as file,
        ):
            content = json.loads(file.read())
            return content if isinstance(content, dict) else None
        return None

    def download(self, place: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with (
            self._store.open_input_stream(f"{self._root}/{place}", compression=None) as source,
            replacing(file) as target,
        ):
            shutil.copyfileobj(source, target, _CHUNK_BYTES)

    def upload(self, stream: BinaryIO, place: str) -> None:
        """By way of a draft, since closing a stream commits it even after an error."""
        folder, slash, name = place.rpartition("/")
        is_movable = self._has_folders or stream.seek(0, io.SEEK_END) <= _LARGEST_MOVABLE_OBJECT
        draft = f"{folder}{slash}.{name}.{uuid.uuid4().hex[:8]}.partial" if is_movable else place
        stream.seek(0)
        with self._store.open_output_stream(self._with_folder(draft), compression=None) as target:
            shutil.copyfileobj(stream, target, _CHUNK_BYTES)
        if is_movable:
            self.move(draft, place)

    def move(self, place: str, target: str) -> None:
        self._store.move(f"{self._root}/{place}", self._with_folder(target))

    def delete(self, place: str) -> None:
        self._store.delete_file(f"{self._root}/{place}")

    def _with_folder(self, place: str) -> str:
        path = f"{self._root}/{place}"
        if self._has_folders:
            self._store.create_dir(path.rpartition("/")[0])
        return path
