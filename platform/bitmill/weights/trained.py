"""Trained weights, together with the settings that rebuild their model."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import nn

from bitmill.config.errors import InputError, Origin, blamed_on, fold
from bitmill.config.nodes import render
from bitmill.config.plugins import names_plugin
from bitmill.config.sources import Assignment, ExperimentSource, Overrides, read_source
from bitmill.data.arrays.split import ArraySplit
from bitmill.data.images import CPU, Framing, ImageData, Normalization
from bitmill.data.source import TRAINING_KEYS
from bitmill.experiment.reading import read_experiment
from bitmill.experiment.schema import Experiment
from bitmill.inference.formats.format import Format
from bitmill.inference.formats.registry import find_engine, format_for
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.recipes.recipe import Learner
from bitmill.weights.learners import place_learner
from bitmill.weights.reader import Weights

_KEPT_SETTINGS = (
    "name",
    "recipe",
    "low_bit",
    "data",
    "model",
    "epochs",
    "seed",
    "init",
    "group_norm",
    "precision",
    "validation",
)
"""Those that scoring needs. The rest describe the training."""
_ONLY_FOR_TRAINING = (*TRAINING_KEYS, "unlabelled")
_SPLITS = ("train", "val", "test", "unlabelled")
_NOISE_IMAGES = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    weights: Weights
    source: ExperimentSource
    experiment: Experiment
    origins: dict[str, Origin]

    @classmethod
    def of(
        cls,
        weights: Weights,
        overrides: Overrides = (),
        needs_data: bool = False,
        with_recipe_plugin: bool = False,
        remedy: str = "",
    ) -> Self:
        """Only a recipe plug-in's own scores need `with_recipe_plugin`.

        `remedy` is for a caller that takes no overrides, by which a foreign file's model could be named.
        """
        origin = Origin(str(weights.file), weights.file.absolute().parent.parent)
        settings = {key: each for key, each in weights.settings().items() if key in _KEPT_SETTINGS}
        typed = read_source({}, overrides).overrides
        for override in typed:
            _require_effect(override, weights, needs_data)
        named = {override.target: override.value for override in typed}
        if weights.about and not needs_data:
            settings["data"] = "synthetic"
        elif weights.about and ("data", "root") in named:  # Else the splits' own paths would win.
            settings["data"] = {key: each for key, each in settings["data"].items() if key not in _SPLITS}
        if _plugin_in(settings.get("recipe")) and not (weights.is_in_run and with_recipe_plugin):
            settings["recipe"] = "supervised"  # The network is whole without it.
        for key in ("model", "data"):
            _settle_plugin(settings, key, named.get((key,)), weights, remedy)
        source = replace(read_source(settings | {"batch_size": 1}, (), origin), overrides=typed)
        return cls(weights, source, *read_experiment(source))

    @property
    def about(self) -> dict[str, Any]:
        return self.weights.about

    @property
    def framing(self) -> Framing:
        return Framing.described(self.about["data"])

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.about["data"]["classes"])

    @property
    def normalization(self) -> Normalization:
        """As in training, unless the overrides say otherwise. Another program's must be named."""
        source = self.experiment.data
        if self.about:
            mean, std = (
                (self.is_overridden("data", key) and getattr(source, key)) or self.about["data"][key]
                for key in ("mean", "std")
            )
            return Normalization(tuple(mean), tuple(std))
        if not (source.mean and source.std):
            example = "data.mean=[0.485,0.456,0.406] data.std=[0.229,0.224,0.225]"
            raise InputError(
                f"{self.weights.file} does not say how its inputs were normalised. Name that, as in {example}"
            )
        return Normalization(source.mean, source.std)

    def engine(self, asked: str | None) -> str:
        """What computes its outputs: the one that was asked for, if that suits the file."""
        engines = ((own := self.weights.format) or Format).engines
        if (engine := engines[0] if asked is None else find_engine(asked)) in engines:
            return engine
        other = format_for(engine)
        if own and own.is_standalone:
            raise InputError(f"cannot be {engine} for {own.called}. Use the {other.ending} file.", "--engine")
        raise InputError(
            f"needs {other.called}: bitmill export {self.weights.file} -o model{other.ending}", "--engine"
        )

    def device(self, engine: str) -> Literal["auto", "cpu", "cuda"]:
        if engine != "torch" and self.experiment.device == "cuda":
            raise InputError(f"cannot be cuda: {engine} computes on the CPU.", "device")
        return self.experiment.device if engine == "torch" else "cpu"

    def cpu_learner(self) -> Learner:
        """In its file's own engine, and without its data."""
        return self.learner(self.example_data(), CPU, self.engine(None))

    def named_plugins(self) -> dict[str, str]:
        """As overrides, without which its packed file has no model."""
        if isinstance(self.experiment.model, OnnxModel):
            return {"model": str(self.experiment.model.file)}
        return {plugin.role: plugin.reference for plugin in self.experiment.model.plugins()}

    def is_overridden(self, *target: str) -> bool:
        return any(override.target == target for override in self.source.overrides)

    def learner(self, data: ImageData, device: torch.device, engine: str) -> Learner:
        """With the weights loaded, and as it was in their epoch."""
        try:
            learner = self.weights.learner(self.experiment, data)
        except RuntimeError as error:
            raise InputError(
                f"{self.weights.file} does not fit the model: {' '.join(str(error).split())[:300]}"
            ) from None
        ledger = self.about.get("ledger")
        if ledger and not ledger["history"] and (warning := self.experiment.recipe.unfinished_warning):
            log.warning("%s", warning)
        learner.start_epoch(self.about.get("epoch", self.experiment.epochs) - 1)
        place_learner(learner.eval(), self.experiment, device)
        learner.network = in_engine(learner.network, engine)
        return learner

    def example_data(self) -> ImageData:
        """Noise in the shape of its own data. Only another program's weights need real images."""
        if not self.about:
            data = self.experiment.load_data()
            return data if data.train.is_prepared else replace(data, normalization=self.normalization)
        noise = np.random.RandomState(0).randint(0, 256, (_NOISE_IMAGES, *self.framing.shape), np.uint8)
        split = ArraySplit.of(torch.from_numpy(noise), torch.zeros(len(noise), dtype=torch.long))
        return ImageData(split, split, split, self.classes, self.normalization, "")


