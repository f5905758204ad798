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
from bitmill.training.exchanges.exchange import Channel, Exchange, UserLoss, Wiring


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
        if wiring.group.leads:
            wiring.server.open(Aggregator(self._format, wiring.users.shares))
        wiring.group.gather(None)  # Nobody sends before the server is open.

    def backward(self, step: int, user_loss: UserLoss) -> list[Tensor]:
        losses, messages = [], {}
        for user in self.hosted:
            loss = user_loss(self.wiring.learner, user)
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            for view, gradient in zip(self._views, gradients, strict=True):
                view.copy_(gradient)
            messages[user] = self._format.encode(self._flat.cpu().numpy(), self._residuals.get(user))
            losses.append(loss.detach())
        reply = self.wiring.server.average(step, messages)
        for message in messages.values():
            self.count_user(up=len(message), down=len(reply))
        self._flat.copy_(torch.from_numpy(np.frombuffer(reply, "<f4").astype(np.float32)))
        for parameter, view in zip(self.parameters, self._views, strict=True):
            # Fused optimizers walk memory, so a gradient must be laid out like its parameter.
            parameter.grad = torch.empty_like(parameter).copy_(view)
        return losses

    def user_state(self, user: int) -> dict[str, Tensor]:
        return {"residual": torch.from_numpy(self._residuals[user])} if self._residuals else {}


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
