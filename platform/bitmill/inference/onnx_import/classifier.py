"""Running anyone's ONNX classifier in onnxruntime, as bitmill's own networks are called."""

from functools import lru_cache
from typing import cast

import onnx
import torch
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.inference.formats.onnx_file import OnnxNetwork
from bitmill.inference.onnx_import.content import Content
from bitmill.models.model import ImageShape

_KEEPING_VALUES = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Cast", "QuantizeLinear", "DequantizeLinear"),
)
_TO_PROBABILITIES = ("Softmax", "Sigmoid")
_CHANNELS = (1, 3)
_PROBES = 3


def probe_images(shape: tuple[int, ...]) -> Tensor:
    """Noise of several strengths, the same each time."""
    noise = torch.randn(_PROBES, *shape, generator=torch.Generator().manual_seed(0))
    return noise * torch.logspace(-0.5, 0, _PROBES).view(-1, 1, 1, 1) + noise[..., :1, :1] / 2


def final_activation(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    """The node that turns logits into the first output's probabilities."""
    producers = {name: node for node in graph.node for name in node.output}
    node = producers.get(graph.output[0].name)
    while node and node.op_type in _KEEPING_VALUES:
        node = producers.get(node.input[0])
    return node if node and node.op_type.removeprefix("QLinear") in _TO_PROBABILITIES else None


def logarithm(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=torch.finfo(torch.float32).tiny).log()


def by_class(scores: Tensor) -> Tensor:
    """A single logit is the second class's, against the first."""
    return torch.nn.functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


class OnnxClassifier(OnnxNetwork):
    """Takes any number of normalised images, channels first, and returns logits."""

    def __init__(self, content: Content) -> None:
        super().__init__(content.file, content.graph)
        if len(self._input_shape) != 4:
            problem = f"{content.file} takes a tensor of shape {self._input_shape}"
            raise InputError(f"{problem}, and a batch of images has four dimensions.")
        batch, *sizes = (each if isinstance(each, int) and each > 0 else None for each in self._input_shape)
        self.batch = batch or 1
        """Of each call. Many files claim to take any number of images, and take only one."""
        self.has_channels_last = sizes[0] not in _CHANNELS and sizes[2] in _CHANNELS
        self.sizes = (sizes[2], *sizes[:2]) if self.has_channels_last else tuple(sizes)
        """Channels, height and width, where the file fixes them."""
        activation = final_activation(self.model().graph)
        self._activation = activation.op_type.removeprefix("QLinear") if activation else None
        self._sums_to_one: bool | None = None

    def model(self) -> onnx.ModelProto:
        return onnx.load_from_string(cast(bytes, self._source))

    def inputs(self, images: Tensor) -> Tensor:
        """The file's, for up to `batch` images."""
        filled = images[torch.arange(self.batch) % len(images)]
        return filled.permute(0, 2, 3, 1) if self.has_channels_last else filled

    def _scores(self, images: Tensor) -> Tensor:
        rows = []
        for part in images.split(self.batch):
            scores = super().forward(self.inputs(part))
            if not scores.is_floating_point() or sum(each != 1 for each in scores.shape) > 1 + (
                self.batch > 1
            ):
                got = f"{str(scores.dtype).removeprefix('torch.')} of shape {list(scores.shape)}"
                problem = f"{self._file} is no classifier: its first output is {got}"
                raise InputError(f"{problem}, and must be one score for each class.")
            rows.append(scores.float().reshape(self.batch, -1)[: len(part)])
        return torch.cat(rows)

    def hides_softmax(self, shape: tuple[int, ...]) -> bool:
        """Whether it gives probabilities without a `final_activation`, as an ensemble's mean does."""
        if self._sums_to_one is None:
            scores = self._scores(probe_images(shape))
            are_shares = scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-3
            self._sums_to_one = bool(are_shares and scores.shape[1] > 1)
        return self._sums_to_one and not self._activation

    def forward(self, images: Tensor) -> Tensor:
        self.check_images(shape := tuple(images.shape[1:]))
        scores = self._scores(images)
        if self._activation == "Sigmoid":
            scores = logarithm(scores) - logarithm(1 - scores)
        elif self._activation or self.hides_softmax(shape):
            scores = logarithm(scores)
        return by_class(scores)

    def check_images(self, shape: ImageShape | tuple[int, ...]) -> None:
        if all(own in (None, given) for own, given in zip(self.sizes, shape, strict=True)):
            return
        channels, height, width = (own or given for own, given in zip(self.sizes, shape, strict=True))
        remedies = [f"data.channels={channels}"] * (channels != shape[0])
        remedies += [f"data.image_size={height}"] * (height != shape[1])
        remedy = f"Set {' and '.join(remedies)}." if height == width else "bitmill prepares only squares."
        taken, given = f"{channels}x{height}x{width}", "x".join(map(str, shape))
        raise InputError(f"{self._file} takes {taken} images, and these are {given}. {remedy}")


@lru_cache(maxsize=2)
def classifier_of(content: Content) -> OnnxClassifier:
    return OnnxClassifier(content)
