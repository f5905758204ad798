"""`bitmill predict` and `bitmill.load`."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located
from bitmill.config.sources import Overrides
from bitmill.data.images import CPU, Framing, Normalization
from bitmill.data.listings.scan import images_under
from bitmill.data.pictures.blanks import loss_of
from bitmill.data.pictures.decode import MAX_PIXELS, BadImage, Picture
from bitmill.data.pictures.framing import decode_for, plain_view
from bitmill.tf32 import without_tf32
from bitmill.weights.reader import read_weights
from bitmill.weights.trained import Trained

Pathlike = str | os.PathLike[str]
ImageLike = Pathlike | Image.Image | NDArray[Any] | Tensor

_BATCH_SIZE = 64

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedModel:
    """What `bitmill.load` returns.

    `network` is an `nn.Module` in eval mode. It gives logits or, after a recipe without labels, features.
    `classes` names its outputs, and is None if they are features.
    """

    network: nn.Module
    classes: tuple[str, ...] | None
    framing: Framing | None
    """None if a plug-in Dataset prepared the training images itself."""
    normalization: Normalization
    engine: str = "torch"

    def prepare(self, images: ImageLike | Iterable[ImageLike]) -> Tensor:
        """Turn images into a batch for `network`, resized and normalised as in validation.

        It takes what `predict` does.
        """
        return self._prepared(list(_pictures(images)))

    def _prepared(self, pictures: Sequence[tuple[str | int, Picture]]) -> Tensor:
        if self.framing is None or self.framing.shape[0] not in (1, 3):
            raise InputError(
                "this model's images were prepared by a plug-in Dataset, in a way that bitmill cannot repeat."
            )
        if not pictures:
            raise InputError("there are no images to prepare.")
        views = []
        for name, picture in pictures:
            try:
                pixels, _ = decode_for(picture, self.framing)
            except BadImage as error:
                raise InputError(f"{_called(name)} {error}.") from None
            views.append(plain_view(pixels, self.framing))
            if loss_of(picture, views[-1], self.framing, MAX_PIXELS):
                log.warning(
                    "%s is nearly blank once it is prepared as this model's pictures were.", _called(name)
                )
        batch = torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2).contiguous()
        device = next(self.network.parameters()).device if self.engine == "torch" else CPU
        return self.normalization(batch.to(device))

    def predict(self, images: ImageLike | Iterable[ImageLike], top: int = 5) -> list[dict[str, Any]]:
        """Classify one image or several: files, all images under a folder, PIL images, arrays or tensors.

        An array is grey, RGB or RGBA, with its channels first or last. It holds uint8, uint16, or floats from
        0 to 1, and is not normalised. One of four dimensions is a batch.

        Returns:
            For each image, its path or else its position as `image`, its likeliest `class` with its
            `probability`, and under `top` the same for the `top` likeliest classes.
        """
        if top < 1:
            raise InputError("must be at least 1.", "top")
        if self.classes is None:
            raise InputError(
                "this model learned features, not classes. Train a classifier from it with init_from."
            )
        pictures, answers = _pictures(images), []
        while batch := list(islice(pictures, _BATCH_SIZE)):
            with torch.no_grad(), without_tf32():
                shares = self.network(self._prepared(batch)).softmax(1)
            shares, places = (each[:, :top].tolist() for each in shares.sort(descending=True, stable=True))
            for (name, _), own_shares, own_places in zip(batch, shares, places, strict=True):
                ranked = [
                    {"class": self.classes[place], "probability": share}
                    for place, share in zip(own_places, own_shares, strict=True)
                ]
                answers.append({"image": name, **ranked[0], "top": ranked})
        return answers


def _called(name: str | int) -> str:
    return name if isinstance(name, str) else f"image {name}"


def _pictures(images: Any) -> Iterator[tuple[str | int, Picture]]:
    """Each with its path, or else its position."""
    is_array = isinstance(images, np.ndarray | Tensor)
    is_one = (
        images.ndim not in (1, 4)
        if is_array
        else isinstance(images, str | bytes) or not isinstance(images, Iterable)
    )
    for place, image in enumerate([images] if is_one else images):
        if isinstance(image, str | os.PathLike):
            yield from ((path, path) for path in _image_files(str(os.fspath(image))))
            continue
        try:
            yield place, image if isinstance(image, Image.Image) else _from_array(image)
        except BadImage as error:
            raise InputError(f"{_called(place)} {error}.") from None


def _from_array(image: Any) -> Image.Image:
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not isinstance(image, np.ndarray):
        raise BadImage(
            f"is of the type {type(image).__name__}. Give a path, a PIL image, an array or a tensor"
        )
    array = image[..., None] if image.ndim == 2 else image
    if array.ndim == 3 and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise BadImage(f"has the shape {image.shape}, and an image has 1, 3 or 4 channels")
    if array.dtype.kind != "f" and array.dtype not in (np.uint8, np.uint16):
        raise BadImage(
            f"holds {array.dtype}, whose white is unknown. Give uint8, uint16, or floats from 0 to 1"
        )
    if array.shape[2] == 1:  # As a file of its depth is read, with any `value_range`.
        return Image.fromarray(array[..., 0].astype(np.float32 if array.dtype.kind == "f" else array.dtype))
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    elif array.dtype != np.uint8:
        if not (array.min() >= 0 and array.max() <= 1):
            raise BadImage("has floats outside 0 to 1. Give its pixels as they are, not normalised")
        array = np.round(array * 255.0).astype(np.uint8)
    return Image.fromarray(array)


def _image_files(place: str) -> list[str]:
    try:
        found = list(images_under(place)) if Path(place).is_dir() else [place]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
    if not found:
        raise InputError(f"{place} holds no images.")
    return found


def load(run_or_file: Pathlike, overrides: Overrides = (), *, engine: str | None = None) -> TrainedModel:
    """Load a trained model, to classify images or to use its network. The run's data is not needed.

    Args:
        run_or_file: A run folder, which stands for its best weights, a checkpoint, or an exported file.
        overrides: Settings such as `device=cpu`, or the `model` and `data` of another program's weights.
        engine: `xnor` computes on packed bits. The default is `torch`, or `onnxruntime` for ONNX.

    Returns:
        A `TrainedModel`, with `network`, `classes`, `prepare(images)` and `predict(images)`.

    Raises:
        InputError: The weights cannot be read, or the engine does not suit them.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> bitmill.load(run).classes[:3]
        ('0', '1', '2')
    """
    trained = Trained.of(read_weights(run_or_file), overrides)
    with located(trained.origins):
        engine, data = trained.engine(engine), trained.example_data()
        device = torch.device(this_machine().place(1, None, trained.device(engine)).device)
        network = trained.learner(data, device, engine).network
    framing, is_prepared = data.train.framing, data.train.is_prepared
    if trained.about:
        framing, is_prepared = trained.framing, trained.about["data"]["prepared"]
    classes = data.classes if trained.experiment.recipe.output == "classes" else None
    return TrainedModel(network, classes, None if is_prepared else framing, data.normalization, engine)
