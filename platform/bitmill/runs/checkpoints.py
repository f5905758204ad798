"""Checkpoint files: tensors and plain values only, so that loading one runs no code."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from bitmill.config.errors import InputError
from bitmill.runs.attempt import Attempt
from bitmill.runs.folder import FORMAT, RunFolder, find_runs, require_known_format


def save_checkpoint(attempt: Attempt, which: str, content: dict[str, Any]) -> None:
    with attempt.replacing(attempt.folder.checkpoint_file(which)) as file:
        torch.save({"format": FORMAT} | content, file)


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        # torch.load skips the archive's checksums, and would hand back flipped bits as weights.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise ValueError("a checksum is wrong")
        content = dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged or missing ({cause}). --fresh starts the run again.") from None
    require_known_format(content, path)
    return content


def is_checkpoint(content: Mapping[str, Any]) -> bool:
    """Whether a file's content is ours, not another program's."""
    return {"format", "id", "experiment", "weights"} <= content.keys()


def judged_weights(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """The moving average, if the run keeps one."""
    return checkpoint.get("ema_weights") or checkpoint["weights"]


def checkpoint_file_of(place: Path) -> Path:
    """The file itself or, of a run folder, the checkpoint that its summary reports."""
    if place.is_file():
        return place
    folder = RunFolder(place)
    if (summary := folder.summary()) is None:
        inside = next(find_runs(place), None)
        hint = f" Did you mean {inside.path}?" if inside else ""
        raise InputError(f"there is no run folder or weights file {place}.{hint}")
    file = folder.checkpoint_file("best" if summary["best"] else "last")
    if not file.is_file() or not summary.get("has_checkpoints"):
        raise InputError(f"the run {place} has kept no weights.")
    return file


def weights_sha256(weights: Mapping[str, Any]) -> str:
    """A hash of names, shapes and values that does not depend on device or memory layout."""
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        if isinstance(tensor, torch.Tensor):
            digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
