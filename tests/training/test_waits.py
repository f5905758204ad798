"""Where a step would wait for a GPU. `tests/gpu` has the same cases, counted by CUDA."""

import numpy as np
import pytest
import torch

from support.waits import MESSAGE_WAITS, SPARSE_MESSAGES, WITHOUT_WAITS, recorded_waits

META = torch.device("meta")
"""Its tensors take a GPU's branches of the code, but hold no values."""


@pytest.mark.parametrize("name", WITHOUT_WAITS)
def test_augmenting_distilling_and_decoding_never_wait(name):
    step = WITHOUT_WAITS[name](META)
    with recorded_waits() as waits:
        step()
    assert waits == []


@pytest.mark.parametrize("name", SPARSE_MESSAGES)
def test_a_sparse_message_waits_once_for_each_tensor(name):
    step = SPARSE_MESSAGES[name](torch.device("cpu"))
    with recorded_waits() as waits:
        step()
    assert waits == MESSAGE_WAITS


def test_each_kind_of_wait_is_counted():
    values, elsewhere = torch.ones(3), torch.ones(3, device=META)
    for wait in (
        lambda: bool(values.any()),
        lambda: values.sum().item(),
        lambda: values.nonzero(),
        lambda: values[values > 0],
        lambda: values[[0, 2]],
        lambda: values[np.arange(2)],
        lambda: values.new_tensor([1]),
        lambda: values.cpu(),
        lambda: values.to(META),
        lambda: elsewhere.copy_(values),
        lambda: elsewhere[torch.arange(2)],
        lambda: torch.tensor([1], device=META),
    ):
        with recorded_waits() as waits:
            wait()
        assert waits, wait.__code__.co_firstlineno
