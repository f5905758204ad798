"""What `bitmill init --model` can tell from a trained model's file, and what it has to assume."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError, rekeyed
from bitmill.config.sources import ExperimentSource
from bitmill.data.images import Framing
from bitmill.data.photos.folder import Folder
from bitmill.data.pictures.framing import resize_for_crop
from bitmill.experiment.reading import read_experiment
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.models.model import Model
from bitmill.weights.own_onnx import weights_within
from bitmill.weights.reader import read_weights
from bitmill.weights.trained import Trained

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_USUAL_SIZE = 224


@dataclass(frozen=True)
class OwnModel:
    settings: dict[str, Any]
    """Those that name it in an experiment."""
    known: dict[str, Any]
    """Settings under `data` that its file tells."""
    assumed: dict[str, Any] = field(default_factory=dict)
    is_foreign: bool = False
    """Whether it says nothing of its classes or its training."""
    val_size: int | None = None
    """Of bitmill's run, whose division then stays."""

    @property
    def rate(self) -> float:
        """AdamW's, to fine-tune it. An ONNX file has usually lost the batch-norms that steady training."""
        return 1e-4 if "init_from" in self.settings else 3e-5

    def prepared(self, given: Folder) -> Folder:
        """What the user typed wins."""
        typed = given.model_fields_set
        typed = typed | {"val_resize", "crop_pct"} if typed & {"val_resize", "crop_pct"} else typed
        return given.changed(
            {key: each for key, each in (self.assumed | self.known).items() if key not in typed}
        )


def read_own_model(file: Path, source: ExperimentSource, given: Folder) -> OwnModel:
    """The overrides of `source` may name the architecture."""
    file = file.parent.resolve() / file.name  # A link's own name tells its format.
    named = [each for each in source.overrides if each.target[0] == "model"]
    if OnnxModel.is_named_by(file.name):
        if named:
            raise InputError("is not needed, since an ONNX file holds its architecture.", "model")
        with rekeyed("(model)?", "--model"):
            return _of_onnx(OnnxModel(file=file, digest=OnnxModel.digest_of(file)), given)
    with rekeyed("", "--model"):
        weights = read_weights(file)
    if weights.about:
        overrides = {"model": _block(read_experiment(source)[0].model)} if named else {}
        experiment = Trained.of(weights, overrides).experiment
        norms = {"group_norm": experiment.group_norm} if experiment.group_norm else {}
        settings = {"model": _block(experiment.model), **norms, "init_from": str(file)}
        return _as_trained(settings, weights.starting_weights().about)
    if not named:
        example = "model=timm/resnet18, model=torchvision/resnet50 or model=my_net.py:build"
        raise InputError(
            f"{file} holds weights, but not their architecture. Add that, as in {example}", "--model"
        )
    settings = {"model": _block(read_experiment(source)[0].model), "init_from": str(file)}
    return OwnModel(settings, {}, {"image_size": _USUAL_SIZE} | _usual_normalization(given.channels), True)


def _of_onnx(model: OnnxModel, given: Folder) -> OwnModel:
    settings = {"model": str(model.file)}
    if about := weights_within(model).about:
        return _as_trained(settings, about)
    channels, size, _ = model.classifier().sizes
    known = ({"image_size": size} if size else {}) | ({"channels": 1} if channels == 1 else {})
    assumed = {} if size else {"image_size": _USUAL_SIZE}
    return OwnModel(settings, known, assumed | _usual_normalization(channels or given.channels), True)


def _usual_normalization(channels: int) -> dict[str, Any]:
    return IMAGENET if channels == 3 else {"mean": (0.5,), "std": (0.5,)}


def _as_trained(settings: dict[str, Any], about: dict[str, Any]) -> OwnModel:
    framing = Framing.described(data := about["data"])
    channels, size, _ = framing.shape
    known = {"image_size": size, "mean": tuple(data["mean"]), "std": tuple(data["std"])}
    known |= {"interpolation": framing.interpolation, "view": framing.view} | framing.choices()
    if framing.view == "centre":  # A share suits other sizes too.
        shares = (round(size / (framing.resize + part), digits) for digits in (3, 5) for part in (0, 0.5))
        known["crop_pct"] = next(each for each in shares if resize_for_crop(size, each) == framing.resize)
    known |= {"channels": 1} if channels == 1 else {}
    return OwnModel(settings, known, val_size=about["settings"]["data"].get("val_size"))


def _block(model: Model) -> dict[str, Any] | str:
    """Without defaults, and without what the weights bring."""
    fields = type(model).model_fields
    block = {
        key: each
        for key, each in model.resolved().items()
        if key not in fields or (key not in ("pretrained", "config") and each != fields[key].default)
    }
    return block if len(block) > 1 else block["name"]
