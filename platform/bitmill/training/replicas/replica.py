"""One worker's copy of the model, with all that a step changes."""

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.data import keyed
from bitmill.data.images import ImageData, Split
from bitmill.data.loader import Loader
from bitmill.data.seeding import reseed
from bitmill.exchanges.exchange import ExchangeContext, Server
from bitmill.exchanges.group import WorkerGroup
from bitmill.exchanges.users import UserBuffers
from bitmill.experiment.schema import Experiment
from bitmill.optim.optimizers import load_moments
from bitmill.optim.precision import LossScale, autocast
from bitmill.recipes.recipe import Learner, Predictions
from bitmill.runs.attempt import Attempt
from bitmill.runs.correctness import Packed, pack
from bitmill.runs.folder import Metrics
from bitmill.training.evaluation import Evaluator, prefixed
from bitmill.training.replicas.ema import Ema
from bitmill.training.replicas.sync_batch_norm import synchronize_batch_norm, unsynchronized
from bitmill.training.source_answers import SourceAnswers, beside_source
from bitmill.training.train_state import TrainState
from bitmill.weights.learners import build_learner, new_learner, place_learner
from bitmill.weights.starting import StartingWeights
from bitmill.weights.teacher import TeacherFile

_MOST_LOADER_WORKERS_BY_DEFAULT = 8
TIMED_STEPS, _TIMED_SECONDS = 20, 1.0


def open_loader(experiment: Experiment, data: ImageData, device: torch.device) -> Loader:
    workers = experiment.data.loader_workers
    if workers is None:
        workers = min(torch.get_num_threads(), _MOST_LOADER_WORKERS_BY_DEFAULT)
    return Loader(data.splits, workers, device)


def time_steps(losses: Iterator[Tensor]) -> tuple[float, int]:
    """The seconds of a usual step, and how many were taken. The first counts only if it is alone."""
    seconds, began = list[float](), time.perf_counter()
    for loss in itertools.islice(losses, TIMED_STEPS):
        loss.tolist()  # Waits for the device.
        seconds.append(time.perf_counter() - began - sum(seconds))
        if sum(seconds[1:]) > _TIMED_SECONDS:
            break
    return statistics.median(seconds[1:] or seconds), len(seconds)


