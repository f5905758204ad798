"""Compiling kernels, and keeping them on disk where that is possible."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

# numba's fallback threading layer aborts the process if two threads enter it at once.
_PARALLEL = threading.Lock()


class _OptionalCache(FunctionCache):
    """A damaged entry or a full disk costs a compilation, not the run."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # No cache folder is writable.
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """With exact IEEE arithmetic, so that torch's operations give the same bits."""
    return _compiled(function)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """May reorder its additions, which lets them be vectorised."""
    return _compiled(function, fastmath={"reassoc"})


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Shares its `numba.prange` loops among threads. Call it within `kernel_threads`."""
    return _compiled(function, parallel=True)


@contextmanager
def kernel_threads(count: int) -> Iterator[int]:
    """Gives the number of threads that parallel kernels now use, which is at most one for each core.

    The first use may change OpenMP's thread count, which is also torch's.
    """
    with _PARALLEL:
        before = numba.get_num_threads()
        numba.set_num_threads(count := min(count, numba.config.NUMBA_NUM_THREADS))
        try:
            yield count
        finally:
            numba.set_num_threads(before)
