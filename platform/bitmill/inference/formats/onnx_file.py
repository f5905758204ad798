"""`.onnx`: a graph of standard operators, which onnxruntime runs. `.onnx.gz` is the same in gzip."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import deflate
import torch
from numpy.typing import NDArray
from torch import Tensor

from bitmill.config.errors import InputError, shorten
from bitmill.inference.formats.format import PIXELS_NAME, Draft, Format, Original, Standalone
from bitmill.lowbit.packed import HEADER_KEY

_MOST_BYTES = 2**31 - 1
_GZIP_LEVEL = 10


def open_session(source: Path | bytes, optimizes: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors are raised anyway.
    # Else its idle threads keep the cores from whatever runs between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


class OnnxNetwork(Standalone):
    """Computes with as many threads as torch has, and returns the file's first output.

    Of a file that takes pixels, it is the network within, which takes prepared images and gives logits.
    """

    def __init__(self, file: Path, content: bytes | None = None) -> None:
        """`content` is the graph, if the file is not just that."""
        super().__init__()
        self._file, self._source = file, file if content is None else content
        self._open()
        try:
            self.about = json.loads(self._session.get_modelmeta().custom_metadata_map[HEADER_KEY])
        except (KeyError, ValueError):
            self.about = None
        names = [each.name for each in self._session.get_inputs()]
        self.takes_pixels = self.about is not None and names == [PIXELS_NAME]
        if self.takes_pixels:
            from bitmill.inference.onnx_export.pixels import network_within  # onnx is slow to import.

            self._whole = content or file.read_bytes()
            self._source = network_within(self._whole, self.about["data"]["shape"])
            self._open()
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type != "tensor(float)" or not inputs[0].shape:
            has = ", ".join(f"{each.name}: {each.type}" for each in inputs) or "none"
            raise InputError(
                f"{file} must have one input, a batch of float32 images. It has {shorten(has, 200)}."
            )
        self.input_name, self._input_shape = inputs[0].name, inputs[0].shape

    def _open(self) -> None:
        self._session, self._threads = self._session_of(self._source), torch.get_num_threads()

    def _session_of(self, source: Path | bytes) -> Any:
        try:
            return open_session(source)
        except Exception as error:  # Its errors have no common base.
            raise InputError(f"onnxruntime cannot open {self._file}: {cause_of(error)}") from None

    def _run(self, session: Any, name: str, values: NDArray[Any]) -> Tensor:
        try:
            return torch.from_numpy(session.run(None, {name: values})[0])
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self._file}: {cause_of(error)}") from None

    def image_shape(self, batch: int) -> tuple[int, ...]:
        fixed_batch, *shape = self._input_shape
        if isinstance(fixed_batch, int) and fixed_batch != batch:
            raise InputError(f"{self._file} only takes batches of {fixed_batch}, not of {batch}.", "--batch")
        if not all(isinstance(size, int) for size in shape):
            raise InputError(
                f"{self._file} does not fix the size of its images. Export it with a fixed size."
            )
        return tuple(shape)

    def forward(self, images: Tensor) -> Tensor:
        if self._threads != torch.get_num_threads():
            self._open()
        values = images.detach().cpu().contiguous().numpy()
        return self._run(self._session, self.input_name, values).to(images.device)

    @cached_property
    def _whole_session(self) -> Any:
        return self._session_of(self._whole)

    @cached_property
    def _preparing_session(self) -> Any:
        from bitmill.inference.onnx_export.pixels import preparation_within

        return self._session_of(preparation_within(self._whole))

    def probabilities(self, pixels: NDArray[Any]) -> Tensor:
        """The output of a whole file that `takes_pixels`."""
        return self._run(self._whole_session, PIXELS_NAME, pixels)

    def prepared(self, pixels: NDArray[Any]) -> Tensor:
        """What such a file gives its network."""
        return self._run(self._preparing_session, PIXELS_NAME, pixels)


def cause_of(error: Exception) -> str:
    return shorten(" ".join(str(error).split()), 400)


class OnnxFile(Format):
    ending: ClassVar[str] = ".onnx"
    called: ClassVar[str] = "an ONNX file"
    engines: ClassVar[tuple[str, ...]] = ("onnxruntime",)
    options: ClassVar[tuple[str, ...]] = ("--float", "--qdq", "--input")

    def open(self, file: Path) -> OnnxNetwork:
        return OnnxNetwork(file)

    def drafts(self, original: Original) -> Iterator[Draft]:
        from bitmill.inference.onnx_export.candidates import drafts  # onnx is slow to import.
        from bitmill.inference.onnx_export.pixels import with_pixels

        if (preparation := original.preparation) is None:
            return drafts(original)
        return (replace(each, content=with_pixels(each.content, preparation)) for each in drafts(original))


class GzippedOnnxFile(OnnxFile):
    ending: ClassVar[str] = ".onnx.gz"

    def open(self, file: Path) -> OnnxNetwork:
        return OnnxNetwork(file, gunzipped(file))

    def drafts(self, original: Original) -> Iterator[Draft]:
        return (replace(each, content=gzipped(each.content)) for each in super().drafts(original))


def gunzipped(file: Path) -> bytes:
    with gzip.open(file) as stream:
        content = stream.read(_MOST_BYTES)
        if stream.read(1):
            raise InputError(f"{file} unpacks to more than the 2 GB that an ONNX file can hold.")
    return content


def gzipped(content: bytes) -> bytes:
    """libdeflate starts a new code wherever the bytes change in kind, and so beats zlib by a twentieth."""
    return bytes(deflate.gzip_compress(content, _GZIP_LEVEL))
