"""`bitmill predict` and `bitmill.load`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located
from bitmill.config.sources import Overrides
from bitmill.data.images import CPU, Framing, Normalization
from bitmill.data.photos.decode import BadImage
from bitmill.data.photos.framing import decode_for, plain_view
from bitmill.data.photos.scan import images_under
from bitmill.training.trained import open_trained

Pathlike = str | os.PathLike[str]

_BATCH_SIZE = 64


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
    input_shape: tuple[int, ...] = ()
    """Of one image: channels, height and width."""

    def prepare(self, images: Iterable[Pathlike]) -> Tensor:
        """Turn image files into a batch for `network`, resized and normalised as in validation."""
        if self.framing is None or self.framing.shape[0] not in (1, 3):
            raise InputError(
                "this model's images were prepared by a plug-in Dataset, in a way that bitmill cannot repeat."
            )
        views = []
        for path in images:
            try:
                pixels, _ = decode_for(path, self.framing)
            except BadImage as error:
                raise InputError(f"{os.fspath(path)} {error}.") from None
            views.append(plain_view(pixels, self.framing))
        batch = torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2).contiguous()
        device = next(self.network.parameters()).device if self.engine == "torch" else CPU
        return self.normalization(batch.to(device))

    def predict(self, images: Iterable[Pathlike], top: int = 5) -> list[dict[str, Any]]:
        """Classify image files, or all images under a folder.

        Returns:
            For each image, its path as `image`, its likeliest `class` with its `probability`, and under `top`
            the same for the `top` likeliest classes.
        """
        if self.classes is None:
            raise InputError(
                "this model learned features, not classes. Train a classifier from it with init_from."
            )
        paths, answers = _image_files(images), []
        for start in range(0, len(paths), _BATCH_SIZE):
            with torch.no_grad():
                shares = self.network(self.prepare(paths[start : start + _BATCH_SIZE])).softmax(1)
            shares, places = (each[:, :top].tolist() for each in shares.sort(descending=True, stable=True))
            for path, own_shares, own_places in zip(paths[start:], shares, places, strict=False):
                ranked = [
                    {"class": self.classes[place], "probability": share}
                    for place, share in zip(own_places, own_shares, strict=True)
                ]
                answers.append({"image": path, **ranked[0], "top": ranked})
        return answers


def _image_files(images: Iterable[Pathlike]) -> list[str]:
    paths = []
    places: Iterable[Pathlike] = [images] if isinstance(images, str | os.PathLike) else images
    for place in map(str, places):
        try:
            found = list(images_under(place)) if Path(place).is_dir() else [place]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
        if not found:
            raise InputError(f"{place} holds no images.")
        paths += found
    return paths


def load(run_or_file: Pathlike, overrides: Overrides = (), *, engine: str | None = None) -> TrainedModel:
    """Load a trained model, to classify images or to use its network. The run's data is not needed.

    Args:
        run_or_file: A run folder, which stands for its best weights, a checkpoint, or an exported file.
        overrides: Settings such as `device=cpu`, or the `model` and `data` of another program's weights.
        engine: `xnor` computes on packed bits. The default is `torch`, or `onnxruntime` for ONNX.

    Returns:
        A `TrainedModel`, with `network`, `classes`, `prepare(files)` and `predict(files)`.

    Raises:
        InputError: The weights cannot be read, or the engine does not suit them.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> bitmill.load(run).classes[:3]
        ('0', '1', '2')
    """
    trained = open_trained(run_or_file, overrides, needs_data=False)
    settings = trained.experiment
    with located(trained.origins):
        engine = trained.engine(engine)
        if trained.checkpoint:
            framing, is_prepared = trained.framing, trained.checkpoint["data"]["prepared"]
            data = trained.noise_data()
        else:
            data = settings.load_data()
            framing, is_prepared = data.train.framing, data.train.is_prepared
            data = data if is_prepared else replace(data, normalization=trained.normalization)
        device = torch.device(this_machine().place(1, None, trained.device(engine)).device)
        network = trained.placed_learner(data, device, engine).network
    classes = data.classes if settings.recipe.uses_labels else None
    return TrainedModel(
        network, classes, None if is_prepared else framing, data.normalization, engine, data.image_shape
    )
