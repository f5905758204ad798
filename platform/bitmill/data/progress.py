"""Long passes over many images, with a progress bar."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

ResultT = TypeVar("ResultT")

_IN_FLIGHT = 64
_MOST_THREADS = 16

log = logging.getLogger(__name__)


def with_progress(results: Iterator[ResultT], count: int, doing: str, batches: int = 0) -> Iterator[ResultT]:
    """There is a result for each of `count` images, or for each of their `batches`."""
    from rich.console import Console  # Slow to import.
    from rich.progress import track

    console = Console(stderr=True)
    log.info("%s %s images", doing, f"{count:,}")
    is_hidden = not console.is_terminal
    return iter(track(results, doing, batches or count, console=console, transient=True, disable=is_hidden))


def in_parallel(function: Callable[[int], ResultT], count: int, doing: str) -> Iterator[ResultT]:
    """The results for 0 to count - 1, in order, with only a few in memory at once."""

    def results() -> Iterator[ResultT]:
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            for start in range(0, count, _IN_FLIGHT):
                yield from pool.map(function, range(start, min(start + _IN_FLIGHT, count)))

    return with_progress(results(), count, doing)
