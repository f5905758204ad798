"""TF32, in which recent NVIDIA cards compute float32 convolutions by default. It keeps 10 bits of 23."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch

_CUDNN: Any = torch.backends.cudnn


def float32_convolutions(gpu: torch.device) -> Literal["tf32", "fp32"]:
    is_allowed = _CUDNN.conv.fp32_precision == "tf32"
    return "tf32" if is_allowed and torch.cuda.get_device_capability(gpu) >= (8, 0) else "fp32"


@contextmanager
def without_tf32() -> Iterator[None]:
    """For scores, which must be the exported file's: TF32 moves values to other levels."""
    before = _CUDNN.conv.fp32_precision, _CUDNN.rnn.fp32_precision
    _set_precisions("ieee", "ieee")
    try:
        yield
    finally:
        _set_precisions(*before)


def _set_precisions(convolutions: str, rnns: str) -> None:
    # Parts of torch still read the older switch, which raises while it disagrees with the newer ones.
    _CUDNN.allow_tf32 = convolutions == "tf32"
    _CUDNN.conv.fp32_precision, _CUDNN.rnn.fp32_precision = convolutions, rnns