class Replica:
    owned: list[keyed.Indices]
    """Each user's rows of the training split. Empty if they share it."""
    steps_per_checkpoint: int | None = None
    """If it needs checkpoints more often than the clock asks for them."""
    source = SourceAnswers()
    """Those of the classifier that a low-bit run starts from."""

    def __init__(
        self,
        experiment: Experiment,
        data: ImageData,
        group: WorkerGroup,
        server: Server,
        start: StartingWeights | None = None,
        teacher: TeacherFile | None = None,
    ) -> None:
        self.experiment, self.data, self.group = experiment, data, group
        self.learner = new_learner(experiment, data, group, start)
        if teacher:
            self.learner.teacher = teacher.for_student(data, experiment.distillation, group.device)
        if experiment.sync_batch_norm:
            synchronize_batch_norm(self.learner)
        if experiment.compile:
            self.learner.network.compile()
        self.optimizer = experiment.optimizer.build(self.learner)
        self.loader = open_loader(experiment, data, group.device)
        self._connect(server)
        if self.owned and experiment.recipe.draws_unlabelled:
            everything = experiment.exchange.partition.with_unlabelled(data, self.owned, experiment.seed)
            self.learner.divide_images(self.owned, everything)
        self.buffers = UserBuffers(self.learner, self.hosted)
        self.ema = None
        if experiment.ema:
            average = place_learner(build_learner(experiment, data), experiment, group.device)
            self.ema = Ema(average, self.hosted, experiment.ema)
        self.evaluator = Evaluator(experiment, self.loader, group)
        self._data_seconds, self._update_counts = 0.0, Counter[str]()

    def _connect(self, server: Server) -> None:
        """Sets `users`, those `hosted` here, and the way to the others."""
        experiment, data, group = self.experiment, self.data, self.group
        self.sampler = experiment.sampler(data)
        self.users, self.owned = self.sampler.users, self.sampler.owned
        self.hosted = self.users.hosted(group)
        self.channel = experiment.exchange.open(
            ExchangeContext(
                self.learner,
                self.users,
                group,
                server,
                experiment.model.may_skip_parameters or any(experiment.recipe.plugins()),
                lambda: LossScale(experiment.loss_scale) if experiment.precision == "fp16" else None,
                experiment.seed,
            )
        )

    def open_folder(self, attempt: Attempt, checkpoint: dict[str, Any] | None) -> None:
        """For state that lies beside the checkpoint. All workers call it before their first step."""

    def after_commit(self, step: int) -> None:
        """Only the leader calls it."""

    @property
    def steps_per_epoch(self) -> int:
        return self.experiment.epoch_steps(self.data)

    @property
    def eval_model(self) -> Learner:
        """The learner whose scores pick the best epoch, and which is tested."""
        return self.ema.learner if self.ema else self.learner

    def calibrate(self) -> None:
        """Before a run's first step. The leader does it alone, so the result ignores the workers' number."""
        learner, experiment, device = self.learner, self.experiment, self.group.device
        if not learner.low_bit.calibration_batches:
            return
        if self.group.leads:
            key, size = keyed.derive("calibration", experiment.seed), max(2, self.users.smallest_part)
            order = keyed.permutation(key, len(self.data.train))
            samples = np.resize(order, (learner.low_bit.calibration_batches, 1, size))
            batches = self.loader.batches(self.data.train, map(list, samples), learner.sampling(key))
            reseed(key, device)
            with unsynchronized(learner):
                learner.low_bit.calibrate(self.data.normalization(batch.images) for [batch] in batches)
        weights = self.group.from_leader(_on_cpu(dict(learner.state_dict())) if self.group.leads else None)
        for each, buffers in self._copies().values():
            each.load_state_dict(weights)
            for user in self.hosted[1:]:
                buffers.load_state(user, buffers.of(self.hosted[0]))

    def start_epoch(self, epoch: int) -> None:
        for learner, _ in self._copies().values():
            learner.start_epoch(epoch)
        self._set_rate(epoch, 0)
        self._start_exchange_epoch(epoch)

    def _start_exchange_epoch(self, epoch: int) -> None:
        self.channel.start_epoch(epoch)
        self._augment_key = keyed.derive("augment", self.experiment.seed, epoch)

    def _set_rate(self, epoch: int, step: int) -> None:
        rate = self.experiment.rate(epoch, step, self.steps_per_epoch)
        for parameters in self.optimizer.param_groups:
            own = rate if parameters["scheduled"] else self.experiment.base_rate
            parameters["lr"] = own * parameters.get("lr_factor", 1.0)  # Older checkpoints have none.

    def steps(self, numbers: range) -> Iterator[Tensor]:
        """Take these steps of the current epoch, one for each `next`. Yields each hosted user's loss."""
        learner, key = self.learner, self._augment_key
        samples = (
            [learner.draw(self.sampler.samples(step, user), key) for user in self.hosted] for step in numbers
        )
        batches = self.loader.batches(learner.training_split, samples, learner.sampling(key))
        for step in numbers:
            asked = time.perf_counter()
            inputs = [learner.inputs(batch, key) for batch in next(batches)]
            self._data_seconds += time.perf_counter() - asked
            yield self._step(step, inputs)

    def first_samples(self) -> Iterator[keyed.Indices]:
        """The shards of its first epoch."""
        return (
            self.sampler.samples(step, user) for step in range(self.steps_per_epoch) for user in self.hosted
        )

    def _step(self, step: int, inputs: list[tuple[Tensor, ...]]) -> Tensor:
        experiment, device = self.experiment, self.group.device
        losses: list[list[Tensor]] = [[] for _ in self.hosted]

        def part_loss(module: nn.Module, user: int, part: int) -> Tensor:
            place = user - self.hosted.start
            if part == 0:
                self.buffers.activate(user)
                reseed(keyed.derive("forward", experiment.seed, step, user), device)
            span, share = self.users.part(user, part)
            with autocast(experiment.precision, device):
                if share == 1:
                    loss = module(*inputs[place])
                else:
                    loss = module(*(tensor[span] for tensor in inputs[place])) * share
            losses[place].append(loss.detach())
            return loss

        if self.channel.backward(step, part_loss):
            if limit := experiment.optimizer.clip_norm:
                nn.utils.clip_grad_norm_(self.channel.parameters, limit)
            if experiment.schedule.per_step:
                self._set_rate(*divmod(step, self.steps_per_epoch))
            self.optimizer.step()
        self._update_counts.update(self.learner.after_update())
        if not step:
            self._update_counts["bytes/down"] += self._first_downloads()
        if self.ema:
            self.ema.update(step, self.learner.parameters(), self.buffers)
        return torch.stack([sum(parts[1:], parts[0]) for parts in losses])

    @property
    def _starts_as_built(self) -> bool:
        """Whether the first step's model is the one that its code builds. Calibration needs images."""
        return not (self.experiment.has_given_weights or self.learner.low_bit.calibration_batches)

    def _first_downloads(self) -> int:
        saved = () if self._starts_as_built else self.learner.state_dict().values()
        weight_bytes = sum(each.nbytes for each in saved if isinstance(each, Tensor))
        return self.users.count * self.channel.first_download(weight_bytes)

    def step_loss(self, by_worker: tuple[list[float], ...]) -> float | None:
        """From what each worker's `steps` yielded. None if nothing was trained."""
        by_user = [loss for hosted in by_worker for loss in hosted]
        return sum(share * each for share, each in zip(self.users.shares, by_user, strict=True))

    def take_counts(self) -> tuple[Counter[str], float]:
        """Bytes, overflows and hits since the last call, and the seconds spent waiting for data."""
        counts = self.channel.take_counts()
        counts.update(self.learner.take_counts())
        counts.update(self._update_counts if self.group.leads else {})  # All workers have the same.
        self._update_counts.clear()
        seconds, self._data_seconds = self._data_seconds, 0.0
        return counts, seconds

    def training_metrics(self, state: TrainState) -> Metrics:
        """Of the current epoch so far."""
        experiment, steps = self.experiment, self.steps_per_epoch
        rate = experiment.rate(*divmod(state.step - 1, steps), steps)
        metrics = state.training_metrics(state.epoch_sums["steps"] * experiment.batch_size)
        return {"lr": rate} | metrics | self.learner.low_bit.epoch_metrics(state.epoch_sums)

    def images_per_s(self, steps: int, seconds: float) -> dict[str, float]:
        return {"images_per_s": steps * self.experiment.batch_size / seconds}

    def estimate(self) -> tuple[float, dict[str, int]]:
        """From a few steps: the seconds of all epochs' steps on one worker, and the bytes of a step."""
        seconds, timed = time_steps(self.steps(range(min(TIMED_STEPS, self.steps_per_epoch))))
        counts, steps = self.take_counts()[0], self.steps_per_epoch * self.experiment.epochs
        first = self._first_downloads()
        counts["bytes/down"] += first * timed // steps - first  # Spread over the whole run.
        return steps * seconds, {
            name: each // timed for name, each in counts.items() if name.startswith("bytes/")
        }

    def _average_buffers(self) -> None:
        self.buffers.average(self.group, self.users.weights)
        if self.ema:
            self.ema.buffers.average(self.group, self.users.weights)

    def validate(self) -> Metrics:
        """Averages the users' buffers, whether or not the experiment validates."""
        self._average_buffers()
        if not self.experiment.validation.per_epoch:
            return {}
        scores, times = self.evaluator.score(self.learner, self.data.val, self.experiment.precision)
        metrics = prefixed("val", beside_source(scores, self.learner.predictions, self.source.val) | times)
        if self.ema:
            scores = self.score(self.data.val)
            metrics |= prefixed(
                "val_ema", beside_source(scores, self.eval_model.predictions, self.source.val)
            )
        return metrics

    def test(self) -> Metrics:
        scores = self.score(self.data.test)
        scores = beside_source(scores, self.eval_model.predictions, self.source.test)
        return prefixed("test", scores | self.evaluator.baselines(self.data, self.data.test))

    def score(self, split: Split) -> Metrics:
        precision = "fp32" if self.ema else self.experiment.precision
        return self.evaluator.score(self.eval_model, split, precision)[0]

    def last_predictions(self) -> Predictions | None:
        """Never where test images validate, since studying their mistakes would tune on them."""
        return None if self.data.validates_on_test else self.eval_model.predictions

    def last_correct(self) -> Packed | None:
        """Which images the latest validation or test got right."""
        return None if self.eval_model.correct is None else pack(self.eval_model.correct)

    def _copies(self) -> dict[str, tuple[Learner, UserBuffers]]:
        average = {"ema_": (self.ema.learner, self.ema.buffers)} if self.ema else {}
        return {"": (self.learner, self.buffers)} | average

    def _weights_state(self) -> dict[str, Any]:
        state = {}
        for prefix, (learner, buffers) in self._copies().items():
            buffers.activate(self.hosted[0])
            state[f"{prefix}weights"] = _on_cpu(dict(learner.state_dict()))
        return state

    def _load_weights(self, state: dict[str, Any]) -> None:
        for prefix, (learner, _) in self._copies().items():
            learner.load_state_dict(state[f"{prefix}weights"])

    def state(self) -> dict[str, Any]:
        """All that training needs to go on, with any number of workers. Only the leader's is whole.

        Between validations, its weights have the buffers of user 0.
        """
        state = {"optimizer": _on_cpu(self.optimizer.state_dict())} | self._weights_state()
        hosted = [{"exchange": _on_cpu(self.channel.user_state(user))} for user in self.hosted]
        for prefix, (_, buffers) in self._copies().items():
            for user, own in zip(self.hosted, hosted, strict=True):
                own[f"{prefix}buffers"] = buffers.state(user)
        state["users"] = self.users.collect(self.group, hosted)
        return state | {"exchange": self.channel.shared_state() if self.group.leads else {}}

    def load_state(self, state: dict[str, Any]) -> None:
        """Only the leader's state need have the users."""
        self._load_weights(state)
        for user, own in zip(self.hosted, self.users.hand_out(self.group, state["users"]), strict=True):
            for prefix, (_, buffers) in self._copies().items():
                buffers.load_state(user, own[f"{prefix}buffers"])
            for name, tensor in self.channel.user_state(user).items():
                tensor.copy_(own["exchange"][name])
        self.channel.load_shared_state(state["exchange"])
        load_moments(self.optimizer, state["optimizer"])


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(inner) for key, inner in value.items()}
    return value.detach().cpu() if isinstance(value, Tensor) else value
