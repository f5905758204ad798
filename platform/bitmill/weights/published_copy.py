"""The copy of published weights in `<out>/.pretrained`. Workers read it, and later commands need no hub."""

import hashlib
import json
import logging
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import safetensors.torch
import yaml
from safetensors import SafetensorError, safe_open

from bitmill.models.hugging_face import was_misread
from bitmill.models.model import Published
from bitmill.runs.checkpoints import weights_sha256
from bitmill.runs.files import read_json, replacing

log = logging.getLogger(__name__)


def copy_of(name: str, out: Path) -> Path:
    return out / ".pretrained" / f"{name}.safetensors"


def _sha256(published: Published) -> str:
    return hashlib.sha256(
        (weights_sha256(published.tensors) + json.dumps(published.about)).encode()
    ).hexdigest()


def write_copy(published: Published, name: str, out: Path) -> None:
    tensors = {key: each.contiguous().clone() for key, each in published.tensors.items()}
    header = {"about": json.dumps(published.about), "sha256": _sha256(published)}
    (file := copy_of(name, out)).parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as stream:
        stream.write(safetensors.torch.save(tensors, header))


def read_copy(name: str, out: Path) -> tuple[Published | None, bool]:
    """Its content if that is known to be whole, and whether the file's own hash says so."""
    if not (file := copy_of(name, out)).is_file():
        return None, False
    return _read(name, out, file.absolute(), file.stat().st_ctime_ns)


@lru_cache(maxsize=2)
def _read(name: str, out: Path, file: Path, changed: int) -> tuple[Published | None, bool]:
    with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError), safe_open(file, "pt") as stored:
        header = stored.metadata()
        published = Published(safetensors.torch.load_file(file), json.loads(header["about"]))
        if "sha256" not in header:
            return published if _is_vouched_for(published, name, out) else None, False
        if header["sha256"] == _sha256(published):
            return published, True
    log.warning("%s is damaged, so the weights are fetched again.", file)
    return None, False


def _is_vouched_for(published: Published, name: str, out: Path) -> bool:
    """A copy without a hash is whole if every run that started from it recorded these very weights."""
    if not published.tensors:  # A configuration alone, which would not have parsed.
        return True
    if was_misread(published):
        return False
    recorded = set()
    for file in out.glob("*/*/summary.json"):
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            settings = (read_json(file) or {})["settings"]
            if settings["model"] == name:
                written = yaml.safe_load(file.with_name("experiment.yaml").read_bytes())
                recorded.add(None if written["init_from"] else settings["init_from"])
    return recorded - {None} == {f"weights {weights_sha256(published.tensors)[:8]}"}
