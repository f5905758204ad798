"""Writing a network as ONNX, and running that file."""

import importlib.util
import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.runs.errors import ExportFailed

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def require_packages() -> None:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise InputError(f"ONNX needs more packages: pip install {' '.join(missing)}", "-o")


def write(network: nn.Module, images: Tensor, about: dict[str, Any], file: Path) -> None:
    """For batches of any size. `about` goes into its metadata as JSON."""
    noisy = logging.getLogger("torch.onnx")
    level = noisy.level
    noisy.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (torch.cat([images[:1], images[-1:]]),),  # A size of 1 would be taken for a constant.
                input_names=["images"],
                output_names=["outputs"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise ExportFailed(f"torch cannot write this model as ONNX: {cause}") from error
    finally:
        noisy.setLevel(level)
    if program is not None:
        program.model.metadata_props["bitmill"] = json.dumps(about)
        program.save(file, external_data=False)


def run(file: Path, images: Tensor) -> Tensor:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        return torch.from_numpy(session.run(None, {"images": images.contiguous().numpy()})[0])
    except Exception as error:
        raise ExportFailed(
            f"onnxruntime cannot run this model: {' '.join(str(error).split())[:400]}"
        ) from error


def tolerance(network: nn.Module) -> Callable[[Tensor, Tensor], bool]:
    """Whether another library's outputs are the network's, to rounding."""

    def is_close(expected: Tensor, got: Tensor) -> bool:
        errors = (got - expected).norm(dim=1) / expected.norm(dim=1).mean()
        if not any(isinstance(module, QuantizedLayer) for module in network.modules()):
            return bool(errors.max() <= 1e-3)
        # Rounding can tip an activation onto the next level, and later layers magnify that.
        return bool(errors.median() <= 0.05 and (got.argmax(1) == expected.argmax(1)).float().mean() >= 0.9)

    return is_close
