"""`model: mine.onnx`."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError, rekeyed
from bitmill.config.settings import FileComponent
from bitmill.inference.formats.onnx_file import GzippedOnnxFile, OnnxFile
from bitmill.inference.onnx_import.content import Content, read_content
from bitmill.models.model import ImageShape, Model

if TYPE_CHECKING:
    from bitmill.inference.onnx_import.classifier import OnnxClassifier


class OnnxModel(FileComponent, Model):
    """Anyone's ONNX classifier, with its weights."""

    name: ClassVar[str] = "onnx"
    endings: ClassVar[tuple[str, ...]] = (OnnxFile.ending, GzippedOnnxFile.ending)
    copy_name: ClassVar[str] = "original.onnx"
    """Of the file in a run's folder."""

    @classmethod
    def digest_of(cls, file: Path) -> str:
        return read_content(file).digest

    def content(self) -> Content:
        with rekeyed("", "model"):
            if (content := read_content(self.file)).digest != self.digest:
                raise InputError(f"{self.file} is not as it was when the command began.")
        return content

    def classifier(self) -> "OnnxClassifier":
        from bitmill.inference.onnx_import.classifier import classifier_of  # onnx is slow to import.

        with rekeyed("", "model"):
            return classifier_of(self.content())

    def _converted(self, image_shape: ImageShape, classes: int) -> nn.Module | str:
        from bitmill.inference.onnx_import.conversion import converted

        with rekeyed("", "model"), torch.device("cpu"):
            outputs = self.classifier()(torch.zeros(1, *image_shape)).shape[1]
        if outputs != classes:
            raise InputError(
                f"{self.file} tells {outputs:,} classes apart, and the data has {classes:,}.", "model"
            )
        return converted(self.classifier(), image_shape)

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        network = self._converted(image_shape, classes)
        return _Unconverted(self) if isinstance(network, str) else copy.deepcopy(network)

    def require_torch(self, image_shape: ImageShape, classes: int) -> None:
        if isinstance(cause := self._converted(image_shape, classes), str):
            uses = "It can be scored with epochs: 0, and that run can be a teacher."
            raise InputError(f"{self.file} cannot be changed or exported, since {cause}. {uses}", "model")


class _Unconverted(nn.Module):
    """onnxruntime computes its outputs. Its state is the file, so that its size and its hash are true."""

    def __init__(self, model: OnnxModel) -> None:
        super().__init__()
        classifier = model.classifier()
        self._run = lambda images: classifier(images)  # A function is shared when the network is copied.
        self.register_buffer("file", torch.frombuffer(bytearray(model.content().graph), dtype=torch.uint8))
        self.nothing = nn.Parameter(torch.zeros(0))  # A learner's device is that of its parameters.

    def forward(self, images: Tensor) -> Tensor:
        return self._run(images)
