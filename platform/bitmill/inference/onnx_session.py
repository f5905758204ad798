"""Running an ONNX file in onnxruntime, as a torch module."""

import importlib.util
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError, shorten

ABOUT_KEY = "bitmill"


def is_onnx(file: str | Path) -> bool:
    return Path(file).suffix.lower() == ".onnx"


def require_packages(*names: str, key: str = "") -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise InputError(f"ONNX needs more packages: pip install {' '.join(missing)}", key)


class OnnxNetwork(nn.Module):
    """Computes on the CPU with as many threads as torch has, and returns the file's first output."""

    def __init__(self, file: str | Path) -> None:
        super().__init__()
        require_packages("onnxruntime")
        self.file = file
        self._open()
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type != "tensor(float)" or not inputs[0].shape:
            raise InputError(f"{file} must have one input, a batch of float32 images.")
        sizes = [size if isinstance(size, int) else None for size in inputs[0].shape]
        self._input_name, self.batch_size, self.input_shape = inputs[0].name, sizes[0], tuple(sizes[1:])
        try:
            self.about: Any = json.loads(self._session.get_modelmeta().custom_metadata_map[ABOUT_KEY])
        except (KeyError, ValueError):
            self.about = None

    def _open(self) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads = torch.get_num_threads()
        options.log_severity_level = 4  # Errors are raised anyway.
        # Else its idle threads keep the cores from whatever runs between two calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(self.file, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise InputError(f"onnxruntime cannot open {self.file}: {_cause(error)}") from None

    def forward(self, images: Tensor) -> Tensor:
        if self._threads != torch.get_num_threads():
            self._open()
        try:
            outputs = self._session.run(None, {self._input_name: images.detach().cpu().contiguous().numpy()})
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self.file}: {_cause(error)}") from None
        return torch.from_numpy(outputs[0]).to(images.device)


def _cause(error: Exception) -> str:
    return shorten(" ".join(str(error).split()), 400)
