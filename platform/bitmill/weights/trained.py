"""Opening trained weights together with the settings that rebuild their model."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from bitmill.config.errors import InputError, Origin, blamed_on, fold, shorten
from bitmill.config.nodes import render
from bitmill.config.plugins import names_plugin
from bitmill.config.sources import ExperimentSource, Overrides, expand_path, read_source
from bitmill.data.arrays.split import ArraySplit
from bitmill.data.images import Framing, ImageData, Normalization
from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment, read_experiment
from bitmill.inference.onnx_session import OnnxNetwork, is_onnx
from bitmill.lowbit.packed import Packed, read_packed
from bitmill.models.mlp import Fcn
from bitmill.recipes.feature_probes import FeatureProbe
from bitmill.recipes.linear_probe import LinearProbe
from bitmill.recipes.plugin import without_extras
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Supervised
from bitmill.recipes.task import Task
from bitmill.runs.checkpoints import checkpoint_file_of, eval_weights, is_checkpoint, load_checkpoint
from bitmill.weights.learners import build_learner, model_errors, place_learner
from bitmill.weights.starting import read_starting_weights
from bitmill.weights.weights_file import read_weights_file

ENGINES = ("torch", "onnxruntime", "xnor")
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
_ONLY_FOR_TRAINING = (
    "augment",
    "val_size",
    "train_size",
    "train_fraction",
    "label_budget",
    "label_choice",
    "unlabelled",
)
_EPOCHS_FOR_ANY_SCHEDULE = 1_000_000
_NOISE_IMAGES = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    file: Path
    checkpoint: dict[str, Any] | None
    """Or an exported file's header. None for another program's weights."""
    packed: Packed | None
    onnx: OnnxNetwork | None
    source: ExperimentSource
    experiment: Experiment
    origins: dict[str, Origin]

    @property
    def framing(self) -> Framing:
        return Framing.described((self.checkpoint or {})["data"])

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self._data("classes"))

    @property
    def normalization(self) -> Normalization:
        """As in training, unless the overrides say otherwise. Another program's must be named."""
        source = self.experiment.data
        if self.checkpoint:
            mean, std = (
                (self.is_overridden("data", key) and getattr(source, key)) or self._data(key)
                for key in ("mean", "std")
            )
            return Normalization(tuple(mean), tuple(std))
        if not (source.mean and source.std):
            example = "data.mean=[0.485,0.456,0.406] data.std=[0.229,0.224,0.225]"
            raise InputError(
                f"{self.file} does not say how its inputs were normalised. Name that, as in {example}"
            )
        return Normalization(source.mean, source.std)

    @property
    def is_exported(self) -> bool:
        return bool(self.packed or self.onnx)

    def engine(self, asked: str | None) -> str:
        """What computes its outputs: the one that was asked for, if that suits the file."""
        if asked is None:
            return "onnxruntime" if self.onnx else "torch"
        if (engine := fold(asked)) not in ENGINES:
            raise InputError(f"cannot be '{shorten(asked)}'. Valid: {', '.join(ENGINES)}.", "--engine")
        if self.onnx and engine != "onnxruntime":
            raise InputError(f"cannot be {engine} for an ONNX file. Use the .safetensors file.", "--engine")
        if engine == "onnxruntime" and not self.onnx:
            raise InputError(f"needs an ONNX file: bitmill export {self.file} -o model.onnx", "--engine")
        return engine

    def device(self, engine: str) -> Literal["auto", "cpu", "cuda"]:
        if engine != "torch" and self.experiment.device == "cuda":
            raise InputError(f"cannot be cuda: {engine} computes on the CPU.", "device")
        return self.experiment.device if engine == "torch" else "cpu"

    def placed_learner(self, data: ImageData, device: torch.device, engine: str) -> Learner:
        learner = place_learner(self.learner(data), self.experiment, device)
        if engine == "xnor":
            from bitmill.inference.xnor import to_xnor

            with blamed_on("--engine"):
                learner.network = to_xnor(learner.network)
        return learner

    def is_overridden(self, *target: str) -> bool:
        return any(override.target == target for override in self.source.overrides)

    def _data(self, key: str) -> Any:
        return (self.checkpoint or {})["data"][key]

    def learner(self, data: ImageData) -> Learner:
        """With the weights loaded, and as it was in their epoch."""
        if self.onnx and self.experiment.recipe.uses_labels:  # The file needs none of the model's code.
            example = torch.zeros(2, *self.framing.shape)
            task = Task(data, self.experiment.data.augment, self.experiment.epochs, example)
            return self.experiment.recipe.build(self.onnx, task).eval()
        with borrowed_globals(), model_errors(self.experiment, data):
            start = None if self.checkpoint else read_starting_weights(self.file)
            if start and self.experiment.recipe.uses_labels:
                start = start.whole()
            experiment = self.experiment
            if start:
                model = experiment.model.for_weights(None, data.image_shape[0])
                experiment = experiment.model_copy(update={"model": model})
            learner = build_learner(experiment, data, start and replace(start, heads={}))
            # The probe's new layer is no part of the file.
            if start and isinstance(self.experiment.recipe, LinearProbe | FeatureProbe):
                raise InputError("needs training. Use bitmill run with init_from.", "recipe")
        try:
            if self.onnx:
                learner.network = self.onnx
            elif self.packed:
                self.packed.load_into(learner.network)
            elif self.checkpoint:
                weights = eval_weights(self.checkpoint)
                learner.load_state_dict(
                    weights if any(self.experiment.recipe.plugins()) else without_extras(weights)
                )
            elif learner.low_bit.calibration_batches:
                raise InputError(
                    "needs steps that only training finds. Use bitmill run with init_from.", "recipe"
                )
        except RuntimeError as error:
            raise InputError(
                f"{self.file} does not fit the model: {' '.join(str(error).split())[:300]}"
            ) from None
        ledger = (self.checkpoint or {}).get("ledger")
        if ledger and not ledger["history"] and self.experiment.recipe.converts_classifier:
            log.warning("This run is unfinished: its later blocks are still rounded to the nearest level.")
        learner.start_epoch((self.checkpoint or {}).get("epoch", self.experiment.epochs) - 1)
        return learner.eval()

    def noise_data(self) -> ImageData:
        """Noise in the shape of its own data."""
        noise = np.random.RandomState(0).randint(0, 256, (_NOISE_IMAGES, *self.framing.shape), np.uint8)
        split = ArraySplit.of(torch.from_numpy(noise), torch.zeros(len(noise), dtype=torch.long))
        return ImageData(split, split, split, self.classes, self.normalization, "")


