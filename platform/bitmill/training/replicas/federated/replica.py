"""Federated rounds in the ordinary loop, each as one of its steps.

No user belongs to a worker. A round's users are dealt out anew, and what they keep lies in the run folder.
"""

import itertools
import math
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from bitmill.compression.arrays import of_tensor
from bitmill.compression.codec import NonFiniteGradient
from bitmill.compression.federated.aggregator import FederatedAggregator, keeps_state
from bitmill.compression.federated.downlink import Downlink
from bitmill.compression.feedback import encode_update
from bitmill.exchanges.exchange import Server
from bitmill.exchanges.federated import Federated
from bitmill.recipes.recipe import mean_counts
from bitmill.runs.attempt import Attempt
from bitmill.runs.folder import Metrics
from bitmill.runs.user_files import UserFiles, Version
from bitmill.training.replicas.federated.local import LocalTraining, steps_in_round
from bitmill.training.replicas.federated.weights import GlobalWeights
from bitmill.training.replicas.replica import Replica, time_steps
from bitmill.training.train_state import TrainState


@dataclass(frozen=True)
class _Result:
    """Of a user's round, what all workers must know."""

    loss: float
    images: int
    version: Version | None


def _table(users: Iterable[int], numbers: Iterable[int], columns: int) -> Tensor:
    """A row for each user, who comes first. Made from tuples, thousands of rows would slow every round."""
    values = np.fromiter(numbers, np.int64).reshape(-1, columns)
    return torch.from_numpy(np.column_stack([np.fromiter(users, np.int64), values]))


