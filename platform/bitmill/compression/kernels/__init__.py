"""The passes over whole gradients that codecs are made of, once in numba and once in torch.

`on_cpu` and `on_torch` have the same functions. They take gradients of their own kind, and return
bytes or small NumPy arrays, so each codec and its wire format are written once.
"""

from importlib import import_module
from typing import Any

import numpy as np

from bitmill.compression.arrays import Array


def kernels_for(array: Array) -> Any:
    # Imported on demand, since a run without a codec has no use for numba.
    return import_module(f"{__name__}.{'on_cpu' if isinstance(array, np.ndarray) else 'on_torch'}")


def cpu_kernels() -> Any:
    return import_module(f"{__name__}.on_cpu")


def packed_bytes(count: int, width: int) -> int:
    return (count * width + 7) // 8


def level_width(intervals: int) -> int:
    """A sign bit, and above it a level from 0 to `intervals`."""
    return 1 + intervals.bit_length()
