"""Changing some images of a batch on their own device, without waiting for it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bitmill.data.images import to_device


def beside(images: Tensor, values: NDArray[Any]) -> Tensor:
    return to_device(torch.from_numpy(values), images.device)


def change_rows(
    images: Tensor, chosen: NDArray[np.bool_], operation: Callable[..., Tensor], *parameters: NDArray[Any]
) -> None:
    """Replace the chosen images by what the operation makes of them and their parameters."""
    if chosen.any():
        rows, own = beside(images, chosen.nonzero()[0]), [beside(images, each[chosen]) for each in parameters]
        images.index_copy_(0, rows, operation(images.index_select(0, rows), *own).contiguous())
