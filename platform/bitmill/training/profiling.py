"""A profiler trace of a few steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

_WARMUP_STEPS = 2


@contextmanager
def profiled(steps: int | None, trace_file: Path) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. Without `steps`, that does nothing."""
    if not steps:
        yield lambda: None
        return
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=_WARMUP_STEPS, active=steps, repeat=1),
        on_trace_ready=lambda trace: trace.export_chrome_trace(str(trace_file)),
        record_shapes=True,
    ) as trace:
        yield trace.step
