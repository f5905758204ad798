"""One user's gradient for a whole model, as bytes."""

from collections.abc import Sequence

import numpy as np

from bitmill.compression.codec import BadMessage, Codec, Uncompressed, Vector


class NonFiniteGradient(ArithmeticError):
    """A gradient holds NaN or infinity."""


class MessageFormat:
    """A message is the payloads of the model's tensors, one after another.

    Gradients are given as one flat vector, in which the tensors have the stated `sizes`.
    Tensors of at most `bypass_size` entries travel as float32.
    """

    def __init__(self, sizes: Sequence[int], codec: Codec, bypass_size: int = 0) -> None:
        self._parts: list[tuple[Codec, slice, slice]] = []
        self.size = self.message_bytes = 0
        for size in sizes:
            chosen = codec if size > bypass_size else Uncompressed()
            entries = slice(self.size, self.size + size)
            span = slice(self.message_bytes, self.message_bytes + chosen.payload_bytes(size))
            self._parts.append((chosen, entries, span))
            self.size, self.message_bytes = entries.stop, span.stop
        self.lossless = all(chosen.lossless for chosen, _, _ in self._parts)

    def encode(self, gradient: Vector, residual: Vector | None = None) -> bytes:
        """With error feedback, `residual` is sent along, and then holds what the message left out."""
        corrected = gradient if residual is None else gradient + residual
        if not np.isfinite(corrected).all():
            raise NonFiniteGradient("a gradient is not finite")
        message = b"".join(codec.encode(corrected[entries]) for codec, entries, _ in self._parts)
        if residual is not None:
            residual[:] = corrected
            self.add_decoded(message, -1.0, residual)
        return message

    def add_decoded(self, message: bytes, weight: float, total: Vector) -> None:
        if len(message) != self.message_bytes:
            raise BadMessage(f"it has {len(message):,} bytes instead of {self.message_bytes:,}")
        view = memoryview(message)
        for codec, entries, span in self._parts:
            codec.add_decoded(view[span], weight, total[entries])
