"""The one reader of weights files, and the four kinds of weights that it finds in them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

import torch

from bitmill.config.errors import InputError
from bitmill.config.sources import expand_path
from bitmill.data.cache import stamp
from bitmill.data.images import Framing, ImageData
from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment
from bitmill.inference.formats.format import Format, Standalone
from bitmill.inference.formats.registry import PACKED, format_of
from bitmill.lowbit.packed import Packed
from bitmill.models.mlp import Fcn
from bitmill.recipes.plugin import without_extras
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Supervised
from bitmill.recipes.task import Task
from bitmill.runs.checkpoints import (
    checkpoint_file_of,
    eval_weights,
    is_checkpoint,
    require_whole,
    weights_sha256,
)
from bitmill.runs.folder import require_known_format
from bitmill.weights.learners import build_learner, model_errors
from bitmill.weights.starting import StartingWeights, foreign_weights, own_weights
from bitmill.weights.torch_file import read_torch_file

UseT = TypeVar("UseT")

_AS_START = methodcaller("starting_weights")
_EPOCHS_FOR_ANY_SCHEDULE = 1_000_000


@dataclass(frozen=True)
class Weights(ABC):
    file: Path
    format: Format | None
    """None for a file of torch's."""
    about: dict[str, Any]
    """A checkpoint, or an exported file's header. Empty for another program's weights."""

    @property
    def needs_model(self) -> bool:
        """Whether it is scored with the model's code."""
        return True

    @property
    def is_in_run(self) -> bool:
        """A run folder is the user's own, but a file alone may have come from anyone."""
        is_placed = isinstance(self, Checkpoint) and self.file.parent.name == "checkpoints"
        return is_placed and (self.file.absolute().parent.parent / "experiment.yaml").is_file()

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What it says of its experiment."""

    @abstractmethod
    def learner(self, experiment: Experiment, data: ImageData) -> Learner:
        """With these weights. Raises a RuntimeError if they do not fit."""

    @abstractmethod
    def starting_weights(self) -> StartingWeights: ...

    def identity(self, learner: Learner) -> dict[str, Any]:
        """What decides the outputs of its `learner`, beside the model."""
        weights = weights_sha256(learner.network.state_dict())
        return {"weights": weights, "low_bit": learner.low_bit.description()}


class Checkpoint(Weights):
    def settings(self) -> dict[str, Any]:
        settings = self.about["experiment"]
        # A moving average was validated in float32.
        return settings | ({"precision": "fp32"} if settings["ema"] else {})

    def learner(self, experiment: Experiment, data: ImageData) -> Learner:
        learner, weights = _built(experiment, data), eval_weights(self.about)
        learner.load_state_dict(weights if any(experiment.recipe.plugins()) else without_extras(weights))
        return learner

    def starting_weights(self) -> StartingWeights:
        return own_weights(self.file, without_extras(eval_weights(self.about)), self.about)


@dataclass(frozen=True)
class PackedWeights(Weights):
    packed: Packed

    def settings(self) -> dict[str, Any]:
        if not names_architecture(self.about):
            remedy = "Load it with bitmill.lowbit.packed.read_packed."
            raise InputError(f"{self.file} names no architecture. {remedy}")
        return self.about["settings"]

    def learner(self, experiment: Experiment, data: ImageData) -> Learner:
        learner = _built(experiment, data)
        self.packed.load_into(learner.network)
        return learner

    def starting_weights(self) -> StartingWeights:
        start = own_weights(self.file, self.packed.state, self.about)
        return replace(start, is_low_bit=bool(self.packed.input_bits), levels=self.packed.levels)

    def identity(self, learner: Learner) -> dict[str, Any]:
        return super().identity(learner) | {"low_bit": [self.packed.input_bits, self.packed.input_grids]}


@dataclass(frozen=True)
class StandaloneWeights(Weights):
    network: Standalone

    @property
    def needs_model(self) -> bool:
        """Features are read against those of the untrained model."""
        return self.about["settings"]["recipe"] != Supervised.name

    def settings(self) -> dict[str, Any]:
        if not names_architecture(self.about):
            raise InputError(
                f"{self.file} is not from bitmill, so it does not say how to prepare images for it."
            )
        # Any built-in model can stand in for one that is not needed.
        return self.about["settings"] | ({} if self.needs_model else {"model": Fcn.name})

    def learner(self, experiment: Experiment, data: ImageData) -> Learner:
        if self.needs_model:
            learner = _built(experiment, data)
            learner.network = self.network
            return learner
        example = torch.zeros(2, *Framing.described(self.about["data"]).shape)
        return experiment.recipe.build(
            self.network, Task(data, experiment.data.augment, experiment.epochs, example)
        )

    def starting_weights(self) -> StartingWeights:
        raise InputError(f"{self.file} cannot be trained on. Name its run, or its {PACKED.ending} file.")

    def identity(self, learner: Learner) -> dict[str, Any]:
        return super().identity(learner) | {"weights": sha256(self.file.read_bytes()).hexdigest()}


@dataclass(frozen=True)
class ForeignWeights(Weights):
    content: Mapping[str, Any]

    def settings(self) -> dict[str, Any]:
        return {"epochs": _EPOCHS_FOR_ANY_SCHEDULE}

    def learner(self, experiment: Experiment, data: ImageData) -> Learner:
        start = replace(self.starting_weights(), heads={})
        model = experiment.model.for_weights(None, data.image_shape[0])
        start = start.whole() if experiment.recipe.output == "classes" else start
        learner = _built(experiment.model_copy(update={"model": model}), data, start)
        experiment.recipe.check_foreign_weights()
        if learner.low_bit.calibration_batches:
            raise InputError(
                "needs steps that only training finds. Use bitmill run with init_from.", "recipe"
            )
        return learner

    def starting_weights(self) -> StartingWeights:
        return foreign_weights(self.file, self.content)


def _built(experiment: Experiment, data: ImageData, start: StartingWeights | None = None) -> Learner:
    with borrowed_globals(), model_errors(experiment, data):
        return build_learner(experiment, data, start)


def names_architecture(about: Any) -> bool:
    return isinstance(about, dict) and about.keys() >= {"settings", "data"}


def read_weights(place: str | os.PathLike[str]) -> Weights:
    """Of a file or a run folder, as the user typed it."""
    return read_file(checkpoint_file_of(expand_path(os.fspath(place), Path())))


def read_file(file: Path) -> Weights:
    """Nothing in it is run."""
    try:
        content = kind.open(file) if (kind := format_of(file)) else read_torch_file(file)
        if isinstance(content, Mapping) and is_checkpoint(content):
            require_whole(file)
            require_known_format(checkpoint := dict(content), file)
            return Checkpoint(file, kind, checkpoint)
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{file} is damaged, or no weights file ({cause}).") from None
    if isinstance(content, Packed):
        return PackedWeights(file, kind, content.about, content)
    if isinstance(content, Standalone):
        return StandaloneWeights(file, kind, content.about or {}, content)
    return ForeignWeights(file, kind, {}, content)


def read_named(place: Path, key: str, use: Callable[[Weights], UseT]) -> UseT:
    """What is made of the weights that a setting names. Each point of a sweep asks, so it is kept."""
    try:
        with suppress(InputError):  # The file is first checked only as it is read.
            return _kept(use, file := checkpoint_file_of(place, is_thorough=False), stamp([str(file)]))
        return _kept(use, file := checkpoint_file_of(place), stamp([str(file)]))
    except InputError as error:
        raise InputError(error.problem, key) from None


@lru_cache(maxsize=2)
def _kept(use: Callable[[Weights], Any], file: Path, state: str) -> Any:
    return use(read_file(file))


def read_starting_weights(place: Path | None) -> StartingWeights | None:
    return read_named(place, "init_from", _AS_START) if place else None
