"""Checkpoint files: tensors and plain values only, so that loading one runs no code."""

import copy
import hashlib
import logging
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch

from bitmill.config.errors import InputError
from bitmill.runs.attempt import Attempt, claim
from bitmill.runs.files import is_whole_archive
from bitmill.runs.folder import FORMAT, RunFolder, find_runs, require_known_format

_TRAINING_ONLY = ("optimizer", "users", "exchange", "ledger", "ema_weights", "earlier_best")

log = logging.getLogger(__name__)


class DamagedCheckpoint(InputError):
    pass


class _ErrorKeepingWriter:
    """torch turns a failed write into an error about stream positions. This keeps the real one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.flush = file, file.flush
        self.error: OSError | None = None

    def write(self, content: bytes) -> int:
        try:
            return self._file.write(content)
        except OSError as error:
            self.error = self.error or error
            raise


def retraining_advice(run: Path) -> str:
    """A whole command, since the one that needs the run, such as a sweep or a search, may have no --fresh."""
    command = ["bitmill", "run", str(run), "--fresh", "--out", str(RunFolder(run.absolute()).out)]
    return f"To train it again: {shlex.join(command)}"


def save_checkpoint(attempt: Attempt, which: str, content: dict[str, Any]) -> None:
    """The one that `last` replaces is kept as `previous`."""
    folder = attempt.folder
    keep_as = folder.checkpoint_file("previous") if which == "last" else None
    with attempt.replacing(folder.checkpoint_file(which), keep_as=keep_as) as file:
        writer: Any = _ErrorKeepingWriter(file)
        try:
            torch.save({"format": FORMAT} | content, writer)
        except RuntimeError as error:
            raise writer.error or error from None


def load_newest(folder: RunFolder) -> tuple[dict[str, Any] | None, str | None]:
    """The checkpoint to resume from, if any, and what to tell the user if that is not the last one."""
    last, previous = folder.checkpoint_file("last"), folder.checkpoint_file("previous")
    if not last.exists():
        content = load_checkpoint(previous) if previous.exists() else None
        summary, step = folder.summary() or {}, content["step"] if content else 0
        is_behind = summary.get("has_checkpoints") and summary["steps"] > step
        return content, f"{last.name} is gone, so the run went back to step {step:,}." if is_behind else None
    try:
        return load_checkpoint(last), None
    except DamagedCheckpoint:
        if not previous.exists():
            raise
    content = load_checkpoint(previous)
    aside = last.replace(last.with_suffix(".damaged"))
    notice = f"{last.name} was damaged, so the run went back to the checkpoint before"
    return content, f"{notice}, at step {content['step']:,}. The damaged file is now {aside.name}."


def require_whole(path: Path) -> None:
    if not is_whole_archive(path):
        run = path.parent.parent
        advice = f" {retraining_advice(run)}" if RunFolder(run).summary_file.exists() else ""
        raise DamagedCheckpoint(f"{path} is damaged or missing.{advice}")


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        require_whole(path)
        content = dict(torch.load(path, map_location="cpu", weights_only=True))
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read ({cause}).") from None
    require_known_format(content, path)
    return content


def is_checkpoint(content: Mapping[str, Any]) -> bool:
    """Whether a file's content is ours, not another program's."""
    return {"format", "id", "experiment", "weights"} <= content.keys()


def eval_weights(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """The moving average, if the run keeps one."""
    return checkpoint.get("ema_weights") or checkpoint["weights"]


def best_checkpoint(last: Mapping[str, Any]) -> dict[str, Any] | None:
    """The content of `best.pt`, which follows from that of `last.pt`."""
    if (best := last["ledger"]["best"]) is None or best["step"] != last["step"]:
        return last["earlier_best"]
    kept = {key: value for key, value in last.items() if key not in _TRAINING_ONLY}
    return kept | {"weights": copy.deepcopy(eval_weights(last)), "metrics": best}


def restore_best(folder: RunFolder, is_thorough: bool = True) -> None:
    """Write `best.pt` again if it is gone or damaged. Unless `is_thorough`, only its end is read."""
    summary, (best, last) = folder.summary(), map(folder.checkpoint_file, ("best", "last"))
    if not (summary and summary["best"] and summary.get("has_checkpoints")):
        return
    if is_whole_archive(best) if is_thorough else zipfile.is_zipfile(best):
        return
    problem = f"{best} is {'damaged' if best.exists() else 'gone'}"
    try:
        if (content := best_checkpoint(load_checkpoint(last))) is not None:
            with claim(folder) as attempt:
                save_checkpoint(attempt, "best", content)
            log.warning("%s, and has been restored from %s.", problem, last.name)
    except (InputError, OSError) as error:
        log.warning("%s, and cannot be restored: %s", problem, error)


def checkpoint_file_of(place: Path, is_thorough: bool = True) -> Path:
    """The file itself or, of a run folder, the checkpoint that its summary reports."""
    if place.is_file():
        return place
    folder = RunFolder(place)
    if (summary := folder.summary()) is None:
        inside = next(find_runs(place), None)
        hint = f" Did you mean {inside.path}?" if inside else ""
        raise InputError(f"there is no run folder or weights file {place}.{hint}")
    if not summary.get("has_checkpoints"):
        raise InputError(f"the run {place} has kept no weights.")
    restore_best(folder, is_thorough)
    if not (file := folder.checkpoint_file("best" if summary["best"] else "last")).is_file():
        raise InputError(f"{file} is gone. {retraining_advice(place)}")
    return file


def weights_sha256(weights: Mapping[str, Any]) -> str:
    """A hash of names, shapes and values that does not depend on device or memory layout."""
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        if isinstance(tensor, torch.Tensor):
            digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
