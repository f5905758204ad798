"""An exponential moving average of the weights."""

from collections.abc import Iterable

import torch
from torch import Tensor

from bitmill.exchanges.users import UserBuffers
from bitmill.recipes.recipe import Learner


class Ema:
    """`learner` is a second one, which holds the average. Its buffers are per user, like the live ones."""

    def __init__(self, learner: Learner, hosted: range, decay: float) -> None:
        self.learner, self.buffers = learner.requires_grad_(False), UserBuffers(learner, hosted)
        self._hosted, self._decay = hosted, decay
        # Counters are copied, and so are masks that hold infinities.
        buffers = self.buffers.of(hosted[0]).items()
        self._copied = {name for name, each in buffers if not each.is_floating_point() or each.isinf().any()}

    @torch.no_grad()
    def update(self, step: int, parameters: Iterable[Tensor], buffers: UserBuffers) -> None:
        averages: list[Tensor] = list(self.learner.parameters())
        currents = list(parameters)
        for user in self._hosted:
            live = buffers.of(user)
            for name, average in self.buffers.of(user).items():
                if name in self._copied:
                    average.copy_(live[name])
                else:
                    averages.append(average)
                    currents.append(live[name])
        # The first update is a copy, and the memory then lengthens until it reaches the given decay.
        decay = min(self._decay, (1 + step) / (10 + step)) if step else 0.0
        torch._foreach_lerp_(averages, currents, 1 - decay)
