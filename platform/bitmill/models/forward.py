"""A forward pass in eval mode, in parts that suit the device."""

import torch
from torch import Tensor, nn

_MOST_VALUES = 2**20
"""Of a part's images. A CPU is up to three times as slow on activations that outgrow its caches."""


def outputs_of(network: nn.Module, images: Tensor) -> Tensor:
    parts = min(len(images), -(-images.numel() // _MOST_VALUES)) if images.is_cpu else 1
    return (
        network(images) if parts <= 1 else torch.cat([network(each) for each in images.tensor_split(parts)])
    )
