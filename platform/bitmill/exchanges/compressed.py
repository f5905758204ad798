"""What the exchanges that send packed messages share."""

import logging
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from bitmill.compression.arrays import Array, of_tensor, to_host
from bitmill.compression.buckets import Bucket
from bitmill.compression.codec import Codec, Uncompressed
from bitmill.compression.low_rank import open_senders
from bitmill.compression.registry import CODECS
from bitmill.compression.scheme import FEEDBACK_MOMENTUM, Feedback, Scheme, Shape, check_dgc_settings
from bitmill.config.errors import InputError, rekeyed
from bitmill.config.settings import PluginComponent
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.exchange import (
    Channel,
    Exchange,
    ExchangeContext,
    Footprint,
    PartLoss,
    scaled,
)
from bitmill.exchanges.flat_gradient import FlatGradient
from bitmill.optim.optimizers import Fraction, Optimizer, Sgd, clear_gradients
from bitmill.optim.precision import Precision

# How far SGD may move every weight in a step when gradients are signs. Weights are near 0.05.
_DOUBTFUL_SIGN_STEP, _HOPELESS_SIGN_STEP = 0.005, 0.05

log = logging.getLogger(__name__)


class CompressedChannel(Channel):
    def __init__(self, context: ExchangeContext, settings: "CompressedExchange") -> None:
        super().__init__(context)
        self._residual_weight_at = settings.residual_weight_at
        scheme = settings.scheme(tuple(tuple(each.shape) for each in self.parameters), context.seed)
        self._gradient = FlatGradient(self.parameters, context.group.device)
        self.flat = of_tensor(self._gradient.values)
        """One user's gradient after another, and at last the mean."""
        self._scales = {user: scale for user in self.hosted if (scale := context.new_loss_scale())}
        # An overflow anywhere voids a whole gradient, and a plug-in may draw from the global generators.
        self._codes_early = not self._scales and not isinstance(settings.compressor, PluginComponent)
        self.senders = open_senders(scheme, self.hosted, self.flat)
        self.senders.adopt(context.group.from_leader(self.senders.tables()))

    @abstractmethod
    def average(self, step: int, part_loss: PartLoss) -> None:
        """Leave the mean gradient of all users in `flat`."""

    def start_epoch(self, epoch: int) -> None:
        self.senders.scheme = self.senders.scheme.at_epoch(epoch)
        self.senders.residual_weight = self._residual_weight_at(epoch)

    def backward(self, step: int, part_loss: PartLoss) -> bool:
        self.average(step, part_loss)
        self._gradient.give_to_parameters()
        return True

    def compute(
        self,
        user: int,
        part_loss: PartLoss,
        buckets: Sequence[Bucket] = (),
        send: Callable[[Bucket], None] = lambda bucket: None,
    ) -> Array:
        """Put a user's gradient into `flat`, and `send` each bucket as soon as its entries are there."""
        users, learner, scale = self.context.users, self.context.learner, self._scales.get(user)
        # The user's weight goes in here, as synchronised batch-norm mixes the users' gradients.
        factor = users.weights[user] * (scale.value if scale else 1)
        clear_gradients(self.parameters)
        for part in range(users.parts - 1):
            scaled(part_loss(learner, user, part), factor).backward()
        last_loss = scaled(part_loss(learner, user, users.parts - 1), factor)
        # The first bucket is whole only when the pass ends.
        sent = self._gradient.take_from(last_loss, buckets[1:] if self._codes_early else (), send)
        if overflowed := bool(scale and not scale.unscale([self._gradient.values])):
            self._gradient.values.zero_()
        self.count_user(overflowed)
        for bucket in buckets:
            if bucket not in sent:
                send(bucket)
        return self.flat

    def take_counts(self) -> Counter[str]:
        counts = super().take_counts()
        for name, cost in self.senders.costs.items():
            counts[f"bytes/{name}" if name in ("up", "down") else f"exchange/{name}"] += cost  # type: ignore[assignment]
        self.senders.costs.clear()
        if not self.context.group.leads:  # The workers wait at the same time.
            del counts["exchange/wait_seconds"]
        return counts

    def first_download(self, weight_bytes: int) -> int:
        return weight_bytes + self.senders.scheme.codec.table_bytes

    def user_state(self, user: int) -> dict[str, Tensor]:
        residuals = self.senders.residuals
        residual = {"residual": torch.as_tensor(residuals[user])} if residuals else {}
        return residual | ({"loss_scale": self._scales[user].state} if self._scales else {})

    def shared_state(self) -> dict[str, Any]:
        state = {"tables": {name: torch.tensor(table) for name, table in self.senders.tables().items()}}
        estimate = self.senders.estimate
        return state if estimate is None else {**state, "estimate": torch.tensor(to_host(estimate))}

    def load_shared_state(self, state: dict[str, Any]) -> None:
        self.senders.adopt({name: table.numpy() for name, table in state["tables"].items()})
        if self.senders.estimate is not None:
            torch.as_tensor(self.senders.estimate).copy_(state["estimate"])


