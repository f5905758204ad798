"""Keeping freed memory for the next step, in the processes that are bitmill's own.

glibc gives a large block back to the system when it is freed. Each step on a CPU then faults its activations
in anew, which takes up to a third of its time.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_MEGABYTES = {_TRIM_THRESHOLD: 1024, _TOP_PAD: 64, _MMAP_THRESHOLD: 256}


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in _MEGABYTES.items():
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
