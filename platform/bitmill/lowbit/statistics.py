"""What a float network's layers see, and how much its answers depend on them. No labels are needed.

A layer's weight is viewed as rows, one for each output channel, which multiply patches of its input.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bitmill.lowbit.wiring import Products, Wiring

_FEWEST_PATCHES, _MOST_PATCHES = 4, 32
"""Of an image. Between these, it gives one for every four entries of a row."""
_LONGEST_ROW = 8192
"""The covariance of a longer one would take gigabytes, so its entries count as independent."""
_LEAST_DAMPING, _DAMPING_BY_ENTRIES = 0.05, 0.3
"""Shares of the mean variance. The paper's 1% fits the calibration images too closely.

The second is times the entries for each patch: in few patches, they only seem to predict one another.
"""
_WIDEST_MARGIN = 2.0


@dataclass(frozen=True)
class LayerStatistics:
    """With the patches' covariance in `order` as (I + F) D (I + F)^T, where F is strictly upper triangular.

    All but `gains` have a first dimension for the groups of a convolution.
    """

    mean: Tensor
    order: Tensor
    """Of falling variance."""
    feedback: Tensor
    """F above its diagonal, row by row, in float16. It is empty where F is 0."""
    variances: Tensor
    """D: what is left of each entry's variance, given the later ones."""
    gains: Tensor
    """By row, how much an error in its outputs moves the network's answers, both squared."""

    def feedback_matrix(self) -> Tensor | None:
        groups, length = self.order.shape
        if not self.feedback.numel():
            return None
        matrix = np.zeros((groups, length, length), np.float32)
        for own, entries in zip(matrix, self.feedback.float().numpy(), strict=True):
            own[~np.tri(length, dtype=bool)] = entries
        return torch.from_numpy(matrix)

    def row_costs(self) -> Tensor:
        """The harm to the answers, if each weight of a row is rounded with a squared error of 1."""
        return self.gains * self.variances.sum(1).repeat_interleave(len(self.gains) // len(self.variances))


Statistics = Mapping[str, LayerStatistics]


def flattened(statistics: Statistics) -> dict[str, Tensor]:
    return {f"{name}/{key}": each for name, own in statistics.items() for key, each in vars(own).items()}


def unflattened(tensors: Mapping[str, Tensor]) -> Statistics:
    keys = [each.name for each in fields(LayerStatistics)]
    names = sorted({key.rpartition("/")[0] for key in tensors})
    return {name: LayerStatistics(*(tensors[f"{name}/{key}"] for key in keys)) for name in names}


def answer_directions(logits: Tensor, generator: torch.Generator) -> Tensor:
    """For each image, a random direction of the logits, in which a change is likely to change its class.

    Their covariance is the Fisher information of the softmax. That is first softened, since a network is
    surer of its training images than of any others, and would else be judged by a few of them.
    """
    best = logits.topk(min(2, logits.shape[1])).values
    shares = (logits / ((best[:, :1] - best[:, -1:]) / _WIDEST_MARGIN).clamp(min=1)).softmax(1)
    signed = shares.sqrt() * (2 * torch.randint(2, logits.shape, generator=generator) - 1).to(logits)
    return signed - shares * signed.sum(1, keepdim=True)


def patches(call: dict[str, Any], count: int, generator: torch.Generator) -> Tensor:
    """Up to that many at random places, as (groups, patches, entries)."""
    x, kernel = call["input"].detach().float(), call["weight"].shape[2:]
    if kernel:
        strides, dilations = (np.broadcast_to(call[key], len(kernel)) for key in ("stride", "dilation"))
        spans = (np.array(kernel) - 1) * dilations + 1
        if isinstance(padding := call["padding"], str):
            totals = (spans - 1) * (padding == "same")
        else:
            totals = 2 * np.broadcast_to(padding, len(kernel))
        if totals.any():
            x = functional.pad(
                x, [int(side) for each in totals[::-1] for side in (each // 2, each - each // 2)]
            )
        for dim, (span, stride, dilation) in enumerate(zip(spans, strides, dilations, strict=True), 2):
            x = x.unfold(dim, int(span), int(stride))[..., :: int(dilation)]
        x = x.movedim(1, 1 + len(kernel))
    places = x.shape[: x.ndim - 1 - len(kernel)]
    chosen = torch.randperm(math.prod(places), generator=generator)[:count].sort().values.numpy()
    rows = x[tuple(map(torch.from_numpy, np.unravel_index(chosen, places)))]
    return rows.reshape(len(rows), call["groups"], -1).transpose(0, 1)


class _Moments:
    """Of one layer's patches, about the first batch's mean, so that float32 suffices."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, rows: Tensor) -> None:
        groups, count, length = rows.shape
        if not self.count:
            self._origin, self._sums = rows.mean(1, keepdim=True), rows.new_zeros(groups, length)
            self._products = rows.new_zeros(groups, length, length if length <= _LONGEST_ROW else 1)
        rows, self.count = (rows - self._origin).contiguous(), self.count + count
        self._sums += rows.sum(1)
        if length > _LONGEST_ROW:
            self._products += rows.square().sum(1)[..., None]
        else:
            self._products.baddbmm_(rows.mT, rows)

    def statistics(self, gains: Tensor, is_centred: bool) -> LayerStatistics:
        """An error that is the same for all images counts too, unless a bias can take it out."""
        offset, matrix = (
            self._sums.cpu().double() / self.count,
            self._products.cpu().double().div_(self.count),
        )
        mean, is_full = self._origin[:, 0].cpu() + offset, matrix.shape[1] == matrix.shape[2]
        for vector, sign in ((offset, -1), (mean, 0 if is_centred else 1)):
            matrix.addcmul_(
                vector[:, :, None], vector[:, None] if is_full else vector[:, :, None], value=sign
            )
        diagonal = matrix.diagonal(dim1=1, dim2=2) if is_full else matrix[..., 0]
        damping = max(_LEAST_DAMPING, _DAMPING_BY_ENTRIES * diagonal.shape[1] / self.count)
        diagonal.clamp_(min=0).add_(damping * diagonal.mean(1, keepdim=True) + 1e-6 * diagonal.mean() + 1e-30)
        order = diagonal.argsort(dim=1, descending=True, stable=True)
        feedback, variances = torch.zeros(len(order), 0), diagonal.gather(1, order)
        if is_full:
            # Cholesky's factor of the reversed matrix is, reversed again, an upper one.
            back, groups = order.flip(1), torch.arange(len(order))[:, None, None]
            factor = torch.linalg.cholesky(matrix[groups, back[:, :, None], back[:, None]]).flip(1, 2)
            roots = factor.diagonal(dim1=1, dim2=2).clone()
            above = ~np.tri(order.shape[1], dtype=bool)
            feedback = torch.from_numpy(
                np.stack([each[above] for each in factor.div_(roots[:, None]).float().numpy()])
            )
            variances = roots.square()
        return LayerStatistics(mean.float(), order, feedback.half(), variances.float(), gains.float().cpu())


def gather(network: nn.Module, wiring: Wiring, batches: Iterable[Tensor], seed: int) -> Statistics:
    """Of a frozen network in eval mode. Layers that `Products` does not see are left out."""
    moments, generator = defaultdict[str, _Moments](_Moments), torch.Generator().manual_seed(seed)
    gains: dict[str, Tensor] = {}
    images = 0

    def add_gains(name: str, dim: int, gradient: Tensor) -> None:
        squares = gradient.float().square().sum([each for each in range(gradient.ndim) if each != dim])
        gains[name] = gains.get(name, 0) + squares

    def note(name: str, call: dict[str, Any], output: Tensor) -> Tensor:
        if output.requires_grad and call["input"].ndim >= call["weight"].ndim:
            each = min(max(call["weight"][0].numel() // 4, _FEWEST_PATCHES), _MOST_PATCHES)
            moments[name].add(patches(call, each * len(batch), generator))
            # A view loses its hook when it is changed in place.
            output = output if output._base is None else output.clone()
            output.register_hook(partial(add_gains, name, 1 if call["weight"].ndim > 2 else output.ndim - 1))
        return output

    for batch in batches:
        with torch.enable_grad(), Products(network, note):
            logits = network(batch.detach().requires_grad_().clone())  # It may change its input in place.
        if not logits.isfinite().all():
            raise ValueError("its outputs are not finite")
        if logits.requires_grad:
            logits.backward(answer_directions(logits.detach(), generator))
        images += len(batch)
    is_centred = wiring.biased | wiring.norms.keys()
    return {
        name: moments.pop(name).statistics(each / images, name in is_centred) for name, each in gains.items()
    }
