"""The global generators, which layers such as dropout draw from, and what else makes a run repeatable."""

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
    """Give the caller's program its generators, thread count and cuDNN's switches back afterwards."""
    cudnn = torch.backends.cudnn
    switches = cudnn.deterministic, cudnn.benchmark
    gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    before = torch.get_num_threads(), torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        torch.set_num_threads(threads or before[0])
        # Some of cuDNN's algorithms add in a varying order, so that a resume would give other bits.
        cudnn.deterministic, cudnn.benchmark = True, False
        with torch.enable_grad():
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = switches
        torch.cuda.set_rng_state_all(gpu_states)
        torch.set_num_threads(before[0])
        torch.set_rng_state(before[1])
        random.setstate(before[2])
        np.random.set_state(before[3])
