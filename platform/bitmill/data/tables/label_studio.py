"""How Label Studio exports a project of image classification: as CSV, TSV, JSON or JSON-MIN."""

import json
import re
from pathlib import Path
from typing import Any

_OWN_COLUMNS = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
_HEAD_BYTES = 65_536


def own_columns(header: list[str]) -> list[int]:
    """Those that record the labelling. Their numbers are tasks', and never files'."""
    is_export = len({"annotation_id", "annotator", "lead_time"} & {*header}) > 1
    return [place for place, name in enumerate(header) if is_export and name in _OWN_COLUMNS]


def as_uploaded(name: str) -> str:
    """A file's name, as the server stores it."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def before_upload(parts: list[str]) -> list[str]:
    """The names that a file may have had, if these are the parts of an upload's address."""
    if "upload" not in parts[-3:-1]:
        return []
    # Random digits go before the name. Older versions put letters after it.
    name = re.sub(r"^[0-9a-f]{8}-", "", parts[-1])
    return [name, re.sub(r"_[0-9A-Za-z]{7}(?=\.\w+$)", "", name)]


def choices(value: Any) -> list[str]:
    """The classes in a choice's value. A taxonomy's is the way down to it."""
    if isinstance(value, dict) and "taxonomy" in value:
        return ["/".join(map(str, way)) for way in value["taxonomy"]]
    if isinstance(value, dict) and "choices" in value:
        return choices(value["choices"])
    return [each for part in value for each in choices(part)] if isinstance(value, list) else [str(value)]


def is_json_export(file: Path) -> bool:
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return b'"lead_time"' in head and re.search(rb'"(annotations|annotation_id)"', head) is not None


def flattened(task: dict[str, Any]) -> list[dict[str, Any]]:
    """A task of the full JSON as JSON-MIN has it: a record for each annotation."""
    if not isinstance(task.get("data"), dict):
        return [task]
    records = []
    for annotation in [each for each in task.get("annotations", ()) if not each.get("was_cancelled")] or [{}]:
        record = task["data"] | {"annotation_id": annotation.get("id"), "annotator": None}
        for result in annotation.get("result", ()):
            if {"choices", "taxonomy"} & result.get("value", {}).keys():
                record[result["from_name"]] = json.dumps(choices(result["value"]), ensure_ascii=False)
        records.append(record)
    return records