def _has_effect(target: tuple[str, ...], is_ours: bool, needs_data: bool) -> bool:
    if target[0] in ("recipe", "low_bit"):  # It can binarize another program's latent weights.
        return not is_ours or any(part.startswith("knn_") for part in target)
    if target[:2] == ("model", "pretrained"):
        return False
    if target[0] != "data":
        return target[0] in (
            "model",
            "device",
            "threads",
            "channels_last",
            *(("precision", "validation") if needs_data else ()),
        )
    if is_ours and not needs_data:
        return target[1:] in (("mean",), ("std",))
    return target[1:2] not in [(key,) for key in _ONLY_FOR_TRAINING]


def _read(
    file: Path, onnx: OnnxNetwork | None
) -> tuple[dict[str, Any] | None, Packed | None, dict[str, Any]]:
    """What it says of itself, and the settings that scoring needs. The rest describe its training."""
    if onnx:
        if not _names_architecture(onnx.about):
            raise InputError(f"{file} is not from bitmill, so it does not say how to prepare images for it.")
        settings = _kept(onnx.about["settings"])
        # A classifier is scored without its model's code, so any built-in model can stand in for it.
        return (
            onnx.about,
            None,
            settings | ({"model": Fcn.name} if settings["recipe"] == Supervised.name else {}),
        )
    if packed := read_packed(file):
        if not _names_architecture(packed.about):
            raise InputError(f"{file} names no architecture. Load it with bitmill.lowbit.packed.read_packed.")
        return packed.about, packed, _kept(packed.about["settings"])
    if not is_checkpoint(read_weights_file(file)):
        return None, None, {"epochs": _EPOCHS_FOR_ANY_SCHEDULE}
    checkpoint = load_checkpoint(file)
    settings = _kept(checkpoint["experiment"])
    # A moving average was validated in float32.
    return checkpoint, None, settings | ({"precision": "fp32"} if checkpoint["experiment"]["ema"] else {})


