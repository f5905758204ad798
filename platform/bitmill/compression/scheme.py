"""What the users and the server of an exchange agree on once."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitmill.compression.codec import Codec, Uncompressed
from bitmill.compression.codecs.powersgd import PowerSgd
from bitmill.compression.message import MessageFormat
from bitmill.config.errors import InputError
from bitmill.data import keyed

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Round:
    """The users' messages, and the reply to them."""

    up: MessageFormat
    down: MessageFormat


@dataclass(frozen=True)
class Scheme:
    shapes: tuple[Shape, ...]
    codec: Codec
    users: int
    bypass_size: int = 0
    error_feedback: bool = False
    two_phase: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.codec.rounds > 1 and not self.error_feedback:
            problem = f"{self.codec.name} finds one direction a step, and needs it to send the others later."
            raise InputError(problem, "error_feedback")
        for size in sorted(set(self.compressed_sizes)) if self.error_feedback else ():
            if cause := self.codec.why_not_contractive(size):
                problem = f"would let the residuals of {self.codec.name} grow without bound: {cause}."
                raise InputError(problem, "error_feedback")

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @cached_property
    def size(self) -> int:
        return sum(self.sizes)

    @cached_property
    def matrices(self) -> dict[int, tuple[int, int]]:
        """By their place, the tensors that travel as low-rank factors."""
        if not isinstance(self.codec, PowerSgd):
            return {}
        found = {place: self.codec.matrix_shape(shape) for place, shape in enumerate(self.shapes)}
        return {
            place: shape for place, shape in found.items() if shape and self.sizes[place] > self.bypass_size
        }

    @cached_property
    def compressed_sizes(self) -> list[int]:
        """Of the tensors that lose something."""
        if self.codec.lossless:
            return [self.sizes[place] for place in self.matrices]
        return [size for size in self.sizes if size > self.bypass_size]

    @property
    def keeps_residuals(self) -> bool:
        return self.error_feedback and bool(self.compressed_sizes)

    @property
    def keeps_server_residual(self) -> bool:
        return self.keeps_residuals and self.two_phase and not self.matrices

    @cached_property
    def rounds(self) -> list[Round]:
        if isinstance(self.codec, PowerSgd) and self.matrices:
            rows, columns = map(sum, zip(*self.matrices.values(), strict=True))
            sizes = self.codec.rank * rows + self.size - sum(self.compressed_sizes), self.codec.rank * columns
            return [Round(each, each) for each in (MessageFormat([size], self.codec) for size in sizes)]
        up = MessageFormat(self.sizes, self.codec, self.bypass_size)
        return [
            Round(up, up if self.two_phase or self.codec.votes else MessageFormat(self.sizes, Uncompressed()))
        ]

    def key(self, step: int, sender: int | str) -> int:
        return keyed.derive("codec", self.seed, step, sender)

    def warm_up(self) -> None:
        """Compile or load the codec's kernels, so that no step's time includes that."""
        if self.compressed_sizes:
            gradient = np.random.RandomState(0).standard_normal(min(self.compressed_sizes)).astype(np.float32)
            self.codec.decode(self.codec.encode(gradient, self.key(0, 0)), len(gradient))
