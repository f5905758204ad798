"""The weights that all users start a round from."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from bitmill.compression.arrays import float_bytes
from bitmill.optim.optimizers import trainable
from bitmill.recipes.recipe import Learner


def _fixed_statistics(learner: Learner) -> set[Tensor]:
    """Of the norm layers that stay in eval mode while it trains, as frozen ones do."""
    was_training = learner.training
    norms = [each for each in learner.train().network.modules() if isinstance(each, _NormBase)]
    fixed = {buffer for each in norms if not each.training for buffer in each.buffers()}
    learner.train(was_training)
    return fixed


class GlobalWeights:
    """A copy of the learner's, which the learner leaves while a user trains."""

    def __init__(self, learner: Learner) -> None:
        self._learner, averaged = learner, set(learner.averaged_parameters())
        self.parameters: list[Tensor] = [each for each in trainable(learner) if each not in averaged]
        """Those that travel as compressed updates."""
        saved, fixed = learner.state_dict(), _fixed_statistics(learner)
        buffers = {
            name: each for name, each in learner.named_buffers() if name in saved and each.is_floating_point()
        }
        self._statistics = [name for name, each in buffers.items() if each not in fixed]
        self._fixed_bytes = sum(each.nbytes for each in buffers.values() if each in fixed)
        self.shapes = tuple(tuple(each.shape) for each in self.parameters)
        # Codecs see every tensor in row-major order, whatever its layout in memory.
        sizes, device = [each.numel() for each in self.parameters], self.parameters[0].device
        self._flat, self._scratch = (torch.zeros(sum(sizes), device=device) for _ in range(2))
        self.views, self._scratch_views = (
            [part.view(shape) for part, shape in zip(each.split(sizes), self.shapes, strict=True)]
            for each in (self._flat, self._scratch)
        )
        self._others: list[Tensor] = []

    def _averaged(self) -> list[Tensor]:
        """The server's optimizer, or a residual, could turn a variance or a quantizer's step negative."""
        return [*self._learner.averaged_parameters(), *map(self._learner.get_buffer, self._statistics)]

    def _rest(self) -> list[Tensor]:
        return [*self._learner.averaged_parameters(), *self._learner.buffers()]

    @property
    def averaged_count(self) -> int:
        return sum(each.numel() for each in self._averaged())

    @property
    def frozen_bytes(self) -> int:
        sent = {*self.parameters, *self._learner.averaged_parameters()}
        return self._fixed_bytes + sum(each.nbytes for each in self._learner.parameters() if each not in sent)

    @property
    def flag_bytes(self) -> int:
        """Of the saved tensors that hold no floats, such as an input's sign or a pruning mask."""
        saved = self._learner.state_dict().values()
        return sum(each.nbytes for each in saved if isinstance(each, Tensor) and not each.is_floating_point())

    @torch.no_grad()
    def take_from_learner(self) -> None:
        torch._foreach_copy_(self.views, self.parameters)
        self._others = [each.clone() for each in self._rest()]

    @torch.no_grad()
    def give_to_learner(self) -> None:
        torch._foreach_copy_(self.parameters, self.views)
        for tensor, before in zip(self._rest(), self._others, strict=True):
            tensor.copy_(before)

    @torch.no_grad()
    def update(self) -> Tensor:
        """The learner's weights less these, flat. It lasts until the next call, or that of `blank_step`."""
        torch._foreach_copy_(self._scratch_views, self.parameters)
        return self._scratch.sub_(self._flat)

    def averaged_bytes(self) -> bytes:
        """The learner's."""
        return b"".join(float_bytes(each.detach().float().cpu().numpy()) for each in self._averaged())

    def blank_step(self) -> Tensor:
        return self._scratch.zero_()

    @torch.no_grad()
    def move(self, step: Tensor, rate: float, averaged: bytes) -> None:
        """The learner then has the new weights."""
        self._flat.add_(step, alpha=rate)
        self.give_to_learner()
        tensors, values = self._averaged(), torch.tensor(np.frombuffer(averaged, "<f4"))
        for tensor, part in zip(tensors, values.split([each.numel() for each in tensors]), strict=False):
            tensor.copy_(part.view(tensor.shape))