class CompressedExchange(Exchange):
    compressor: Annotated[Codec, CODECS] = Uncompressed()
    """How each user codes its gradient or update before sending it."""
    error_feedback: Feedback | None = None
    """With true, each user adds what its last message left out to its next gradient. `ef21` sends differences
    from a running estimate, and `dgc` adds momentum before sparsifying. The default is the compressor's."""
    residual_weight: Annotated[float, Field(gt=0, le=1)] | Literal["exp"] = 1.0
    """With `error_feedback: true`, the share of the residual that is added. `exp` is tanh(epoch / 2)."""
    bypass_size: NonNegativeInt = 1000
    """Tensors of at most this many entries travel as float32, and count in every byte total."""
    feedback_momentum: Fraction = FEEDBACK_MOMENTUM
    """The momentum that each user applies under `dgc`, in place of the optimizer's."""
    warmup_epochs: NonNegativeInt = 0
    """Under `dgc`, the kept share falls geometrically from 25% to the compressor's over this many epochs."""

    @model_validator(mode="after")
    def _suits_its_feedback(self) -> Self:
        rule = self._feeds_back
        if self.residual_weight != 1 and rule is not True:
            raise InputError("has no effect without error_feedback: true.", "residual_weight")
        check_dgc_settings(self.compressor, rule, self.feedback_momentum, self.warmup_epochs)
        return self

    @property
    def _feeds_back(self) -> Feedback:
        return self.compressor.wants_feedback if self.error_feedback is None else self.error_feedback

    def residual_weight_at(self, epoch: int) -> float:
        """The epoch counts from 0."""
        return math.tanh((epoch + 1) / 2) if self.residual_weight == "exp" else self.residual_weight

    def with_defaults(self, users: int) -> Self:
        written_out = {
            "error_feedback": self._feeds_back,
            "compressor": self.compressor.with_defaults(bool(self._feeds_back)),
        }
        return super().with_defaults(users).model_copy(update=written_out)

    def scheme(self, shapes: tuple[Shape, ...], seed: int = 0) -> Scheme:
        return Scheme(
            shapes,
            self.compressor,
            self.users or 1,
            self.bypass_size,
            self._feeds_back,
            seed=seed,
            feedback_momentum=self.feedback_momentum,
            warmup_epochs=self.warmup_epochs,
        )

    def check_momentum(self, optimizer: Optimizer) -> None:
        for key in ("momentum", "beta1") if self._feeds_back == "dgc" and self.feedback_momentum else ():
            if getattr(optimizer, key, 0):
                problem = "would apply momentum a second time, since the users apply it under dgc."
                raise InputError(
                    f"{problem} Set it to 0, and use exchange.feedback_momentum.", f"optimizer.{key}"
                )

    def check_training(self, optimizer: Optimizer, precision: Precision) -> None:
        self.check_momentum(optimizer)
        if precision == "fp16" and not self.compressor.keeps_zero:
            problem = "makes a user send zeros after an overflow, and a one-bit sign turns those into +1."
            raise InputError(f"{problem} Use bf16, or exchange.compressor.ternary.", "precision")
        if self.compressor.keeps_scale or not isinstance(optimizer, Sgd):
            return
        stride = round(optimizer.lr / (1 - optimizer.momentum), 9)
        advice = (
            f"With signs for gradients, SGD moves every weight by up to {stride:g} a step. "
            "signSGD uses about optimizer.lr=1e-3 with optimizer.momentum=0."
        )
        if stride > _HOPELESS_SIGN_STEP:
            raise InputError(
                f"is too large. {advice} In a sweep, set those in sweep.variants.", "optimizer.lr"
            )
        if stride > _DOUBTFUL_SIGN_STEP:
            log.warning("%s", advice)

    def dry_run(self, shapes: tuple[Shape, ...]) -> Footprint:
        with rekeyed("", "exchange."):
            scheme = self.scheme(shapes)
        if not scheme.compressed_sizes and self.compressor != Uncompressed():
            log.warning("Every tensor of this model is too small to be compressed. See exchange.bypass_size.")
        try:
            scheme.warm_up()
            if isinstance(self.compressor, PluginComponent) and scheme.compressed_sizes:
                _refuse_state(scheme)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"fails on a gradient: {self.explain(error)}", "exchange.compressor") from error
        return Footprint(residual=4 * scheme.size * scheme.user_vectors)


CompressedExchange.shared_keys = tuple(CompressedExchange.model_fields)


def _refuse_state(scheme: Scheme) -> None:
    """A worker's users and tensors share one codec, and no checkpoint saves it."""
    payloads = set()
    with borrowed_globals():
        for _ in range(2):
            # A worker's global generators are keyed, so it may draw from them. A server's are not.
            with nullcontext() if scheme.two_phase else borrowed_globals():
                payloads.add(scheme.trial_payload())
    if len(payloads) > 1:
        raise InputError(
            "codes one gradient in two ways, so the result would change with the workers and with a resume. "
            "Draw its noise from encode()'s argument `key`, and leave residuals to exchange.error_feedback.",
            "exchange.compressor",
        )
