"""The command that takes an unfinished run further, from any folder and wherever the run now lies.

A run that was cut short goes on from its own copies of the experiment and the plug-ins, whatever has become
of the user's. One that failed would only fail again from those, so what started it is repeated.
"""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bitmill.config import yaml_text
from bitmill.config.errors import InputError
from bitmill.config.nodes import interpret, plain
from bitmill.report.dashboard.moves import Move
from bitmill.runs.files import read_json
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.launch import Launch, launch_of

_CUT_SHORT = ("died", "interrupted", "stopped")
_MEND = "Mend the cause in your own files"
_AFTER_MENDING = {
    "run": f"{_MEND}, or in this command, and run it:",
    "sweep": f"{_MEND}, or in this command, and repeat its sweep. Unchanged runs are not trained again:",
    "minimize": f"{_MEND}, or in this command, and repeat its search:",
    "script": f"{_MEND}, and run again the program that started it:",
    "python": f"{_MEND}, and repeat the Python call that started it.",
    "submit": f"{_MEND}, and send them again with bitmill submit.",
    "unknown": f"{_MEND}, and repeat the command or the call that started it.",
}


class Advice(NamedTuple):
    sentence: str
    command: str | None = None


def advice_for(folder: RunFolder, run: Summary, is_eliminated: bool = False) -> Advice | None:
    launch = launch_of(run)
    if run["status"] == "failed":
        command = repeated_command(folder, run)
        if launch.file and not command:
            return Advice(f"{_AFTER_MENDING['unknown']} That read {launch.file}, which is no longer there.")
        return Advice(_AFTER_MENDING[launch.by], command)
    if run["status"] not in _CUT_SHORT:
        return None
    cause = "Its process died. " if run["status"] == "died" else ""
    # Trained alone, it would print the test score that its search keeps hidden.
    if launch.search:
        command = repeated_command(folder, run)
        how = ":" if command else ", repeat the command or the call that started that."
        return Advice(f"{cause}To continue its search{how}", command)
    if folder.id != run["id"]:
        return Advice(f"{cause}To continue it, first give its folder back the name {run['id']}.")
    if is_eliminated:
        sentence = "Early stopping ended it. To train it to the end anyway:"
    elif run.get("has_checkpoints"):
        sentence = f"{cause}To continue it from its last checkpoint:"
    else:
        sentence = f"{cause}It has no checkpoint. To start it again:"
    words = [str(folder.path), *_moved_paths(folder), *_name(folder, run), *launch.hosting]
    return Advice(sentence, shlex.join(["bitmill", "run", *words, "--out", str(folder.out)]))


def repeated_command(folder: RunFolder, run: Summary) -> str | None:
    """What started it, which reads the user's files as they are now. None if that cannot be typed."""
    launch = launch_of(run)
    return _repeated(launch, folder.path, folder.out, _name(folder, run))


def study_command(launch: Launch, home: Path) -> str | None:
    """The same, for the sweep or search in this folder."""
    is_renamed = home.name != Path(launch.run_dir).name
    return _repeated(launch, home, home.parent, [_override("name", home.name)] * is_renamed)


def _repeated(launch: Launch, place: Path, out: Path, name: list[str]) -> str | None:
    move = Move(launch.run_dir, place)
    # Of a project that was copied, the files that count are those beside this run.
    file = next(filter(os.path.isfile, (move.along(launch.file), Path(launch.file))), None)
    has_moved = file != Path(launch.file) or not os.path.lexists(launch.folder)
    start = move.along(launch.folder) if has_moved else Path(launch.folder)
    if not (file and launch.words and os.path.lexists(start)):
        return None
    words = [str(file) if each == launch.file else each for each in launch.words]
    if launch.by == "script":
        words = ["python", *words]
    else:
        words = ["bitmill", launch.by, *_arguments(words, launch, move, name)]
        out = out.relative_to(start) if out.is_relative_to(start) else out
        words += [] if out == Path("runs") else ["--out", str(out)]
    return f"cd {shlex.quote(str(start))} && {shlex.join(words)}"


def _arguments(words: list[str], launch: Launch, move: Move, name: list[str]) -> Iterator[str]:
    experiment, *others = words
    yield move.mended(experiment)
    for key, equals, value in (each.partition("=") for each in others):
        if not (name and equals and key.strip().lower() == "name"):
            yield key + equals + move.mended(value) if equals else move.mended(key)
    yield from (*name, *launch.hosting)


def _name(folder: RunFolder, run: Summary) -> list[str]:
    """The override that keeps it in a folder which has been renamed."""
    name = folder.path.parent.name
    return [] if name == run["name"] else [_override("name", name)]


def _moved_paths(folder: RunFolder) -> Iterator[str]:
    """Overrides for the photos and other files that its `experiment.yaml` names by their old place."""

    def changes(value: Any, *key: str) -> Iterator[str]:
        if isinstance(value, dict):
            for part, inner in value.items():
                yield from changes(inner, *key, str(part))
        elif (mended := move.mended(value)) != value:
            yield _override(".".join(key), mended)

    with suppress(InputError, OSError):
        move = Move(str((read_json(folder.summary_file) or {}).get("run_dir", "")), folder.path)
        if move.before != str(folder.path):
            yield from changes(plain(yaml_text.read_file(folder.path / "experiment.yaml")))


def _override(key: str, value: Any) -> str:
    is_plain = isinstance(value, str) and interpret(value) == value.strip() and value[0] not in "[{\"'"
    return f"{key}={value if is_plain else json.dumps(value, ensure_ascii=False)}"
