"""Users send packed gradients to a server, which replies with their mean."""

from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor

from bitmill.compression.aggregator import Aggregator
from bitmill.compression.codec import Codec, Uncompressed
from bitmill.compression.message import MessageFormat
from bitmill.compression.registry import CODECS
from bitmill.training.exchanges.exchange import Channel, Exchange, PartLoss, Wiring, backpropagate


class ServerChannel(Channel):
    def __init__(self, wiring: Wiring, settings: "ParameterServer") -> None:
        super().__init__(wiring)
        sizes = [parameter.numel() for parameter in self.parameters]
        self._format = MessageFormat(sizes, settings.compressor, settings.bypass_size)
        # Codecs see every tensor in row-major order, whatever its layout in memory.
        self._flat = torch.zeros(self._format.size, device=wiring.group.device)
        self._views = [
            part.view(p.shape) for part, p in zip(self._flat.split(sizes), self.parameters, strict=True)
        ]
        keeps_residuals = settings.error_feedback and not self._format.lossless
        self._residuals = {
            user: np.zeros(self._format.size, np.float32) for user in self.hosted if keeps_residuals
        }
        self._scales = {user: scale for user in self.hosted if (scale := wiring.new_loss_scale())}
        if wiring.group.leads:
            wiring.server.open(Aggregator(self._format, wiring.users.count))
        wiring.group.gather(None)  # Nobody sends before the server is open.

    def backward(self, step: int, part_loss: PartLoss) -> bool:
        messages, overflowed = {}, {}
        for user in self.hosted:
            overflowed[user] = not self._flatten_gradient(user, part_loss)
            messages[user] = self._format.encode(self._flat.cpu().numpy(), self._residuals.get(user))
        reply = self.wiring.server.average(step, messages)
        for user, message in messages.items():
            self.count_user(up=len(message), down=len(reply), overflowed=overflowed[user])
        self._flat.copy_(torch.from_numpy(np.frombuffer(reply, "<f4").astype(np.float32)))
        # Copied, not assigned: fused optimizers need a gradient laid out like its parameter.
        torch._foreach_copy_(self.gradients(), self._views)
        return True

    def _flatten_gradient(self, user: int, part_loss: PartLoss) -> bool:
        """Returns False, and leaves zeros, if float16 overflowed."""
        users, scale = self.wiring.users, self._scales.get(user)
        # The weight of an uneven shard goes in here, as synchronised batch-norm mixes the users' gradients.
        factor = users.size(user) * users.count / users.batch_size * (scale.value if scale else 1)
        self.clear_gradients()
        for part in range(users.parts):
            backpropagate(part_loss(self.wiring.learner, user, part), factor)
        torch._foreach_copy_(self._views, self.gradients())
        if scale and not scale.unscale([self._flat]):
            self._flat.zero_()
            return False
        return True

    def user_state(self, user: int) -> dict[str, Tensor]:
        residual = {"residual": torch.from_numpy(self._residuals[user])} if self._residuals else {}
        return residual | ({"loss_scale": self._scales[user].state} if self._scales else {})


class ParameterServer(Exchange):
    """A Ray actor decodes and averages the users' compressed gradients."""

    name: ClassVar[str] = "parameter-server"
    needs_server: ClassVar[bool] = True

    compressor: Annotated[Codec, CODECS] = Uncompressed()
    error_feedback: bool = False
    """Each user adds what its last message left out to its next gradient."""
    bypass_size: NonNegativeInt = 1000
    """Tensors of at most this many entries travel as float32, and count in every byte total."""

    def open(self, wiring: Wiring) -> Channel:
        return ServerChannel(wiring, self)
