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


def beside(array: Array, values: NDArray[Any]) -> Array:
    """`values` on the device of `array`."""
    if isinstance(array, np.ndarray):
        return values
    import torch  # A server has only NumPy's arrays, and never pays for this import.

    tensor = torch.tensor(values.astype(np.int64) if values.dtype == np.uint32 else values)
    # From pinned memory, since any other copy waits for all the work that the GPU has queued.
    return (tensor.pin_memory() if array.is_cuda else tensor).to(array.device, non_blocking=True)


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
