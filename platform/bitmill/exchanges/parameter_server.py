"""Users send packed gradients to a server, which replies with their mean."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

import torch
from pydantic import PositiveFloat

from bitmill.compression.aggregator import Aggregator
from bitmill.compression.arrays import Array, Vector
from bitmill.compression.scheme import Scheme, Shape
from bitmill.compression.senders import Gradients
from bitmill.config.settings import Incidental
from bitmill.exchanges.compressed import CompressedChannel, CompressedExchange
from bitmill.exchanges.exchange import Channel, ExchangeContext


class ServerChannel(CompressedChannel):
    def __init__(self, context: ExchangeContext, settings: "ParameterServer") -> None:
        super().__init__(context, settings)
        self._timeout_seconds = settings.timeout_seconds
        self._open_server(None)

    def _open_server(self, residual: Vector | None) -> None:
        if self.context.group.leads:
            self.context.server.open(Aggregator(self.senders.scheme, residual), self._timeout_seconds)
        self.context.group.gather(None)  # Nobody sends before the server is open.

    def start_epoch(self, epoch: int) -> None:
        before = self.senders.scheme
        super().start_epoch(epoch)
        if self.senders.scheme is not before:  # The warm-up has changed the format of the messages.
            self.context.group.gather(None)  # Everybody has had the last reply.
            self._open_server(self._server_state() if self.context.group.leads else None)

    def _server_state(self) -> Vector | None:
        return self.context.server.state() if self.senders.scheme.keeps_server_residual else None

    def average(self, step: int, gradients: Gradients, mean: Array) -> None:
        self.senders.average(step, gradients, self._ask_server, mean)

    def _ask_server(self, turn: int, messages: dict[int, bytes]) -> bytes:
        with self.senders.timed("wait_seconds"):
            reply = self.context.server.average(turn, messages)
        if self.context.group.leads:
            self.senders.costs["decode_seconds"] += reply.decode_seconds
            self.senders.costs["encode_seconds"] += reply.encode_seconds
        return reply.message

    def shared_state(self) -> dict[str, Any]:
        residual = self._server_state()
        return super().shared_state() | {"residual": None if residual is None else torch.tensor(residual)}

    def load_shared_state(self, state: dict[str, Any]) -> None:
        super().load_shared_state(state)
        self._open_server(None if state["residual"] is None else state["residual"].numpy())


class ParameterServer(CompressedExchange):
    """A Ray actor decodes and averages the users' compressed gradients."""

    name: ClassVar[str] = "parameter-server"
    needs_server: ClassVar[bool] = True

    two_phase: bool = False
    """The server compresses its reply too. With error feedback it has a residual of its own."""
    timeout_seconds: Annotated[PositiveFloat, Incidental] = 1800.0
    """How long the server waits for a round's last message."""

    def scheme(self, shapes: tuple[Shape, ...], seed: int = 0) -> Scheme:
        return replace(super().scheme(shapes, seed), two_phase=self.two_phase)

    def open(self, context: ExchangeContext) -> Channel:
        return ServerChannel(context, self)
