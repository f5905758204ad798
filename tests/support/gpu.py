"""For the tests that need a GPU."""

from contextlib import contextmanager

import pytest
import torch

from bitmill.cluster.capacity import this_machine
from support.experiments import train

CUDA = "cuda"
needs_gpu = pytest.mark.skipif(not this_machine().nodes[0].gpus, reason="needs a GPU")


@contextmanager
def ieee_convolutions():
    """As a user's program would ask for them."""
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = True


def train_on_gpu(out="runs", **settings):
    summary = train(out, **settings | {"device": CUDA})
    assert summary["provenance"]["hardware"]["device"] == CUDA
    return summary
