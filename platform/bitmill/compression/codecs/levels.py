"""What the codecs that send every entry's sign share."""

from abc import abstractmethod
from typing import Literal

from bitmill.compression.arrays import Array, Payload, Vector, float_bytes
from bitmill.compression.codec import BadMessage, Codec, read_floats
from bitmill.compression.kernels import kernels_for, level_width, packed_bytes

Rounding = Literal["stochastic", "nearest"]


def segments_of(size: int, segment: int) -> tuple[int, int]:
    """How many there are, and their length. A `segment` of 0 is the whole tensor."""
    length = min(segment or size, size)
    return -(-size // length), length


def add_levels(payload: Payload, scales: Vector, segment: int, intervals: int, total: Array) -> None:
    if kernels_for(total).add_levels(payload, scales, segment, intervals, total) > intervals:
        raise BadMessage(f"it has a level above {intervals}")


class LevelCodec(Codec):
    """A float32 scale for each segment, then each entry's sign and level, with the last segment padded."""

    @abstractmethod
    def grid(self) -> tuple[int, int, Rounding]:
        """The segment's length, the number of intervals, and the rounding."""

    @abstractmethod
    def scales(self, gradient: Array, segment: int) -> Vector: ...

    def payload_bytes(self, size: int) -> int:
        segment, intervals, _ = self.grid()
        count, length = segments_of(size, segment)
        return 4 * count + packed_bytes(count * length, level_width(intervals))

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        segment, intervals, rounding = self.grid()
        _, length = segments_of(len(gradient), segment)
        scales, threshold = self.scales(gradient, length), 0.5 if rounding == "nearest" else None
        levels = kernels_for(gradient).encode_levels(gradient, scales, length, intervals, threshold, key)
        return (float_bytes(scales) + levels).ljust(self.payload_bytes(len(gradient)), b"\0")

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        segment, intervals, _ = self.grid()
        count, length = segments_of(len(total), segment)
        scales = read_floats(payload, count, "scales", least=0) * weight
        add_levels(memoryview(payload)[4 * count :], scales, length, intervals, total)
