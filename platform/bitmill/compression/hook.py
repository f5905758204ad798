"""Compressed gradients in your own DistributedDataParallel script.

    model = DistributedDataParallel(network)
    compression = CompressionState(model, Qsgd(magnitude_bits=3))
    model.register_comm_hook(compression, compression_hook)

Every rank is a user, gathers all users' messages, and averages them as the server would.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.futures import Future

from bitmill.compression.aggregator import Aggregator
from bitmill.compression.arrays import is_finite, of_tensor
from bitmill.compression.codec import Codec
from bitmill.compression.low_rank import open_senders
from bitmill.compression.plugin import ObjectCodec
from bitmill.compression.registry import CODECS
from bitmill.compression.scheme import Scheme
from bitmill.config.errors import InputError, suggest


class CompressionState:
    """One rank's. All ranks must make it at the same point, with the same arguments.

    `codec` is a `Codec`, the name of one, or your own object with `encode` and `decode`.
    """

    def __init__(
        self,
        model: nn.parallel.DistributedDataParallel,
        codec: Any,
        error_feedback: bool | None = None,
        bypass_size: int = 1000,
        seed: int = 0,
    ) -> None:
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
            codec.with_defaults(error_feedback),
            distributed.get_world_size(self._group),
            bypass_size,
            error_feedback,
            seed=seed,
        )
        self._flat = torch.zeros(scheme.size, device=parameters[0].device)
        self._views = dict(zip(parameters, self._flat.split(scheme.sizes), strict=True))
        self._senders = open_senders(scheme, [self._rank], of_tensor(self._flat))
        self._senders.adopt(self._gather(self._senders.tables())[0])
        self._waiting: list[tuple[Future[Tensor], Tensor, list[tuple[Tensor, Tensor]]]] = []
        self.steps = 0

    @property
    def bytes_sent(self) -> int:
        """The lengths of this rank's messages so far. Each goes to every other rank."""
        return int(self._senders.costs["up"])

    @property
    def bytes_dense(self) -> int:
        """What they would have been as float32."""
        return 4 * len(self._flat) * self.steps

    def state_dict(self) -> dict[str, Any]:
        """Each rank must save its own, since residuals differ."""
        residuals = self._senders.residuals.values()
        return {
            "rank": self._rank,
            "steps": self.steps,
            "bytes_sent": self.bytes_sent,
            "tables": {name: torch.tensor(table) for name, table in self._senders.tables().items()},
            "residuals": [torch.as_tensor(residual).to("cpu", copy=True) for residual in residuals],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["residuals"] and state["rank"] != self._rank:
            raise ValueError(f"this state has the residual of rank {state['rank']}, not of {self._rank}")
        for residual, saved in zip(self._senders.residuals.values(), state["residuals"], strict=True):
            torch.as_tensor(residual).copy_(saved)
        self._senders.adopt({name: table.cpu().numpy() for name, table in state["tables"].items()})
        self.steps, self._senders.costs["up"] = state["steps"], state["bytes_sent"]

    def _gather(self, value: Any) -> list[Any]:
        values = [None] * distributed.get_world_size(self._group)
        distributed.all_gather_object(values, value, self._group)
        return values

    def _transport(self, turn: int, own: dict[int, bytes]) -> bytes:
        messages = dict(enumerate(self._gather(own[self._rank])))
        return Aggregator(self._senders.scheme).average(turn, messages).message

    def add_bucket(self, bucket: distributed.GradBucket) -> Future[Tensor]:
        """DDP regroups its buckets as it goes, so all wait for the last, and the model is sent as one."""
        pairs = [
            (gradient, self._views[parameter].view_as(gradient))
            for parameter, gradient in zip(bucket.parameters(), bucket.gradients(), strict=True)
        ]
        for gradient, view in pairs:
            view.copy_(gradient)
        future: Future[Tensor] = Future()
        self._waiting.append((future, bucket.buffer(), pairs))
        if bucket.is_last():
            waiting, self._waiting = self._waiting, []
            self._average()
            for each, buffer, own_pairs in waiting:
                for gradient, view in own_pairs:
                    gradient.copy_(view)
                each.set_result(buffer)
        return future

    def _average(self) -> None:
        flat = of_tensor(self._flat)
        finite = torch.tensor(int(is_finite(flat)), device=self._flat.device)
        distributed.all_reduce(finite, distributed.ReduceOp.MIN, self._group)
        if finite:
            self._senders.average(self.steps, [(self._rank, flat)], self._transport, flat)
            self.steps += 1
        else:  # As after an all-reduce, every rank sees it, so a GradScaler skips the step on all.
            self._flat.fill_(torch.nan)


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
