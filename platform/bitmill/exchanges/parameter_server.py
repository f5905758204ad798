"""Users send packed gradients to a server, which replies with their mean."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, PositiveFloat

from bitmill.compression.aggregator import Aggregator, State
from bitmill.compression.buckets import Bucket, cut_into_buckets
from bitmill.compression.scheme import Scheme, Shape
from bitmill.config.settings import Incidental
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.compressed import CompressedChannel, CompressedExchange
from bitmill.exchanges.exchange import Channel, ExchangeContext, Footprint, PartLoss


class ServerChannel(CompressedChannel):
    def __init__(self, context: ExchangeContext, settings: "ParameterServer") -> None:
        super().__init__(context, settings)
        self._server, self._timeout_seconds = context.server, settings.timeout_seconds
        self._open_server({})

    def _open_server(self, kept: State) -> None:
        self._buckets = cut_into_buckets(self.senders.scheme, self._server.shards)
        if self.context.group.leads:
            self._server.open(Aggregator(self.senders.scheme, kept), self._timeout_seconds)
        self.context.group.gather(None)  # Nobody sends before the server is open.

    def start_epoch(self, epoch: int) -> None:
        before = self.senders.scheme
        super().start_epoch(epoch)
        if self.senders.scheme is not before:  # The warm-up has changed the format of the messages.
            self.context.group.gather(None)  # Everybody has had the last reply.
            self._open_server(self._server_state() if self.context.group.leads else {})

    def _server_state(self) -> State:
        return self._server.state() if self.senders.scheme.keeps_server_residual else {}

    def average(self, step: int, part_loss: PartLoss) -> None:
        senders, turns = self.senders, [step * len(each.scheme.rounds) for each in self._buckets]

        def send(user: int, bucket: Bucket) -> None:
            message = senders.encode(bucket, step, user, self.flat)
            self._server.send(bucket.number, turns[bucket.number], user, message, user == self.hosted[-1])

        for user in self.hosted:
            senders.measure(user, self.compute(user, part_loss, self._buckets, partial(send, user)))
        replies = self._server.replies()
        while True:
            with senders.timed("wait_seconds"):
                if not (arrival := next(replies, None)):
                    break
            number, reply = arrival
            if self.context.group.leads:
                senders.costs["decode_seconds"] += reply.decode_seconds
                senders.costs["encode_seconds"] += reply.encode_seconds
            following = senders.read(self._buckets[number], turns[number], reply.message, self.flat)
            turns[number] += 1
            self._server.send_all(number, turns[number], following)
        senders.finish(step, self.flat)

    def shared_state(self) -> dict[str, Any]:
        residual = self._server_state().get("residual")
        return super().shared_state() | {"residual": None if residual is None else torch.from_numpy(residual)}

    def load_shared_state(self, state: dict[str, Any]) -> None:
        super().load_shared_state(state)
        self._open_server({} if state["residual"] is None else {"residual": state["residual"].numpy()})


class ParameterServer(CompressedExchange):
    """Ray actors decode and average the users' compressed gradients."""

    name: ClassVar[str] = "parameter-server"

    two_phase: bool = False
    """The server compresses its reply too. With error feedback it has a residual of its own."""
    servers: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, Incidental] = None
    """How many actors share the model. The default is one on each node that has workers."""
    timeout_seconds: Annotated[PositiveFloat, Incidental] = 1800.0
    """How long a server waits for the next message of a round that has begun."""

    def server_count(self, nodes: int) -> int:
        return self.servers or nodes

    def scheme(self, shapes: tuple[Shape, ...], seed: int = 0) -> Scheme:
        return replace(super().scheme(shapes, seed), two_phase=self.two_phase)

    def dry_run(self, shapes: tuple[Shape, ...]) -> Footprint:
        footprint, scheme = super().dry_run(shapes), self.scheme(shapes)
        coded = scheme.compressed_sizes
        message = 4 * (scheme.size - sum(coded))
        if coded:
            with borrowed_globals():
                message += len(scheme.trial_payload()) * sum(coded) // min(coded)
        return replace(footprint, waiting=message)

    def open(self, context: ExchangeContext) -> Channel:
        return ServerChannel(context, self)
