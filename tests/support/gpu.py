"""For the tests that need a GPU."""

import pytest

from bitmill.cluster.capacity import this_machine
from support.experiments import train

CUDA = "cuda"
needs_gpu = pytest.mark.skipif(not this_machine().nodes[0].gpus, reason="needs a GPU")


def train_on_gpu(out="runs", **settings):
    summary = train(out, **settings | {"device": CUDA})
    assert summary["provenance"]["hardware"]["device"] == CUDA
    return summary
