"""Compiling kernels at their first use, and keeping them on disk where that is possible."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# numba's fallback threading layer aborts the process if two threads enter it at once.
_PARALLEL = threading.Lock()
_FIRST_USE = threading.Lock()


def _dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import numba
    from numba.core.caching import FunctionCache

    class OptionalCache(FunctionCache):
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

    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # No cache folder is writable.
        dispatcher._cache = OptionalCache(function)
    return dispatcher


class _Kernel:
    """Stands for numba's dispatcher, so that a process which calls no kernel does not import numba."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options, self._made = function, options, None

    def _compiled(self) -> Any:
        with _FIRST_USE:  # Kernels hold one another by weak references, so none may be replaced.
            self._made = self._made or _dispatcher(self._function, self._options)
        return self._made

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return (self._made or self._compiled())(*arguments, **named)

    @property
    def _numba_type_(self) -> Any:
        """numba asks for this when another kernel calls it."""
        return self._compiled()._numba_type_

    @property
    def stats(self) -> Any:
        return self._compiled().stats


def kernel(function: Callable[..., Any]) -> Any:
    """With exact IEEE arithmetic, so that torch's operations give the same bits."""
    return _Kernel(function)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """May reorder its additions, which lets them be vectorised."""
    return _Kernel(function, fastmath={"reassoc"})


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Shares its `numba.prange` loops among threads. Call it within `kernel_threads`."""
    return _Kernel(function, parallel=True)


@contextmanager
def kernel_threads(count: int) -> Iterator[int]:
    """Gives the number of threads that parallel kernels now use, which is at most one for each core.

    The first use may change OpenMP's thread count, which is also torch's.
    """
    import numba

    with _PARALLEL:
        before = numba.get_num_threads()
        numba.set_num_threads(count := min(count, numba.config.NUMBA_NUM_THREADS))
        try:
            yield count
        finally:
            numba.set_num_threads(before)
