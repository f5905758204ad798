"""A second copy of run folders, in object storage, for when the cluster's disk is gone.

The command uploads, not the workers, so only its machine needs credentials. Every file that it reads was
committed whole, and `last.pt` is enough to resume from, with any files of federated users, which go first.
"""

import logging
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from bitmill.config.errors import InputError
from bitmill.runs.attempt import is_held, set_aside
from bitmill.runs.errors import MirrorFailed
from bitmill.runs.files import is_whole_archive
from bitmill.runs.folder import RunFolder
from bitmill.runs.minimize_file import MINIMIZE_FILE, SHEET_FILE, MinimizeRecord
from bitmill.runs.provenance import now
from bitmill.runs.remote import Remote, check_url
from bitmill.runs.sweep_file import BEST_FILE, SWEEP_FILE, DamagedSweepFile, SweepRecord
from bitmill.runs.user_files import users_folder

_SECONDS_BETWEEN_ROUNDS = 5
_MOST_TRIES = 20
_NOT_MIRRORED = ("progress.json", "previous.pt", "last.damaged", "ray.log", "error.txt")
_SUMMARY = "summary.json"

Stamp = tuple[int, int, int]
Progress = tuple[bool, int]
"""Whether a run is finished, and its steps."""

log = logging.getLogger(__name__)


def _progress(summary: dict[str, Any] | None) -> Progress:
    return (summary.get("status") == "finished", summary.get("steps", 0)) if summary else (False, -1)


def _proven_progress(folder: RunFolder) -> Progress:
    """A summary may claim steps whose checkpoint has since been purged or damaged."""
    summary, last = folder.summary(), folder.checkpoint_file("last")
    if summary and summary.get("has_checkpoints"):
        is_there = last.is_file() if summary["status"] == "finished" else is_whole_archive(last)
        return _progress(summary) if is_there else (False, 0)
    return _progress(summary)


