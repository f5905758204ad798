"""Where a run's starting weights come from: `init_from`, or a library's published ones."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import safetensors.torch
import yaml
from safetensors import SafetensorError, safe_open

from bitmill.config.errors import InputError, blamed_on, shorten
from bitmill.data.images import Normalization
from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.lowbit.frozen import frozen_state
from bitmill.models.hugging_face import was_misread
from bitmill.models.model import Model, Published
from bitmill.models.origin import read_origin
from bitmill.runs.checkpoints import weights_sha256
from bitmill.runs.files import read_json, replacing
from bitmill.weights.own_onnx import weights_within
from bitmill.weights.reader import read_file, read_starting_weights
from bitmill.weights.starting import StartingWeights
from bitmill.weights.trained import Trained

_fetched: dict[str, Published] = {}
"""By name, what this process has fetched."""

log = logging.getLogger(__name__)


def read_published(model: Model, out: Path) -> Published | None:
    if (name := model.published_name) is None:
        return None
    published = _read_copy(name, out)[0] or _fetch(model, name, out)
    if published.tensors and "origin" not in published.about:  # An earlier release's copy lacks them too.
        published.about.update(model.facts())
    return published


def _fetch(model: Model, name: str, out: Path) -> Published:
    if name not in _fetched:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            with borrowed_globals():
                _fetched[name] = model.fetch()
        except InputError:
            raise
        except Exception as error:  # Each library, and each client under it, has errors of its own.
            cause = shorten(f"{type(error).__name__}: {' '.join(str(error).split())}", 300)
            remedy = "Check the name, and connect this machine once, or copy the library's cache to it."
            if (file := _copy_of(name, out)).exists():
                remedy = f"Its copy, {file}, fails its check. {remedy}"
            raise InputError(
                f"cannot fetch {name}, and no cache has it ({cause}). {remedy}", "model"
            ) from None
    return _fetched[name]


def keep_published(experiment: Experiment, out: Path) -> None:
    """Before a run's first step."""
    model = experiment.model
    # A model that is not pretrained may have needed its configuration alone.
    for name in filter(None, (model.published_name, f"{model.resolved()['name']}.config")):
        kept, has_hash = _read_copy(name, out)
        if not has_hash and (published := kept or _fetched.get(name)):
            _write_copy(published, name, out)


def with_low_bit_state(start: StartingWeights) -> StartingWeights:
    """For features, which latent weights alone would not give."""
    if start.is_placeholder or start.low_bit_state or not (start.is_low_bit or start.is_rounded):
        return start
    with blamed_on("init_from"):
        trained = Trained.of(read_file(start.path), remedy="Name a run folder of bitmill's.")
        network = trained.cpu_learner().network
    return replace(start, low_bit_state=frozen_state(network, start.levels))


def read_start(experiment: Experiment, out: Path) -> StartingWeights | None:
    """`init_from` wins, so that a file which extends a fine-tuning can start from its result."""
    if start := read_starting_weights(experiment.init_from):
        return with_low_bit_state(start) if experiment.recipe.takes == "frozen layers" else start
    if isinstance(experiment.model, OnnxModel):
        return weights_within(experiment.model)
    if (published := read_published(experiment.model, out)) is None or not published.tensors:
        return None
    return _as_start(str(experiment.model.published_name), published)


@lru_cache(maxsize=4)
def _as_start(name: str, published: Published) -> StartingWeights:
    """Kept, so that the points of a sweep share one fingerprint."""
    mean, std, interpolation = (published.about[key] for key in ("mean", "std", "interpolation"))
    return StartingWeights(
        Path(name),
        "",
        published.tensors,
        normalization=Normalization(tuple(mean), tuple(std)) if mean and std else None,
        interpolation=interpolation if interpolation in ("bilinear", "bicubic") else None,
        is_published=True,
        crop_pct=published.about.get("crop_pct"),
        origin=read_origin(published.about.get("origin")),
    )


def _copy_of(name: str, out: Path) -> Path:
    """Workers read published weights from there, and later commands need no hub."""
    return out / ".pretrained" / f"{name}.safetensors"


def _sha256(published: Published) -> str:
    return hashlib.sha256(
        (weights_sha256(published.tensors) + json.dumps(published.about)).encode()
    ).hexdigest()


def _write_copy(published: Published, name: str, out: Path) -> None:
    tensors = {key: each.contiguous().clone() for key, each in published.tensors.items()}
    header = {"about": json.dumps(published.about), "sha256": _sha256(published)}
    (file := _copy_of(name, out)).parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as stream:
        stream.write(safetensors.torch.save(tensors, header))


def _read_copy(name: str, out: Path) -> tuple[Published | None, bool]:
    """Its content if that is known to be whole, and whether the file's own hash says so."""
    if not (file := _copy_of(name, out)).is_file():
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
