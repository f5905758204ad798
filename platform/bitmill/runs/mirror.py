"""A second copy of run folders, in object storage, for when the cluster's disk is gone.

The command uploads, not the workers, so only its machine needs credentials. Every file that it reads was
committed whole, and `last.pt` alone is enough to resume from, so no order of uploads can leave a broken run.
"""

import json
import logging
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from bitmill.config.errors import InputError
from bitmill.runs.attempt import is_held, set_aside
from bitmill.runs.files import replacing
from bitmill.runs.folder import BEST_FILE, SWEEP_FILE, RunFolder
from bitmill.runs.provenance import now

_SECONDS_BETWEEN_ROUNDS = 5
_NOT_MIRRORED = ("progress.json", "previous.pt", "last.damaged", "ray.log")
_SUMMARY = "summary.json"
_CHUNK_BYTES = 8 << 20

Stamp = tuple[int, int, int]

log = logging.getLogger(__name__)


class MirrorFailed(RuntimeError):
    """The run folders are whole, but their copy is behind. The same command brings it up to date."""


def _progress(summary: dict[str, Any] | None) -> tuple[bool, int]:
    return (summary.get("status") == "finished", summary.get("steps", 0)) if summary else (False, -1)


class Mirror:
    def __init__(self, uri: str) -> None:
        from pyarrow import fs  # Slow to import.

        self._fs, self.shown = (
            fs,
            uri.partition("?")[0].rpartition("@")[2] if "@" in uri else uri.partition("?")[0],
        )
        if "://" not in uri:
            raise InputError(
                f"'{self.shown}' must be a URL, such as s3://bucket/runs or file:///backup.", "--mirror"
            )
        with self._as_input_error("cannot write to"):
            self._store, root = fs.FileSystem.from_uri(uri)
            self._root = root.rstrip("/")
            probe = f"{self._root}/.probe-{uuid.uuid4().hex}"
            with tempfile.TemporaryFile() as nothing:
                self._upload(nothing, probe)
            self._store.delete_file(probe)
        self._followed: dict[RunFolder, None] = {}
        self._homes: set[Path] = set()
        self._sent: dict[Path, Stamp] = {}

    @contextmanager
    def _as_input_error(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, NotImplementedError) as error:
            raise InputError(f"{doing} {self.shown}: {error}", "--mirror") from None

    def _place(self, folder: RunFolder) -> str:
        return f"{self._root}/{folder.path.parent.name}/{folder.id}"

    def _listing(self, place: str, recursive: bool) -> list[Any]:
        return self._store.get_file_info(
            self._fs.FileSelector(place, allow_not_found=True, recursive=recursive)
        )

    def _summary(self, folder: RunFolder) -> dict[str, Any] | None:
        with (
            suppress(FileNotFoundError, ValueError),
            self._store.open_input_file(f"{self._place(folder)}/{_SUMMARY}") as file,
        ):
            content = json.loads(file.read())
            return content if isinstance(content, dict) else None
        return None

    def restore(self, folder: RunFolder) -> None:
        """Fetch the run if the mirror's has come further. What was there is moved aside."""
        with self._as_input_error("cannot restore from"):
            if _progress(theirs := self._summary(folder)) <= _progress(folder.summary()):
                return
            folder.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".restoring-", dir=folder.path.parent) as scratch:
                draft, place = Path(scratch, folder.id), self._place(folder)
                for each in (each for each in self._listing(place, recursive=True) if each.is_file):
                    parts = PurePosixPath(each.path).relative_to(place).parts
                    if not any(part.startswith(".") for part in parts):  # Nor `..`, which would lead out.
                        self._download(each.path, draft.joinpath(*parts))
                set_aside(folder)
                draft.rename(folder.path)
        self._sent.update({file: _stamp(file.stat()) for file in _files(folder)})
        log.info("Restored %s from %s, at step %s.", folder.id, self.shown, f"{_progress(theirs)[1]:,}")

    def restore_sweep(self, home: Path) -> None:
        """All runs of that name, with the sweep's record. From now on those here are mirrored too."""
        with self._as_input_error("cannot restore from"):
            for each in self._listing(f"{self._root}/{home.name}", recursive=False):
                if each.base_name == SWEEP_FILE and not (home / SWEEP_FILE).exists():
                    self._download(each.path, home / SWEEP_FILE)
                elif not each.is_file and not each.base_name.startswith("."):
                    self.restore(RunFolder(home / each.base_name))
        self._homes.add(home)
        for summary in home.glob(f"[!.]*/{_SUMMARY}"):
            self.follow(RunFolder(summary.parent))

    def set_aside(self, folder: RunFolder) -> None:
        """For `--fresh`, which deletes nothing here either."""
        place, stamp = self._place(folder), f"{now().replace(':', '')}-{uuid.uuid4().hex[:4]}"
        target = f"{self._root}/{folder.path.parent.name}/.replaced/{folder.id}-{stamp}"
        with self._as_input_error("cannot move the earlier run in"):
            for each in (each for each in self._listing(place, recursive=True) if each.is_file):
                moved = target + each.path.removeprefix(place)
                self._make_folder_for(moved)
                self._store.move(each.path, moved)

    def follow(self, folder: RunFolder) -> None:
        self._followed[folder] = None

    def catch_up(self) -> None:
        for home in list(self._homes):
            for name in (SWEEP_FILE, BEST_FILE):
                self._send(home / name, f"{self._root}/{home.name}/{name}")
        for folder in list(self._followed):
            summary = folder.finished_summary()
            is_unsent = folder.summary_file not in self._sent
            theirs = self._summary(folder) if summary and is_unsent else None
            if not (summary and theirs and theirs.get("updated") == summary["updated"]):
                self._send_run(folder)
            if summary and not is_held(folder):
                del self._followed[folder]

    def _send_run(self, folder: RunFolder) -> None:
        """The summary is read first and sent last, so that it never claims more than the copy holds."""
        with suppress(FileNotFoundError), folder.summary_file.open("rb") as summary:
            place = self._place(folder)
            for file in _files(folder):
                if file != folder.summary_file:
                    self._send(file, f"{place}/{file.relative_to(folder.path).as_posix()}")
            self._send_open(summary, folder.summary_file, f"{place}/{_SUMMARY}")

    def _send(self, file: Path, place: str) -> None:
        try:
            stream = file.open("rb")
        except FileNotFoundError:
            return
        with stream:
            self._send_open(stream, file, place)

    def _send_open(self, stream: BinaryIO, file: Path, place: str) -> None:
        if self._sent.get(file) != (stamp := _stamp(os.fstat(stream.fileno()))):
            self._upload(stream, place)
            self._sent[file] = stamp

    def _make_folder_for(self, place: str) -> None:
        if self._store.type_name not in ("s3", "gcs"):
            self._store.create_dir(place.rpartition("/")[0])

    def _upload(self, stream: BinaryIO, place: str) -> None:
        """An object appears whole or not at all. A file system needs a rename for that."""
        folder, _, name = place.rpartition("/")
        draft = place if self._store.type_name in ("s3", "gcs") else f"{folder}/.{name}.partial"
        self._make_folder_for(place)
        with self._store.open_output_stream(draft, compression=None) as target:
            shutil.copyfileobj(stream, target, _CHUNK_BYTES)
        if draft != place:
            self._store.move(draft, place)

    def _download(self, place: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._store.open_input_stream(place, compression=None) as source, replacing(file) as target:
            shutil.copyfileobj(source, target, _CHUNK_BYTES)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _files(folder: RunFolder) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder.path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (
            Path(parent, name)
            for name in sorted(names, reverse=True)
            if not name.startswith(".") and name not in _NOT_MIRRORED
        )


@contextmanager
def mirroring(uri: str | None) -> Iterator[Mirror | None]:
    """Uploads what it follows every few seconds, and once more at the end. An outage stops no training."""
    if uri is None:
        yield None
        return
    mirror, done = Mirror(uri), threading.Event()

    def catch_up() -> str | None:
        try:
            mirror.catch_up()
        except (OSError, ValueError, InputError) as error:
            return f"{mirror.shown} is behind the run folders: {error}"
        return None

    def keep_up() -> None:
        was_behind = False
        while not done.wait(_SECONDS_BETWEEN_ROUNDS):
            if (problem := catch_up()) and not was_behind:
                log.warning("%s. Training goes on, and so do the tries.", problem)
            was_behind = bool(problem)

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield mirror
    finally:
        done.set()
        thread.join()
        if problem := catch_up():
            log.warning("%s", problem)
    if problem:
        raise MirrorFailed(f"the last upload to {mirror.shown} failed. The same command tries it again.")
