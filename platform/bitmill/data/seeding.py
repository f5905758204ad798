"""The global generators, which layers such as dropout draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def reseed(key: int, device: torch.device) -> None:
    # Not `torch.manual_seed`, which visits every kind of device and is too slow for each forward pass.
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        torch.cuda.manual_seed(key)
    random.seed(key)
    np.random.seed(key % 2**32)


@contextmanager
def borrowed_globals(threads: int | None = None) -> Iterator[None]:
    """Give the caller's program its CPU generators and thread count back afterwards."""
    before = torch.get_num_threads(), torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        torch.set_num_threads(threads or before[0])
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_rng_state(before[1])
        random.setstate(before[2])
        np.random.set_state(before[3])
