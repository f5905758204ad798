"""The waits for the GPU, as CUDA counts them, and the strong views that are made there to avoid one."""

import warnings

import numpy as np
import pytest
import torch

from bitmill.data.augmentation.strong_views import StrongViews
from support.gpu import CUDA, needs_gpu
from support.waits import MESSAGE_WAITS, SPARSE_MESSAGES, WITHOUT_WAITS

pytestmark = needs_gpu

STEPS = WITHOUT_WAITS | SPARSE_MESSAGES


@pytest.mark.parametrize("name", STEPS)
def test_a_step_waits_only_for_its_message(name):
    step = STEPS[name](torch.device(CUDA))
    step()  # The first call may fill caches.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [f"{each.filename}:{each.lineno}" for each in caught if "a synchronizing" in str(each.message)]
    assert len(waits) == (len(MESSAGE_WAITS) if name in SPARSE_MESSAGES else 0), waits


@pytest.mark.parametrize("channels", [1, 3])
def test_strong_views_have_the_cpus_bytes(channels):
    images = torch.from_numpy(np.random.default_rng(0).integers(20, 200, (300, channels, 32, 37), np.uint8))
    views, samples = StrongViews(), np.arange(300)
    assert torch.equal(views(images.to(CUDA), samples, 1).cpu(), views(images, samples, 1))
