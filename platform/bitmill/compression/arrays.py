"""Gradients are NumPy arrays on the CPU, and torch tensors on any other device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array: TypeAlias = Any
"""Contiguous float32, of either kind."""
Vector: TypeAlias = NDArray[np.float32]
Payload: TypeAlias = bytes | memoryview


def of_tensor(tensor: Any) -> Array:
    """A view, not a copy."""
    return tensor.numpy() if tensor.device.type == "cpu" else tensor


def to_host(array: Array) -> Vector:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def beside(array: Array, values: Vector) -> Array:
    """`values` on the device of `array`."""
    return values if isinstance(array, np.ndarray) else array.new_tensor(values)


def zeros_beside(array: Array, size: int) -> Array:
    return np.zeros(size, np.float32) if isinstance(array, np.ndarray) else array.new_zeros(size)


def is_finite(array: Array) -> bool:
    return bool((np.isfinite(array) if isinstance(array, np.ndarray) else array.isfinite()).all())


def float_bytes(values: Any) -> bytes:
    return np.asarray(values, "<f4").tobytes()


def orthonormal(columns: Vector) -> Vector:
    return np.linalg.qr(columns.astype(np.float64))[0].astype(np.float32)


_thread_pools = cache(lambda: ThreadpoolController().select(user_api="blas"))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy's products then give the same bits under every host, and leave torch's threads their cores."""
    with _thread_pools().limit(limits=1):
        yield