def _names_architecture(about: Any) -> bool:
    return isinstance(about, dict) and about.keys() >= {"settings", "data"}


def _kept(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in settings.items() if key in _KEPT_SETTINGS}


def _plugin_in(block: Any) -> str | None:
    names = (
        [each for key, each in block.items() if fold(key) == "name"] if isinstance(block, dict) else [block]
    )
    return next((str(name) for name in names if names_plugin(str(name))), None)


def open_trained(
    place: str | os.PathLike[str],
    overrides: Overrides,
    needs_data: bool,
    with_recipe_plugin: bool = False,
    remedy: str = "",
) -> Trained:
    """Only a recipe plug-in's own scores need `with_recipe_plugin`.

    `remedy` is for a caller that takes no overrides, by which a foreign file's model could be named.
    """
    file = checkpoint_file_of(expand_path(os.fspath(place), Path()))
    origin = Origin(str(file), file.absolute().parent.parent)
    onnx = OnnxNetwork(file) if is_onnx(file) else None
    checkpoint, packed, settings = _read(file, onnx)
    typed = read_source({}, overrides).overrides
    named = {override.target: override.value for override in typed}
    for override in typed:
        if not _has_effect(override.target, checkpoint is not None, needs_data):
            raise InputError("has no effect on trained weights.", ".".join(override.path), override.origin)
    for override in typed if onnx and settings["recipe"] == Supervised.name else ():
        is_plugin = override.target == ("model",) and names_plugin(
            render(override.value)
        )  # It is not needed.
        if override.target[0] in ("model", "precision", "channels_last") and not is_plugin:
            raise InputError("has no effect on an ONNX file.", ".".join(override.path), override.origin)
    if checkpoint and not needs_data:
        settings["data"] = "synthetic"
    elif checkpoint and ("data", "root") in named:  # Else the splits' own paths would win.
        settings["data"] = {
            key: each
            for key, each in settings["data"].items()
            if key not in ("train", "val", "test", "unlabelled")
        }
    # A run folder is the user's own, but a file alone may have come from anyone.
    is_in_run = (
        not (packed or onnx)
        and file.parent.name == "checkpoints"
        and (origin.folder / "experiment.yaml").is_file()
    )
    if _plugin_in(settings.get("recipe")) and not (is_in_run and with_recipe_plugin):
        settings["recipe"] = "supervised"  # The network is whole without it.
    for key in ("model", "data"):
        plugin, choice = _plugin_in(settings.get(key)), named.get((key,))
        if choice is None and not checkpoint:
            example = "model=torchvision/resnet50 data=imagenet data.root=..."
            ending = f". {remedy}" if remedy else f", so name its model and data: {example}"
            raise InputError(f"{file} is not from bitmill{ending}")
        if choice is None and plugin and not is_in_run:
            ending = (
                f"from a file alone. {remedy}"
                if remedy
                else f"unless you name it: {key}={plugin.rpartition('/')[2]}"
            )
            raise InputError(f"{file} was trained with a plug-in, which is not run {ending}")
        if choice is not None and plugin:  # The user's own copy gets the run's arguments.
            block = settings.pop(key)
            if names_plugin(render(choice)) and isinstance(block, dict):
                settings[key] = {name: each for name, each in block.items() if fold(name) != "name"}
    source = replace(read_source(settings | {"batch_size": 1}, (), origin), overrides=typed)
    return Trained(file, checkpoint, packed, onnx, source, *read_experiment(source))
