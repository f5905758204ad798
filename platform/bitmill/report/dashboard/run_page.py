"""What the dashboard's page of one run shows."""

import hashlib
import os
import re
import shlex
import stat
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from bitmill import readable
from bitmill.costs import BYTES_DOWN, BYTES_UP, COSTS, MODEL_BYTES
from bitmill.data.pictures.decode import BadImage, decode
from bitmill.data.pictures.thumbnail import THUMBNAIL_SIDE, thumbnail
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import score
from bitmill.report.render.charts import run_traffic
from bitmill.report.render.cost_notes import describe_labels
from bitmill.report.render.source_scores import describe_source
from bitmill.runs.details_file import DETAILS_FILE, Cells, Details, Mistake, Photo, read_details
from bitmill.runs.folder import RunFolder, Summary, describe_machine

_CONTINUABLE = ("died", "interrupted", "stopped", "failed")
_TAIL_BYTES, _TAIL_LINES = 16_000, 40
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_BYTE_COUNTS = {
    BYTES_UP.name: "Sent by users",
    BYTES_DOWN.name: "Received by users",
    "bytes/dense": "Sent, as float32",
    "bytes/ratio": "Compression ratio",
    MODEL_BYTES.name: "Exported model",
}
_MOST_CLASSES, _MOST_MISTAKES = 24, 12
_THUMBNAIL = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]*")
_CHANGED = {"absence": "The photo has changed since"}


def run_page(index: Index, folder: RunFolder, shows_test: bool) -> dict[str, Any]:
    run, shared_log = index.runs[folder], folder.path.with_name("ray.log")
    logs = [folder.error_file, folder.path / "ray.log"]
    logs += [shared_log] if shared_log.is_relative_to(index.root) else []
    log = next((file for file in logs if index.is_inside(file)), None)
    page = {"path": str(folder.path), "log": log and {"name": log.name, "text": _tail(log)}}
    if run["status"] == "unreadable":
        return page
    layers, machine = run.get("layers"), None
    with suppress(KeyError, TypeError, AttributeError):
        machine = describe_machine(run["provenance"]["hardware"])
    file = folder.path / DETAILS_FILE
    details = index.remembered(file, read_details) if run["status"] == "finished" else None
    # With --out, it works from any folder.
    command = shlex.join(["bitmill", "run", str(folder.path), "--out", str(folder.path.parent.parent)])
    return page | {
        "command": command if run["status"] in _CONTINUABLE else None,
        "notices": [str(each) for each in run["notices"]],
        "best_epoch": (run["best"] or {}).get("epoch"),
        "machine": machine,
        "source": describe_source(run, shows_test),
        "labels": describe_labels(run),
        "settings": [
            [key, readable.setting(each)] for key, each in run["settings"].items() if each is not None
        ],
        "layers": [str(each) for each in layers] if isinstance(layers, list) else [],
        "bytes": [
            [title, readable.metric(name, value)]
            for name, title in _BYTE_COUNTS.items()
            if (value := score(run, name)) is not None
        ],
        "measured": _measured(run, folder),
        "traffic": run_traffic(index, folder),
        "pictures": _pictures(run, details or {}),
    }


def _pictures(run: Summary, details: Details) -> dict[str, Any]:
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
            | _picture(each)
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
    if cells := details.get("holdings"):
        users, held = (sorted({cell[side] for cell in cells}) for side in (0, 1))
        # Its rows are classes, so that many users lie side by side.
        matrix = _matrix([(label, user, count) for user, label, count in cells], held[:_MOST_CLASSES], users)
        about = {"names": [name(each) for each in held[:_MOST_CLASSES]], "classes": len(held)}
        pictures["holdings"] = matrix | about | {"shown_users": users, "users": details.get("users")}
    return pictures


def _picture(mistake: Mistake) -> dict[str, str]:
    if photo := mistake.get("photo"):
        return {"file": photo["file"]} | _shown(photo)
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


def _measured(run: Summary, folder: RunFolder) -> list[dict[str, Any]]:
    """The costs that depend on the machine, which are no columns of the table of runs."""
    return [
        {"title": cost.title.lower(), "text": readable.amount(name, figure)}
        | {"notes": cost.notes([run], cost.conditions(run), folder.path)}
        for name, cost in COSTS.items()
        if cost.hardware and (figure := cost.of(run)) is not None
    ]


def _tail(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = stream.read().decode(errors="replace").splitlines()
    except OSError as error:
        return f"It cannot be read: {error.strerror}."
    return _COLOUR_CODE.sub("", "\n".join(lines[-_TAIL_LINES:]))
