"""What a finished run's page draws: its layers, its confusions and mistakes, and its users' classes."""

import hashlib
import os
import re
import stat
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from bitmill.costs import MODEL_BYTES
from bitmill.data.pictures.decode import BadImage, decode
from bitmill.data.pictures.thumbnail import THUMBNAIL_SIDE, thumbnail
from bitmill.report.dashboard.moves import Move
from bitmill.runs.details_file import Cells, Details, Mistake, Photo
from bitmill.runs.folder import Summary
from bitmill.runs.launch import launch_of

_MOST_CLASSES, _MOST_MISTAKES = 32, 12
_THUMBNAIL = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]*")
_CHANGED = {"absence": "The photo has changed since"}


def run_pictures(run: Summary, details: Details) -> dict[str, Any]:
    move = Move(launch_of(run).run_dir, Path(run["run_dir"]))
    classes = details.get("classes", [])

    def name(label: int) -> str:
        return classes[label] if label < len(classes) else str(label)

    layers = [{**each, "name": each["name"].removesuffix(".weight")} for each in details.get("layers", ())]
    rest = (MODEL_BYTES.of(run) or 0) - sum(each["bytes"] for each in details.get("layers", ()))
    pictures: dict[str, Any] = {
        "layers": layers,
        "other_bytes": max(rest, 0),
        "mistakes": [
            {"image": each["image"], "probability": each["probability"]}
            | {"label": name(each["label"]), "predicted": name(each["predicted"])}
            | _picture(each, move)
            for each in details.get("mistakes", ())[:_MOST_MISTAKES]
            if 0 <= each["probability"] <= 1
        ],
    }
    if cells := details.get("confusion"):
        errors = Counter(dict.fromkeys((each for cell in cells for each in cell[:2]), 0))
        for label, predicted, count in cells:
            errors.update(dict.fromkeys((label, predicted), count * (label != predicted)))
        shown = sorted(label for label, _ in errors.most_common(_MOST_CLASSES))
        names = [name(each) for each in shown]
        pictures["confusion"] = _matrix(cells, shown, shown) | {"names": names, "classes": len(errors)}
    else:
        pictures["why_no_confusion"] = _why_no_confusion(run, details)
    if cells := details.get("holdings"):
        users, held = (sorted({cell[side] for cell in cells}) for side in (0, 1))
        # Its rows are classes, so that many users lie side by side.
        matrix = _matrix([(label, user, count) for user, label, count in cells], held[:_MOST_CLASSES], users)
        about = {"names": [name(each) for each in held[:_MOST_CLASSES]], "classes": len(held)}
        pictures["holdings"] = matrix | about | {"shown_users": users, "users": details.get("users")}
    return pictures


def _why_no_confusion(run: Summary, details: Details) -> str | None:
    if run["status"] != "finished":
        return "They are drawn when the run has finished." if run["status"] == "running" else None
    if run["validation"] == "test":
        reason = (
            "They are not shown: its only validation images are its test images, which must guide no choice."
        )
        return f"{reason} To see them all the same, use bitmill eval with --per-class."
    if run["validation"] == "none":
        return "There are none, since validation.per_epoch is 0."
    if run["metric"] != "val/top1":
        return "There are none, since its model gives features and not classes."
    if details:
        return "There are none, since its recipe records no predictions."
    return "Its details.json is missing or damaged. bitmill eval with --per-class prints the matrix."


def _picture(mistake: Mistake, move: Move) -> dict[str, str]:
    if photo := mistake.get("photo"):
        file = move.mended(photo["file"])
        return {"file": file} | _shown(photo | {"file": file})
    if _THUMBNAIL.fullmatch(mistake.get("thumbnail", "")):
        return {"thumbnail": mistake["thumbnail"]}
    return {"absence": f"Validation image {mistake['image']}"}


def _shown(photo: Photo) -> dict[str, str]:
    """Its `thumbnail`, or the reason for its `absence`.

    Only a file with the recorded content is shown, so a run folder from someone else can name none
    that they do not already have.
    """
    try:
        status = Path(photo["file"]).stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size != photo["bytes"]:
            return _CHANGED
        ends, background = photo.get("value_range"), photo.get("background", "white")
        return _read_photo(photo["file"], status.st_ctime_ns, photo["sha256"], ends, background)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {"absence": "The photo is gone"}
    except (OSError, BadImage):
        return {"absence": "The photo cannot be read"}


@lru_cache(maxsize=256)  # The page asks every two seconds.
def _read_photo(
    file: str, changed: int, sha256: str, value_range: tuple[float, float] | None, background: str
) -> dict[str, str]:
    with Path(file).open("rb") as stream:
        # In pieces first, since the name may be that of any large file.
        is_empty = not os.fstat(stream.fileno()).st_size
        if is_empty or hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
            return _CHANGED
        stream.seek(0)
        pixels, _ = decode(
            stream, 3, shorter_side=THUMBNAIL_SIDE, value_range=value_range, background=background
        )
    return {"thumbnail": thumbnail(pixels)}


def _matrix(cells: Cells, rows: list[int], columns: list[int]) -> dict[str, Any]:
    """A row's total also counts the columns that are left out."""
    counts, totals = {(row, column): count for row, column, count in cells}, Counter[int]()
    for row, _, count in cells:
        totals[row] += count
    return {
        "counts": [[counts.get((row, column), 0) for column in columns] for row in rows],
        "totals": [totals[row] for row in rows],
    }
