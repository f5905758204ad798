"""One user's gradient for a whole model, as bytes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from bitmill.compression.arrays import Array, Payload, is_finite
from bitmill.compression.codec import BadMessage, Codec, NonFiniteGradient, Uncompressed
from bitmill.data import keyed

_LENGTH_BYTES = 4


def spans_of(sizes: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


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
        for own, size, span in zip(codec, sizes, spans_of(sizes), strict=True):
            chosen = own if size > bypass_size else Uncompressed()
            self._parts.append((chosen, span, chosen.payload_bytes(size)))

    def encode(
        self, gradient: Array, key: int = 0, left_out: Array | None = None, is_reply: bool = False
    ) -> bytes:
        """`left_out` is filled with the gradient less what the message decodes to, and may be `gradient`."""
        if not (is_reply or is_finite(gradient)):  # A server has checked its mean.
            raise NonFiniteGradient("a gradient is not finite")
        pieces = []
        for place, (codec, entries, length) in zip(self._places, self._parts, strict=False):
            encode = codec.encode_mean if is_reply else codec.encode_flat
            payload = encode(gradient[entries], keyed.derive(key, place))
            if length is None:
                pieces.append(len(payload).to_bytes(_LENGTH_BYTES, "little"))
            pieces.append(payload)
        message = b"".join(pieces)
        if left_out is not None:
            left_out[:] = gradient
            self.add_decoded(message, -1.0, left_out)
        return message

    def _payload_spans(self, view: memoryview) -> list[slice]:
        spans, end = [], 0
        for _, _, length in self._parts:
            if length is None:
                length, end = int.from_bytes(view[end : end + _LENGTH_BYTES], "little"), end + _LENGTH_BYTES
            spans.append(slice(end, end := end + length))
        return spans

    def length_in(self, view: memoryview) -> int:
        """Of the message that these bytes start with."""
        return self._payload_spans(view)[-1].stop

    def add_decoded(self, message: Payload, weight: float, total: Array) -> None:
        """After a `BadMessage`, `total` may have been changed."""
        spans = self._payload_spans(view := memoryview(message))
        if len(message) != spans[-1].stop:
            raise BadMessage(f"it has {len(message):,} bytes instead of {spans[-1].stop:,}")
        for (codec, entries, _), span in zip(self._parts, spans, strict=True):
            codec.add_decoded(view[span], weight, total[entries])

    def add_from(self, user: int, message: Payload, weight: float, total: Array) -> None:
        """`add_decoded` for a server, whose refusal names the sender."""
        try:
            self.add_decoded(message, weight, total)
        except BadMessage as error:
            raise BadMessage(f"the message of user {user} was refused: {error}") from None