def in_engine(network: nn.Module, engine: str) -> nn.Module:
    """The other engines' networks come from their files."""
    if engine != "xnor":
        return network
    from bitmill.inference.xnor import to_xnor  # It imports numba, which is slow.

    with blamed_on("--engine"):
        return to_xnor(network)


def _require_effect(override: Assignment, weights: Weights, needs_data: bool) -> None:
    target, key = override.target, ".".join(override.path)
    if not _has_effect(target, bool(weights.about), needs_data):
        raise InputError("has no effect on trained weights.", key, override.origin)
    is_plugin = target == ("model",) and _names_file(render(override.value))  # It may be named needlessly.
    is_of_model = target[0] in ("model", "precision", "channels_last") and not is_plugin
    if is_of_model and weights.format and not weights.needs_model:
        raise InputError(f"has no effect on {weights.format.called}.", key, override.origin)


def _has_effect(target: tuple[str, ...], is_ours: bool, needs_data: bool) -> bool:
    if target[0] in ("recipe", "low_bit"):  # It can binarize another program's latent weights.
        return not is_ours or any(part.startswith("knn_") for part in target)
    if target[0] in ("precision", "validation"):
        return needs_data
    if target[0] != "data":
        return target[0] in ("model", "device", "threads", "channels_last") and target[1:2] != ("pretrained",)
    if is_ours and not needs_data:
        return target[1:] in (("mean",), ("std",))
    return target[1:2] not in [(key,) for key in _ONLY_FOR_TRAINING]


def _names_file(name: str) -> bool:
    return names_plugin(name) or OnnxModel.is_named_by(name)


def _plugin_in(block: Any) -> str | None:
    names = (
        [each for key, each in block.items() if fold(key) == "name"] if isinstance(block, dict) else [block]
    )
    return next((str(name) for name in names if _names_file(str(name))), None)


def _settle_plugin(settings: dict[str, Any], key: str, choice: Any, weights: Weights, remedy: str) -> None:
    """Refuses a model or data that only the user's `choice` could tell, or allow to run."""
    plugin = _plugin_in(settings.get(key))
    if choice is None and not weights.about:
        example = "model=torchvision/resnet50 data=imagenet data.root=..."
        ending = f". {remedy}" if remedy else f", so name its model and data: {example}"
        raise InputError(f"{weights.file} is not from bitmill{ending}")
    if choice is None and plugin and not weights.is_in_run:
        if OnnxModel.is_named_by(plugin):
            naming = remedy or "Name that, as in model=mine.onnx, or use an exported .onnx file."
            raise InputError(
                f"{weights.file} lacks the graph of the ONNX file that it was made from. {naming}"
            )
        naming = f"unless you name it: {key}={plugin.rpartition('/')[2]}"
        ending = f"from a file alone. {remedy}" if remedy else naming
        raise InputError(f"{weights.file} was trained with a plug-in, which is not run {ending}")
    if choice is not None and plugin:  # The user's own copy gets the run's arguments.
        block = settings.pop(key)
        if names_plugin(render(choice)) and isinstance(block, dict):
            settings[key] = {name: each for name, each in block.items() if fold(name) != "name"}
