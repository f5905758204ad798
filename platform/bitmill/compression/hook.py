"""Compressed gradients in your own DistributedDataParallel script.

    model = DistributedDataParallel(network)
    compression = CompressionState(model, Qsgd(magnitude_bits=3))
    model.register_comm_hook(compression, compression_hook)

Every rank is a user, gathers all users' messages, and averages them as the server would. A thread does
that for one bucket after another, while the backward pass goes on. Residuals take twice their size in memory,
since they change only when the whole step has succeeded.
"""

from concurrent import futures
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.futures import Future

from bitmill.compression.aggregator import Aggregator
from bitmill.compression.arrays import of_tensor
from bitmill.compression.codec import Codec, NonFiniteGradient
from bitmill.compression.hook_bucket import HookBucket
from bitmill.compression.low_rank import open_senders
from bitmill.compression.plugin import ObjectCodec
from bitmill.compression.registry import CODECS
from bitmill.compression.scheme import FEEDBACK_MOMENTUM, Feedback, Scheme
from bitmill.config.errors import InputError, suggest

# What a rank sends in place of a message's length, to end the step on all ranks.
_NOT_FINITE, _FAILED = -1, -2


class _StepEnded(Exception):
    """All ranks know, or cannot be told, so none starts another collective in this step."""

    def __init__(self, error: Exception | None) -> None:
        self.error = error
        """None if a gradient was not finite."""


class _Ranks:
    """Gathers messages of any length.

    It has a process group of its own. On the model's, the thread's collectives would mix with those of the
    backward pass, such as SyncBatchNorm's, in another order on each rank.
    """

    def __init__(self, group: Any) -> None:
        ranks = distributed.get_process_group_ranks(group)
        self._count, is_subgroup = len(ranks), len(ranks) < distributed.get_world_size()
        self._group: Any = distributed.new_group(ranks, backend="gloo", use_local_synchronization=is_subgroup)

    def gather(self, message: bytes) -> dict[int, bytes]:
        lengths = self.agree(len(message))
        padded = np.frombuffer(bytearray(message.ljust(max(lengths), b"\0")), np.uint8)
        gathered = self._all_gather(torch.from_numpy(padded))
        return {rank: gathered[rank].numpy()[:length].tobytes() for rank, length in enumerate(lengths)}

    def agree(self, length: int = 0) -> list[int]:
        """All ranks' lengths. Every exchange starts with this, so a failing rank always has one to join."""
        lengths = [int(each) for each in self._all_gather(torch.tensor([length], device="cpu"))]
        if _FAILED in lengths:
            raise _StepEnded(
                RuntimeError(f"compression failed on rank {lengths.index(_FAILED)}; see its error")
            )
        if _NOT_FINITE in lengths:
            raise _StepEnded(None)
        return lengths

    def _all_gather(self, own: Tensor) -> list[Tensor]:
        gathered = [torch.empty_like(own) for _ in range(self._count)]
        try:
            distributed.all_gather(gathered, own, self._group)
        except RuntimeError as error:
            raise _StepEnded(error) from None
        return gathered


@dataclass
class _Step:
    waiting: list[tuple[Future[Tensor], Tensor]] = field(default_factory=list)
    buckets: dict[tuple[int, ...], HookBucket] = field(default_factory=dict)
    ended: _StepEnded | None = None
    loss_scale: float = 1.0