class FederatedReplica(Replica):
    def _connect(self, server: Server) -> None:
        experiment = self.experiment
        self._settings, self._server = cast(Federated, experiment.exchange), server
        self.hosted, self.users = range(1), experiment.users
        self.steps_per_checkpoint = self._settings.checkpoint_rounds
        self.owned = self._settings.partition.owned(self.data.train, self.users.count, experiment.seed)
        self._participation = self._settings.participation_for(experiment.seed)
        self._weights = weights = GlobalWeights(self.learner)
        self._local = LocalTraining(
            experiment,
            self._settings,
            self.learner,
            self.optimizer,
            weights,
            self.loader,
            self.group.device,
        )
        self._counts: Counter[str] = Counter()
        self._recent_images = 0
        self._scheme = self._settings.scheme(weights.shapes, experiment.seed)
        self._scheme.warm_up()
        tables = self.group.from_leader(self._scheme.codec.tables())
        self._downlink = Downlink(
            weight_bytes=4 * len(weights.blank_step()),
            averaged_bytes=4 * weights.averaged_count,
            frozen_bytes=weights.frozen_bytes,
            setup_bytes=self._scheme.codec.table_bytes + (0 if self._starts_as_built else weights.flag_bytes),
            starts_from_seed=experiment.starts_from_seed,
        )
        self._dense_bytes = self._downlink.weight_bytes + self._downlink.averaged_bytes
        self._adopt(tables, {})

    def _adopt(self, tables: dict[str, np.ndarray], server_state: dict[str, np.ndarray]) -> None:
        self._scheme = replace(self._scheme, codec=self._scheme.codec.with_tables(tables))
        if self.group.leads:
            aggregator = FederatedAggregator(
                self._scheme,
                self._participation,
                self.steps_per_epoch,
                np.array([len(each) for each in self.owned]),
                self._weights.averaged_count,
                self._settings.server_optimizer,
                server_state,
            )
            self._server.open(aggregator, self._settings.timeout_seconds)
        self.group.gather(None)  # Nobody sends before the server is open.

    def open_folder(self, attempt: Attempt, checkpoint: dict[str, Any] | None) -> None:
        memory, is_durable = self._settings.user_memory_mb * 1e6, self.experiment.checkpoints.enabled
        self.files = UserFiles(attempt, memory, is_durable)
        for user, *version in checkpoint["exchange"]["user_files"].tolist() if checkpoint else ():
            self.files.versions[user] = Version(*version)
        if self.group.leads:
            self.files.tidy(checkpoint["step"] if checkpoint else 0)
        self.group.gather(None)  # Nobody writes before that.

    def after_commit(self, step: int) -> None:
        self.files.after_commit(step)

    def _start_exchange_epoch(self, epoch: int) -> None:
        self._epoch, self._epoch_scheme = epoch, self._scheme.at_epoch(epoch)

    def first_samples(self) -> Iterator[np.ndarray]:
        return (self.owned[user] for user in self._participation.chosen(0))

    def steps(self, numbers: range) -> Iterator[Tensor]:
        """Yields each round's mean loss, or nothing in place of it if no user answered."""
        for number in numbers:
            loss = self._round(number)
            if self.ema:  # Also if nobody answered: only round 0 copies the starting weights into it.
                self.ema.update(number, self.learner.parameters(), self.buffers)
            yield torch.tensor(loss, dtype=torch.float64)

    def step_loss(self, by_worker: tuple[list[float], ...]) -> float | None:
        return by_worker[0][0] if by_worker[0] else None

    def _round(self, number: int) -> list[float]:
        group = self.group
        chosen, answering = self._participation.chosen(number), self._participation.answering(number)
        down = sum(map(self._downlink.catch_up, chosen))
        if group.leads:
            self._counts.update({"bytes/down": down, "bytes/up": 0, "bytes/dense": 0})
            self._counts.update(
                {"federated/answered": len(answering), "federated/dropped": len(chosen) - len(answering)}
            )
        self._recent_images = 0
        if not answering:
            return []
        self._set_rate(*divmod(number, self.steps_per_epoch))
        self._weights.take_from_learner()
        # The largest first, so that the workers' shares come out about even.
        own = sorted(answering, key=lambda user: -len(self.owned[user]))[group.rank :: group.size]
        messages, results = {}, {}
        for user in own:
            messages[user], results[user] = self._train(number, user)
        reply = self._ask_server(number, messages) if own else b""
        if len(answering) < group.size:
            reply = group.from_leader(reply)
        results = dict(sorted(pair for part in group.gather(results) for pair in part.items()))
        self._apply(number, reply)
        for user, result in results.items():
            if result.version:
                self.files.record(user, result.version, deletes=group.leads)
        self._recent_images = sum(each.images for each in results.values())
        return [math.fsum(each.loss * each.images for each in results.values()) / self._recent_images]

    def _train(self, number: int, user: int) -> tuple[bytes, _Result]:
        kept = self.files.read(user)
        losses, sizes, counts = zip(*self._local.steps(number, user, self.owned[user], kept), strict=True)
        images = sum(sizes)
        if not math.isfinite(
            loss := float(torch.stack(losses).cpu().double().numpy() @ np.array(sizes)) / images
        ):
            raise NonFiniteGradient("a user's loss is not finite")
        for each in filter(None, counts):
            self._counts.update(each)
        self._counts.update(self.learner.take_counts())
        self._counts.update(mean_counts("loss", loss, images) | {"federated/local_steps": len(sizes)})
        message, kept = self._encode(number, user, kept)
        self._counts.update({"bytes/up": len(message), "bytes/dense": self._dense_bytes})
        kept |= self._local.optimizer_state() if self._settings.keep_local_state else {}
        return message, _Result(loss, images, self.files.write(user, number, kept) if kept else None)

    def _encode(self, number: int, user: int, kept: dict[str, Tensor]) -> tuple[bytes, dict[str, Tensor]]:
        """The user's message, and what it keeps for the next."""
        began, scheme, update = time.perf_counter(), self._epoch_scheme, self._weights.update()
        state = None
        if scheme.user_vectors:
            state = (
                kept["feedback"].to(update.device, copy=True)
                if kept
                else update.new_zeros(scheme.user_vectors * scheme.size)
            )
        message = encode_update(
            scheme,
            of_tensor(update),
            None if state is None else of_tensor(state),
            scheme.key(number, user),
            self._settings.residual_weight_at(self._epoch),
        )
        self._counts["exchange/encode_seconds"] += time.perf_counter() - began  # type: ignore[assignment]
        return message + self._weights.averaged_bytes(), {} if state is None else {"feedback": state}

    def _ask_server(self, number: int, messages: dict[int, bytes]) -> bytes:
        began = time.perf_counter()
        reply = self._server.average(number, messages)
        if self.group.leads:
            times = {
                "wait": time.perf_counter() - began,
                "decode": reply.decode_seconds,
                "encode": reply.encode_seconds,
            }
            self._counts.update({f"exchange/{name}_seconds": each for name, each in times.items()})
        return reply.message

    def _apply(self, number: int, reply: bytes) -> None:
        """The server's weights are these: they move by the step as it was decoded."""
        cut, step = len(reply) - self._downlink.averaged_bytes, self._weights.blank_step()
        self._epoch_scheme.rounds[0].down.add_decoded(reply[:cut], 1.0, of_tensor(step))
        self._weights.move(step, self._settings.server_optimizer.lr, reply[cut:])
        self._downlink.replied += cut

    def take_counts(self) -> tuple[Counter[str], float]:
        counts, self._counts = self._counts, Counter()
        seconds, self._local.data_seconds = self._local.data_seconds, 0.0
        return counts, seconds

    def training_metrics(self, state: TrainState) -> Metrics:
        experiment, steps, sums = self.experiment, self.steps_per_epoch, state.epoch_sums
        metrics = {"round": state.step, "lr": experiment.rate(*divmod(state.step - 1, steps), steps)}
        metrics |= state.training_metrics(sums.get("images:loss", 0))
        local_steps = sums.get("federated/local_steps")
        return metrics | (
            self.learner.low_bit.epoch_metrics(sums | {"steps": local_steps}) if local_steps else {}
        )

    def images_per_s(self, steps: int, seconds: float) -> dict[str, float]:
        return {"images_per_s": self._recent_images / seconds}

    def _average_buffers(self) -> None:
        """Each round has done that."""

    def estimate(self) -> tuple[float, dict[str, int]]:
        """From a few steps of one user. Downloads are those of a mean round, since the first has few."""
        user = self._participation.chosen(0)[0]
        self._weights.take_from_learner()
        seconds, _ = time_steps(loss for loss, *_ in self._local.steps(0, user, self.owned[user], {}))
        message, settings, experiment = self._encode(0, user, {})[0], self._settings, self.experiment
        steps = statistics.fmean(
            steps_in_round(settings, len(each), experiment.batch_size) for each in self.owned
        )
        chosen = self._participation.per_round
        visits = chosen * (1 - settings.dropout) * self.steps_per_epoch * experiment.epochs
        step = self._epoch_scheme.rounds[0].down.encode(of_tensor(self._weights.update()), is_reply=True)
        rounds = self.steps_per_epoch * experiment.epochs
        down = self._downlink.expected(len(step), chosen / self.users.count, rounds)
        answers = 1 - settings.dropout
        sizes = {"up": answers * len(message), "down": down, "dense": answers * self._dense_bytes}
        traffic = {f"bytes/{name}": round(chosen * each) for name, each in sizes.items()}
        return visits * steps * seconds, traffic

    def state(self) -> dict[str, Any]:
        if not self.group.leads:
            return {}
        is_kept = keeps_state(self._scheme, self._settings.server_optimizer)
        arrays = {"tables": self._scheme.codec.tables(), "server": self._server.state() if is_kept else {}}
        exchange: dict[str, Any] = {
            part: {name: torch.tensor(each) for name, each in named.items()} for part, named in arrays.items()
        }
        exchange["replied"] = self._downlink.replied
        received, versions = self._downlink.received, self.files.versions
        exchange["received"] = _table(received, received.values(), 1)
        exchange["user_files"] = _table(versions, itertools.chain(*versions.values()), len(Version._fields))
        return self._weights_state() | {"optimizer": {}, "users": [], "exchange": exchange}

    def load_state(self, state: dict[str, Any]) -> None:
        self._load_weights(state)
        exchange = state["exchange"]
        self._downlink.replied = exchange["replied"]
        self._downlink.received = dict(exchange["received"].tolist())
        self._adopt(
            *({name: each.numpy() for name, each in exchange[part].items()} for part in ("tables", "server"))
        )
