"""torchvision's colour operations and blur, on batches in which each image has parameters of its own.

Images are float (samples, channels, height, width) from 0 to 255. A parameter has a value per sample.
"""

import torch
from torch import Tensor
from torch.nn import functional

_LEAST_CHROMA = 1e-6


def _per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def grey(images: Tensor) -> Tensor:
    """One channel: the luma of RGB, or else the mean of the channels."""
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, 1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def adjust_(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Of each image's three factors, at most one may differ from 1."""
    ground = grey(images)
    level = ground.mean((1, 2, 3), keepdim=True) * _per_image(1 - contrast)
    ground.mul_(_per_image(1 - saturation)).add_(level)
    return images.mul_(_per_image(brightness * contrast * saturation)).add_(ground).clamp_(0, 255)


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Turn the hue of RGB images by these shares of the circle."""
    red, green, blue = images.split(1, 1)
    upper, lower = torch.maximum(green, blue), torch.minimum(green, blue)
    top, bottom = torch.maximum(upper, red), torch.minimum(lower, red)
    chroma = top - bottom
    # The hue as a signed distance from red, in sixths of the circle.
    hue = upper.add_(lower).add_(top).sub_(red).sub_(bottom, alpha=2).div_(chroma.clamp(min=_LEAST_CHROMA))
    hue = hue.copysign_(green - blue).add_(_per_image(6 * turns))
    away = hue - torch.arange(0, 6, 2, device=images.device).view(1, 3, 1, 1)
    away.sub_((away / 6).round_(), alpha=6).abs_().sub_(1).clamp_(0, 1)
    return torch.addcmul(top, away, chroma, value=-1)


def blur(images: Tensor, sigmas: Tensor, size: int) -> Tensor:
    """A Gaussian kernel of `size` pixels a side, or of as many as the mirrored edges allow."""
    count, channels, height, width = images.shape
    reach = min(size // 2, height - 1, width - 1)
    offsets = torch.arange(-reach, reach + 1, device=images.device)
    taps = (offsets / sigmas[:, None]).square().mul(-0.5).softmax(1).T.reshape(-1, count, 1, 1)
    # With a plane as one long row, both passes add whole stretches of memory.
    rows, row_length = functional.pad(images, (reach,) * 4, "reflect").flatten(2), width + 2 * reach
    for stride in (row_length, 1):
        length = rows.shape[2] - 2 * reach * stride
        total = rows[..., :length] * taps[0]
        for place in range(1, len(taps)):
            total.addcmul_(rows.narrow(2, place * stride, length), taps[place])
        rows = total
    return rows.as_strided((count, channels, height, width), (*rows.stride()[:2], row_length, 1))