class CompressionState:
    """One rank's. All ranks must make it at the same point, with the same arguments.

    `codec` is a `Codec`, the name of one, or your own object with `encode` and `decode`.
    With `error_feedback="dgc"` the optimizer must have no momentum of its own.
    With the loop's `grad_scaler`, gradients are unscaled first, so residuals outlast a change of its scale.
    """

    def __init__(
        self,
        model: nn.parallel.DistributedDataParallel,
        codec: Any,
        error_feedback: Feedback | None = None,
        bypass_size: int = 1000,
        seed: int = 0,
        feedback_momentum: float = FEEDBACK_MOMENTUM,
        warmup_epochs: int = 0,
        grad_scaler: torch.amp.GradScaler | None = None,
    ) -> None:
        self._grad_scaler = grad_scaler
        self._group, codec = model.process_group, _as_codec(codec)
        self._rank = distributed.get_rank(self._group)
        named = model.module.named_parameters()
        parameters = [
            each for name, each in named if each.requires_grad and name not in model.parameters_to_ignore
        ]
        error_feedback = codec.wants_feedback if error_feedback is None else error_feedback
        if error_feedback and model.find_unused_parameters:
            raise InputError(
                "would lose residuals: DDP discards what is sent for an unused parameter.", "error_feedback"
            )
        scheme = Scheme(
            tuple(tuple(each.shape) for each in parameters),
            codec.with_defaults(bool(error_feedback)),
            distributed.get_world_size(self._group),
            bypass_size,
            error_feedback,
            seed=seed,
            feedback_momentum=feedback_momentum,
            warmup_epochs=warmup_epochs,
        )
        self._places = {parameter: place for place, parameter in enumerate(parameters)}
        like = of_tensor(torch.zeros(1, dtype=torch.float32, device=parameters[0].device))
        self._senders = open_senders(scheme, [self._rank], like)
        tables: list[Any] = [None] * scheme.users
        distributed.all_gather_object(tables, self._senders.tables(), self._group)
        self._senders.adopt(tables[0])
        self._ranks = _Ranks(self._group)
        # DDP hands over its buckets in the same order on every rank, and a single thread keeps that order.
        self._thread = futures.ThreadPoolExecutor(1, "bitmill-compression")
        self._step, self.steps = _Step(), 0
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        """With `warmup_epochs`, all ranks must call it before each epoch, counted from 0."""
        self._epoch, self._senders.scheme = epoch, self._senders.scheme.at_epoch(epoch)
        self._buckets: dict[tuple[int, ...], HookBucket] = {}

    @property
    def bytes_sent(self) -> int:
        """The lengths of this rank's messages so far. Each goes to every other rank."""
        return int(self._senders.costs["up"])

    @property
    def bytes_dense(self) -> int:
        """What they would have been as float32."""
        return 4 * self._senders.scheme.size * self.steps

    def state_dict(self) -> dict[str, Any]:
        """Each rank must save its own, since residuals differ."""
        return {
            "rank": self._rank,
            "steps": self.steps,
            "epoch": self._epoch,
            "error_feedback": self._senders.scheme.error_feedback,
            "bytes_sent": self.bytes_sent,
            "tables": {name: torch.tensor(table) for name, table in self._senders.tables().items()},
            "residuals": [each.to("cpu", copy=True) for each in self._vectors()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["residuals"] and state["rank"] != self._rank:
            raise ValueError(f"this state has the residual of rank {state['rank']}, not of {self._rank}")
        rule, saved_rule = (
            self._senders.scheme.error_feedback,
            state.get("error_feedback", bool(state["residuals"])),
        )
        if saved_rule != rule and (state["residuals"] or self._vectors()):
            raise ValueError(f"this state was saved with error_feedback={saved_rule!r}, not {rule!r}")
        for vector, saved in zip(self._vectors(), state["residuals"], strict=True):
            vector.copy_(saved)
        self._senders.adopt({name: table.cpu().numpy() for name, table in state["tables"].items()})
        self.steps, self._senders.costs["up"] = state["steps"], state["bytes_sent"]
        self.start_epoch(state.get("epoch", 0))

    def _vectors(self) -> list[Tensor]:
        vectors = [*self._senders.residuals.values(), self._senders.estimate]
        return [torch.as_tensor(each) for each in vectors if each is not None]

    def add_bucket(self, bucket: distributed.GradBucket) -> Future[Tensor]:
        """Start its exchange. The futures complete together, as a later bucket may yet spoil the step."""
        if bucket.index() == 0:
            self._step = _Step(loss_scale=self._grad_scaler.get_scale() if self._grad_scaler else 1.0)
        step, buffer = self._step, bucket.buffer()
        future: Future[Tensor] = Future(devices=[buffer.device] if buffer.is_cuda else None)
        step.waiting.append((future, buffer))
        places = tuple(self._places[parameter] for parameter in bucket.parameters())
        stream = torch.cuda.current_stream(buffer.device) if buffer.is_cuda else None
        job = self._thread.submit(self._exchange, step, places, bucket.gradients(), stream, bucket.is_last())
        if bucket.is_last():
            # Nothing is left to overlap with, and an error raised here reaches the caller as it is.
            job.result()
            self._finish(step)
        return future

    def _exchange(
        self, step: _Step, places: tuple[int, ...], gradients: list[Tensor], stream: Any, is_last: bool
    ) -> None:
        if step.ended:
            return
        try:
            with torch.cuda.stream(stream) if stream else nullcontext(), torch.no_grad():
                self._average(step, places, gradients)
            if is_last:  # Another rank may have failed after its last message.
                self._ranks.agree()
        except _StepEnded as ended:
            step.ended = ended
        except Exception as error:
            failed = not isinstance(error, NonFiniteGradient)
            try:
                self._ranks.agree(_FAILED if failed else _NOT_FINITE)
            except _StepEnded as ended:
                step.ended = _StepEnded(error) if failed else ended

    def _average(self, step: _Step, places: tuple[int, ...], gradients: list[Tensor]) -> None:
        flat = torch.cat([gradient.flatten() for gradient in gradients]).float()
        if step.loss_scale != 1:
            flat /= step.loss_scale
        bucket = self._buckets.get(places) or HookBucket(self._senders, self._rank, places, of_tensor(flat))
        step.buckets[places] = bucket

        def transport(turn: int, own: dict[int, bytes]) -> bytes:
            return Aggregator(bucket.scheme).average(turn, self._ranks.gather(own[self._rank])).message

        bucket.average(self.steps, of_tensor(flat), transport)
        if step.loss_scale != 1:
            flat *= step.loss_scale
        for gradient, mean in zip(gradients, flat.split(bucket.scheme.sizes), strict=True):
            gradient.copy_(mean.view_as(gradient))

    def _finish(self, step: _Step) -> None:
        if not step.ended:
            for bucket in step.buckets.values():
                bucket.commit()
            self._buckets = step.buckets  # Those that DDP has regrouped are dropped.
            self.steps += 1
        for future, buffer in step.waiting:
            # As after an all-reduce, every rank sees it, so a GradScaler skips the step on all.
            future.set_result(buffer.fill_(torch.nan) if step.ended else buffer)
        if step.ended and step.ended.error:
            raise step.ended.error


def compression_hook(state: CompressionState, bucket: distributed.GradBucket) -> Future[Tensor]:
    return state.add_bucket(bucket)


def _as_codec(codec: Any) -> Codec:
    if isinstance(codec, type):
        codec = codec()
    if not isinstance(codec, str):
        return codec if isinstance(codec, Codec) else ObjectCodec(target=codec)
    if found := CODECS.find(codec):
        return found()
    raise InputError(f"unknown compressor '{codec}'. {suggest(codec, CODECS.components)}")
