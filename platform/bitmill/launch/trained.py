"""Opening trained weights together with the settings that rebuild their model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError, Origin
from bitmill.config.sources import Overrides, Source, expand_path, read_source
from bitmill.data.images import Framing, ImageData, Normalization
from bitmill.data.seeding import borrowed_globals
from bitmill.recipes.recipe import Learner
from bitmill.runs.checkpoints import checkpoint_file_of, is_checkpoint, judged_weights, load_checkpoint
from bitmill.training.experiment import Experiment, read_experiment
from bitmill.training.learners import build_learner, model_errors
from bitmill.training.starting_weights import read_starting_weights, read_weights_file

# What scoring needs of a run's settings. The rest describes its training.
_KEPT_SETTINGS = ("name", "recipe", "data", "model", "epochs", "seed", "precision", "validation")


@dataclass(frozen=True)
class Trained:
    file: Path
    checkpoint: dict[str, Any] | None
    """None for another program's weights, whose model and data the overrides must name."""
    source: Source
    experiment: Experiment
    origins: dict[str, Origin]

    @property
    def framing(self) -> Framing:
        return Framing(*(self._data(key) for key in ("shape", "resize", "interpolation")))

    @property
    def normalization(self) -> Normalization:
        """As in training, unless the overrides say otherwise. Another program's must be named."""
        source = self.experiment.data
        if self.checkpoint:
            mean, std = (
                (self.is_overridden("data", key) and getattr(source, key)) or self._data(key)
                for key in ("mean", "std")
            )
            return Normalization(mean, std)
        if not (source.mean and source.std):
            example = "data.mean=[0.485,0.456,0.406] data.std=[0.229,0.224,0.225]"
            raise InputError(
                f"{self.file} does not say how its inputs were normalised. Name that, as in {example}"
            )
        return Normalization(source.mean, source.std)

    def is_overridden(self, *target: str) -> bool:
        return any(override.target == target for override in self.source.overrides)

    def _data(self, key: str) -> Any:
        return (self.checkpoint or {})["data"][key]

    def learner(self, data: ImageData) -> Learner:
        """With the weights loaded, and as it was in their epoch."""
        with borrowed_globals(), model_errors(self.experiment, data):
            start = None if self.checkpoint else read_starting_weights(self.file)
            learner = build_learner(self.experiment, data, start and start.whole())
        if self.checkpoint:
            try:
                learner.load_state_dict(judged_weights(self.checkpoint))
            except RuntimeError as error:
                raise InputError(
                    f"{self.file} does not fit the model: {' '.join(str(error).split())[:300]}"
                ) from None
        learner.start_epoch((self.checkpoint["epoch"] if self.checkpoint else self.experiment.epochs) - 1)
        return learner.eval()


def _has_effect(target: tuple[str, ...], is_ours: bool, needs_data: bool) -> bool:
    if target[0] != "data":
        return target[0] in (
            "model",
            "recipe",
            "device",
            "threads",
            "channels_last",
            *("precision", "validation") * needs_data,
        )
    if is_ours and not needs_data:
        return target[1:] in (("mean",), ("std",))
    return target[1:2] not in (("augment",), ("val_size",), ("train_size",))


def open_trained(place: str | os.PathLike[str], overrides: Overrides, needs_data: bool) -> Trained:
    file = checkpoint_file_of(expand_path(os.fspath(place), Path()))
    origin = Origin(str(file), file.absolute().parent.parent)
    overrides = overrides if isinstance(overrides, Mapping | str) else list(overrides)
    checkpoint = load_checkpoint(file) if is_checkpoint(read_weights_file(file)) else None
    settings: dict[str, Any] = {"batch_size": 1}
    if checkpoint:
        stored = checkpoint["experiment"]
        settings |= {key: stored[key] for key in _KEPT_SETTINGS}
        if stored["ema"]:
            settings["precision"] = "fp32"  # As the average was validated.
        if not needs_data:
            settings["data"] = "synthetic"
    source = read_source(settings, overrides, origin)
    named = {override.target for override in source.overrides}
    for override in source.overrides:
        if not _has_effect(override.target, checkpoint is not None, needs_data):
            raise InputError("has no effect on trained weights.", ".".join(override.path), override.origin)
    if ("data", "root") in named and checkpoint and needs_data:  # Else the splits' own paths would win.
        settings["data"] = {
            key: each for key, each in settings["data"].items() if key not in ("train", "val", "test")
        }
        source = read_source(settings, overrides, origin)
    for key in ("model", "data"):
        if (key,) in named:
            continue
        if not checkpoint:
            example = "model=torchvision/resnet50 data=imagenet data.root=..."
            raise InputError(f"{file} is not from bitmill, so name its model and data: {example}")
        # A run folder is the user's own, but a file alone may have come from anyone.
        if ".py:" in str(settings[key]) and not (origin.folder / "experiment.yaml").is_file():
            raise InputError(f"{file} was trained with a plug-in. Name it: {key}=FILE.py:FUNCTION")
    return Trained(file, checkpoint, source, *read_experiment(source))
