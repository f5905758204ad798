"""One user's gradient for a whole model, as bytes."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from bitmill.compression.arrays import Array, Vector, is_finite
from bitmill.compression.codec import BadMessage, Codec, NonFiniteGradient, Uncompressed
from bitmill.data import keyed

_LENGTH_BYTES = 4


class MessageFormat:
    """A message is the payloads of the model's tensors, one after another.

    Gradients are given as one flat vector, in which the tensors have the stated `sizes`. Tensors of
    at most `bypass_size` entries travel as float32. A payload whose length varies follows that length.
    `codec` may be one for each tensor. If these are only some of a model's tensors, `places` says which,
    so that each gets the noise that it would get in the whole message.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        codec: Codec | Sequence[Codec],
        bypass_size: int = 0,
        places: Sequence[int] | None = None,
    ) -> None:
        self.size = sum(sizes)
        if isinstance(codec, Codec):
            sizes = [self.size] if codec.lossless else sizes
            codec = [codec] * len(sizes)
        self._places = places or range(len(sizes))
        self._parts: list[tuple[Codec, slice, int | None]] = []
        for own, size, stop in zip(codec, sizes, accumulate(sizes), strict=True):
            chosen = own if size > bypass_size else Uncompressed()
            self._parts.append((chosen, slice(stop - size, stop), chosen.payload_bytes(size)))

    def encode(self, gradient: Array, key: int = 0, left_out: Array | None = None) -> bytes:
        """`left_out` is filled with the gradient less what the message decodes to, and may be `gradient`."""
        if not is_finite(gradient):
            raise NonFiniteGradient("a gradient is not finite")
        payloads = (
            codec.encode_flat(gradient[entries], own) for codec, entries, own in self._keyed_parts(key)
        )
        return self._finish(payloads, gradient, left_out)

    def encode_mean(self, mean: Vector, key: int = 0, left_out: Vector | None = None) -> bytes:
        """The same for a server's reply, which must be finite."""
        payloads = (codec.encode_mean(mean[entries], own) for codec, entries, own in self._keyed_parts(key))
        return self._finish(payloads, mean, left_out)

    def _keyed_parts(self, key: int) -> Iterator[tuple[Codec, slice, int]]:
        for place, (codec, entries, _) in zip(self._places, self._parts, strict=False):
            yield codec, entries, keyed.derive(key, place)

    def _finish(self, payloads: Iterator[bytes], gradient: Array, left_out: Array | None) -> bytes:
        pieces = []
        for (_, _, length), payload in zip(self._parts, payloads, strict=True):
            pieces += (
                [len(payload).to_bytes(_LENGTH_BYTES, "little"), payload] if length is None else [payload]
            )
        message = b"".join(pieces)
        if left_out is not None:
            left_out[:] = gradient
            self.add_decoded(message, -1.0, left_out)
        return message

    def add_decoded(self, message: bytes, weight: float, total: Array) -> None:
        """After a `BadMessage`, `total` may have been changed."""
        view, spans, end = memoryview(message), [], 0
        for _, _, length in self._parts:
            if length is None:
                length, end = int.from_bytes(view[end : end + _LENGTH_BYTES], "little"), end + _LENGTH_BYTES
            spans.append(slice(end, end := end + length))
        if len(message) != end:
            raise BadMessage(f"it has {len(message):,} bytes instead of {end:,}")
        for (codec, entries, _), span in zip(self._parts, spans, strict=True):
            codec.add_decoded(view[span], weight, total[entries])
