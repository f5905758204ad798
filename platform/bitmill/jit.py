"""Compiling kernels, and keeping them on disk where that is possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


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
