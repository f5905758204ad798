"""A chain of users, each of whom adds its gradient to the last one's message and compresses the sum."""

from dataclasses import replace
from typing import ClassVar

from bitmill.compression.arrays import is_finite
from bitmill.compression.codec import NonFiniteGradient
from bitmill.compression.feedback import add_received
from bitmill.compression.scheme import Shape
from bitmill.compression.senders import Gradients
from bitmill.config.errors import InputError
from bitmill.exchanges.compressed import CompressedChannel, CompressedExchange
from bitmill.exchanges.exchange import Channel, ExchangeContext, Footprint, PartLoss


class RingChannel(CompressedChannel):
    def average(self, step: int, part_loss: PartLoss) -> None:
        group, senders, mean, message = self.context.group, self.senders, self.flat, None
        gradients: Gradients = ((user, self.compute(user, part_loss)) for user in self.hosted)
        if not group.leads:
            gradients = [(user, 1 * gradient) for user, gradient in gradients]  # While the others compute.
            with senders.timed("wait_seconds"):
                message = group.receive(group.rank - 1)
        for user, gradient in gradients:
            if message is not None:
                with senders.timed("decode_seconds"):
                    add_received(senders.scheme, message, gradient, senders.residuals.get(user))
            message = senders.encode_whole(step, user, gradient)
        with senders.timed("wait_seconds"):
            if group.rank + 1 < group.size:
                group.send(message, group.rank + 1)
            total = group.broadcast(message, group.size - 1)
        senders.costs["down"] += len(total) * len(self.hosted)
        mean[:] = 0
        with senders.timed("decode_seconds"):
            senders.scheme.rounds[0].up.add_decoded(total, 1.0, mean)
        mean /= self.context.users.count
        senders.finish(step, mean)
        if not is_finite(mean):
            raise NonFiniteGradient("the sum of the gradients is not finite")


class Ring(CompressedExchange):
    """Each user adds its gradient to the last one's message, and compresses the sum again."""

    name: ClassVar[str] = "ring"

    def open(self, context: ExchangeContext) -> Channel:
        return RingChannel(context, self)

    def dry_run(self, shapes: tuple[Shape, ...]) -> Footprint:
        codec, footprint = self.compressor, super().dry_run(shapes)
        if codec.rounds > 1 or codec.votes:
            problem = f"this {codec.name} needs all users' messages in one place. Use the parameter-server."
            raise InputError(problem, "exchange.compressor")
        scheme = self.scheme(shapes)
        for size in sorted(set(scheme.compressed_sizes)):
            if cause := codec.why_not_chainable(size):
                raise InputError(
                    f"would lose the gradient on its way round the ring: {cause}.", "exchange.compressor"
                )
        return replace(footprint, waiting=4 * scheme.size)
