"""What the users and the server of an exchange agree on once."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from bitmill.compression.codec import Codec, Uncompressed
from bitmill.compression.codecs.factors import Factors
from bitmill.compression.codecs.powersgd import PowerSgd
from bitmill.compression.codecs.sparsifier import Sparsifier
from bitmill.compression.message import MessageFormat, spans_of
from bitmill.config.errors import InputError
from bitmill.data import keyed

Shape = tuple[int, ...]
Feedback = bool | Literal["ef21", "dgc"]
"""True is classic error feedback. The module `feedback` has the rules."""

FEEDBACK_MOMENTUM = 0.9
_FIRST_WARMUP_RATIO = 4.0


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
    error_feedback: Feedback = False
    two_phase: bool = False
    seed: int = 0
    feedback_momentum: float = FEEDBACK_MOMENTUM
    warmup_epochs: int = 0
    single_round: bool = False
    """Each user of powersgd sends factors of its own, so users need no shared state."""
    warmup_ratio: float | None = None
    """During the warm-up, what `at_epoch` has put in place of the codec's ratio."""
    places: tuple[int, ...] | None = None
    """If `shapes` are those of only some of a model's tensors, which."""

    def __post_init__(self) -> None:
        codec, rule = self.codec, self.error_feedback
        if not isinstance(rule, bool) and rule not in ("ef21", "dgc"):
            raise InputError(f"must be true, false, ef21 or dgc, not {rule!r}.", "error_feedback")
        check_dgc_settings(codec, rule, self.feedback_momentum, self.warmup_epochs)
        if codec.rounds > 1 and not self.single_round and rule is not True:
            problem = f"{codec.name} finds one direction a step, and needs it to send the others later."
            if rule:
                problem = (
                    f"{codec.name} compresses the users' mean, and {rule} needs each user's own message."
                )
            raise InputError(f"{problem} Use error_feedback: true.", "error_feedback")
        for size in sorted(set(self.compressed_sizes)) if rule else ():
            if cause := codec.why_not_contractive(size):
                problem = f"would let the residuals of {codec.name} grow without bound: {cause}."
                if rule == "ef21":
                    problem = f"ef21 needs a contractive compressor, which this {codec.name} is not: {cause}."
                raise InputError(problem, "error_feedback")

    def at_epoch(self, epoch: int) -> Self:
        """With the sparsity of that epoch, from 0. It returns itself if nothing changes.

        Five warm-up epochs to a ratio of 1000 keep 25, 6.3, 1.6, 0.4 and 0.1%. A single one keeps 25%.
        """
        ratio, stages = None, max(1, self.warmup_epochs - 1)
        if self.warmup_epochs and epoch < stages and isinstance(self.codec, Sparsifier):
            ratio = _FIRST_WARMUP_RATIO * (self.codec.ratio / _FIRST_WARMUP_RATIO) ** (epoch / stages)
        return self if ratio == self.warmup_ratio else replace(self, warmup_ratio=ratio)

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @cached_property
    def size(self) -> int:
        return sum(self.sizes)

    @cached_property
    def spans(self) -> list[slice]:
        """Each tensor's entries in a flat vector."""
        return spans_of(self.sizes)

    @cached_property
    def matrices(self) -> dict[int, tuple[int, int]]:
        """By their place, the tensors that travel as low-rank factors in two rounds."""
        return {} if self.single_round else self._factored

    @cached_property
    def _factored(self) -> dict[int, tuple[int, int]]:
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
            return [self.sizes[place] for place in self._factored]
        return [size for size in self.sizes if size > self.bypass_size]

    @property
    def user_vectors(self) -> int:
        """How many float32 vectors of the model's size a user keeps between steps."""
        if isinstance(self.error_feedback, bool):
            return int(self.error_feedback and bool(self.compressed_sizes))
        return 2 if self.error_feedback == "dgc" else 1

    @property
    def keeps_server_residual(self) -> bool:
        return bool(self.error_feedback and self.compressed_sizes) and self.two_phase and not self.matrices

    @cached_property
    def rounds(self) -> list[Round]:
        if isinstance(self.codec, PowerSgd) and self.matrices:
            rows, columns = map(sum, zip(*self.matrices.values(), strict=True))
            sizes = self.codec.rank * rows + self.size - sum(self.compressed_sizes), self.codec.rank * columns
            return [Round(each, each) for each in (MessageFormat([size], self.codec) for size in sizes)]
        up = MessageFormat(self.sizes, self._codecs(), self.bypass_size, self.places)
        return [
            Round(up, up if self.two_phase or self.codec.votes else MessageFormat(self.sizes, Uncompressed()))
        ]

    def _codecs(self) -> Codec | list[Codec]:
        if self.warmup_ratio:
            return self.codec.model_copy(update={"ratio": self.warmup_ratio})
        if not (isinstance(self.codec, PowerSgd) and self._factored):
            return self.codec
        factors = {
            place: Factors(rows=rows, columns=columns, rank=self.codec.rank)
            for place, (rows, columns) in self._factored.items()
        }
        return [factors.get(place, Uncompressed()) for place in range(len(self.shapes))]

    def key(self, step: int, sender: int | str) -> int:
        return keyed.derive("codec", self.seed, step, sender)

    def warm_up(self) -> None:
        """Compile or load the codec's kernels, so that no step's time includes that."""
        if self.compressed_sizes:
            self.codec.decode(self.trial_payload(), min(self.compressed_sizes))

    def trial_payload(self) -> bytes:
        """Of one fixed gradient, as large as the smallest compressed tensor."""
        gradient = np.random.RandomState(0).standard_normal(min(self.compressed_sizes)).astype(np.float32)
        return self.codec.encode(gradient, self.key(0, 0))


def check_dgc_settings(codec: Codec, rule: Feedback, feedback_momentum: float, warmup_epochs: int) -> None:
    """Raise an `InputError` if DGC cannot use them, or if they are set without it."""
    if rule != "dgc":
        if feedback_momentum != FEEDBACK_MOMENTUM or warmup_epochs:
            key = "warmup_epochs" if warmup_epochs else "feedback_momentum"
            raise InputError("has no effect without error_feedback: dgc.", key)
    elif not isinstance(codec, Sparsifier):
        problem = (
            f"dgc holds back all but the largest entries, which the compressor {codec.name} does not pick."
        )
        raise InputError(f"{problem} Use topk or stc, or error_feedback: true.", "error_feedback")
    elif not 0 <= feedback_momentum < 1:
        raise InputError("must be at least 0 and below 1.", "feedback_momentum")
    elif warmup_epochs and codec.ratio <= _FIRST_WARMUP_RATIO:
        problem = f"starts by keeping 25% of the entries, and a ratio of {codec.ratio:g} keeps no fewer."
        raise InputError(f"{problem} Remove it, or raise the ratio.", "warmup_epochs")