def _is_same_result(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return _progress(theirs)[0] and all(theirs.get(key) == ours.get(key) for key in ("updated", "latency"))


def _merge_sweep(home: Path, mirrored: dict[str, Any]) -> None:
    """Either copy makes up for damage to the other."""
    with suppress(DamagedSweepFile):
        ours = theirs = SweepRecord.parse(mirrored, Path(SWEEP_FILE))
        with suppress(DamagedSweepFile):
            ours = SweepRecord.read(home) or theirs
        ours.with_decisions_of(theirs).write(home)


def _place(folder: RunFolder) -> str:
    return f"{folder.path.parent.name}/{folder.id}"


class Mirror:
    def __init__(self, url: str) -> None:
        check_url(url)
        self.url, self.shown = url, url.partition("?")[0]
        with self._as_input_error("cannot write to"):
            self._remote = Remote(url)
        self._followed: dict[RunFolder, object] = {}
        self._restored: set[RunFolder] = set()
        self._homes: set[Path] = set()
        self._sent: dict[Path, Stamp] = {}

    @contextmanager
    def _as_input_error(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, NotImplementedError) as error:
            raise InputError(f"{doing} {self.shown}: {error}", "--mirror") from None

    def _summary(self, folder: RunFolder) -> dict[str, Any] | None:
        return self._remote.read_json(f"{_place(folder)}/{_SUMMARY}")

    def restore(self, folder: RunFolder) -> None:
        """Fetch the run if the mirror's has come further. What was there is moved aside."""
        with self._as_input_error("cannot restore from"):
            if (theirs := self._summary(folder)) is None or _progress(theirs) <= _proven_progress(folder):
                return
            folder.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".restoring-", dir=folder.path.parent) as scratch:
                for name in self._remote.files(_place(folder)):
                    self._remote.download(f"{_place(folder)}/{name}", Path(scratch, folder.id, name))
                set_aside(folder)
                Path(scratch, folder.id).rename(folder.path)
        self._sent.update({file: _stamp(file.stat()) for file in _files(folder)})
        log.info("Restored %s from %s, at step %s.", folder.id, self.shown, f"{_progress(theirs)[1]:,}")

    def restore_once(self, folder: RunFolder) -> None:
        """From now on it is mirrored too."""
        if folder not in self._restored:
            self._restored.add(folder)
            self.restore(folder)
            if folder.path.exists() and not is_held(folder):
                self.follow(folder)

    def restore_all(self, home: Path) -> None:
        """All runs of one name, with their searches' records and labels. Those here are then mirrored too."""
        with self._as_input_error("cannot restore from"):
            for name in self._remote.folders(home.name):
                self.restore(RunFolder(home / name))
            if theirs := self._remote.read_json(f"{home.name}/{SWEEP_FILE}"):
                _merge_sweep(home, theirs)
            if theirs := self._remote.read_json(f"{home.name}/{MINIMIZE_FILE}"):
                replace(MinimizeRecord.parse(theirs, Path(MINIMIZE_FILE)), result=None).write(home)
            if not (home / SHEET_FILE).exists():  # One that is here may have been filled in since.
                with suppress(FileNotFoundError):
                    self._remote.download(f"{home.name}/{SHEET_FILE}", home / SHEET_FILE)
        self._homes.add(home)
        for folder in (RunFolder(summary.parent) for summary in home.glob(f"[!.]*/{_SUMMARY}")):
            if not is_held(folder):
                self.follow(folder)

    def set_aside(self, folder: RunFolder) -> None:
        """For `--fresh`, which deletes nothing here either."""
        stamp = f"{now().replace(':', '')}-{uuid.uuid4().hex[:4]}"
        target = f"{folder.path.parent.name}/.replaced/{folder.id}-{stamp}"
        with self._as_input_error("cannot move the earlier run in"):
            # The summary goes first, so that a half-moved run is no run.
            for name in sorted(self._remote.files(_place(folder)), key=lambda each: each != _SUMMARY):
                self._remote.move(f"{_place(folder)}/{name}", f"{target}/{name}")

    def follow(self, folder: RunFolder) -> None:
        self._followed[folder] = object()

    def catch_up(self) -> str | None:
        """Returns the first problem, if any. One run's does not hold the others back."""
        problems = []
        sweeps = [partial(self._send_sweep, home) for home in list(self._homes)]
        for send in (*sweeps, *[partial(self._send_run, folder) for folder in list(self._followed)]):
            try:
                send()
            except (OSError, ValueError, InputError) as error:
                problems.append(f"{self.shown} is behind the run folders: {error}")
        return next(iter(problems), None)

    def _send_sweep(self, home: Path) -> None:
        for name in (SWEEP_FILE, BEST_FILE, MINIMIZE_FILE, SHEET_FILE):
            with _opened(home / name) as stream:
                self._send(stream, home / name, f"{home.name}/{name}")

    def _send_run(self, folder: RunFolder) -> None:
        """The summary is read first and sent last, so that it never claims more than the copy holds."""
        request = self._followed[folder]
        finished = folder.finished_summary()
        theirs = self._summary(folder) if finished and folder.summary_file not in self._sent else None
        with _opened(folder.summary_file) as summary:
            if summary and not (finished and theirs and _is_same_result(finished, theirs)):
                last, users = folder.checkpoint_file("last"), users_folder(folder)
                needed = self._send_with_users(folder) if users.is_dir() else None
                apart = (folder.summary_file, None if needed is None else last)
                for file in (file for file in _files(folder) if file not in apart and file.parent != users):
                    with _opened(file) as stream:
                        self._send(
                            stream, file, f"{_place(folder)}/{file.relative_to(folder.path).as_posix()}"
                        )
                self._send(summary, folder.summary_file, f"{_place(folder)}/{_SUMMARY}")
                if needed is not None or finished:
                    self._drop_user_files(folder, needed or set())
        if finished and self._followed[folder] is request:  # Else it has changed again meanwhile.
            del self._followed[folder]

    def _send_with_users(self, folder: RunFolder) -> set[str]:
        """`last.pt`, after the users' files that it may name. Returns their names.

        Training deletes a file two checkpoints after the last that names it, so links hold them meanwhile.
        """
        last, previous, users = *map(folder.checkpoint_file, ("last", "previous")), users_folder(folder)
        for _ in range(_MOST_TRIES):
            with (
                _opened(last) as stream,
                tempfile.TemporaryDirectory(prefix=".mirror-", dir=folder.path) as links,
            ):
                files = list(users.glob("[!.]*"))
                for file in files:  # That of a lost round may have been written again, with other bits.
                    with suppress(FileNotFoundError):
                        if self._sent.get(file) != _stamp(file.stat()):
                            Path(links, file.name).hardlink_to(file)
                if stream and not any(_is_file(stream, each) for each in (last, previous)):
                    continue
                for link in Path(links).iterdir():
                    with link.open("rb") as content:
                        self._send(
                            content, users / link.name, f"{_place(folder)}/checkpoints/users/{link.name}"
                        )
                self._send(stream, last, f"{_place(folder)}/checkpoints/{last.name}")
                return {file.name for file in files}
        raise ValueError(
            f"{folder.id} makes checkpoints too often to be copied. Raise exchange.checkpoint_rounds"
        )

    def _drop_user_files(self, folder: RunFolder, needed: set[str]) -> None:
        place = f"{_place(folder)}/checkpoints/users"
        for name in set(self._remote.files(place)) - needed:
            self._remote.delete(f"{place}/{name}")
            self._sent.pop(users_folder(folder) / name, None)

    def _send(self, stream: BinaryIO | None, file: Path, place: str) -> None:
        if stream and self._sent.get(file) != (stamp := _stamp(os.fstat(stream.fileno()))):
            if file.suffix == ".pt" and not is_whole_archive(stream):
                raise ValueError(f"{file} is damaged, and must not replace its copy")
            self._remote.upload(stream, place)
            self._sent[file] = stamp


@contextmanager
def _opened(file: Path) -> Iterator[BinaryIO | None]:
    """None if it is absent."""
    try:
        stream = file.open("rb")
    except FileNotFoundError:
        yield None
        return
    with stream:
        yield stream


def _is_file(stream: BinaryIO, file: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(stream.fileno()), file.stat())
    return False


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _files(folder: RunFolder) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder.path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (
            Path(parent, name) for name in names if not name.startswith(".") and name not in _NOT_MIRRORED
        )


@contextmanager
def mirroring(url: str | None) -> Iterator[Mirror | None]:
    """Uploads what it follows every few seconds, and once more at the end. An outage stops no training."""
    if url is None:
        yield None
        return
    mirror, done = Mirror(url), threading.Event()

    def keep_up() -> None:
        was_behind = False
        while not done.wait(_SECONDS_BETWEEN_ROUNDS):
            if (problem := mirror.catch_up()) and not was_behind:
                log.warning("%s. Training goes on, and so do the tries.", problem)
            was_behind = bool(problem)

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield mirror
    finally:
        done.set()
        thread.join()
        if problem := mirror.catch_up():
            log.warning("%s", problem)
    if problem:
        raise MirrorFailed(f"the last upload to {mirror.shown} failed. The same command tries it again.")
