"""The training loop, which every worker of every host runs."""

import math
import time
from collections import Counter
from dataclasses import dataclass

import torch

from bitmill.compression.message import NonFiniteGradient
from bitmill.config.errors import InputError
from bitmill.runs.folder import Metrics, Status
from bitmill.training.exchanges.exchange import Server
from bitmill.training.failures import Diverged, record_error
from bitmill.training.group import Group
from bitmill.training.job import Job
from bitmill.training.recorder import Ledger, Recorder
from bitmill.training.replica import Replica
from bitmill.training.seeding import borrowed_globals

# Workers meet about this often to pool losses and agree on stopping. Meeting at each step would
# cost a small model much of its speed.
_SECONDS_BETWEEN_MEETINGS = 0.25


def train(job: Job, group: Group, server: Server) -> None:
    """Carry the run on from its last checkpoint until it ends, is stopped or fails."""
    try:
        with borrowed_globals(job.placement.threads):
            _Loop(job, group, server).run()
    except Exception as error:
        record_error(job, error)
        raise


@dataclass(frozen=True)
class _Report:
    """What a worker brings to a meeting. Only the leader's clock and stop flag count."""

    losses: list[list[float]]
    """By step, then by hosted user."""
    traffic: Counter[str]
    seconds: float
    stop: bool
    checkpoint_due: bool


class _Loop:
    def __init__(self, job: Job, group: Group, server: Server) -> None:
        self.job, self.group, self.experiment = job, group, job.experiment
        self.data = self.experiment.data.load()
        if self.data.fingerprint != job.data_fingerprint:
            raise InputError(f"worker {group.rank} finds other images than the launch did.", "data")
        self.replica = Replica(self.experiment, self.data, group, server)
        self.recorder = Recorder(job, self.replica) if group.leads else None
        checkpoint = group.from_leader(self.recorder and self.recorder.resume())
        self.ledger = Ledger(**checkpoint["ledger"]) if checkpoint else Ledger()
        if checkpoint:
            self.replica.load_state(checkpoint)
        self.total_steps = self.experiment.epochs * self.replica.steps_per_epoch
        self.first_step = self.ledger.step
        self.last_step = self.first_step + (self.experiment.stop_after_steps or self.total_steps)
        self.steps_per_meeting = 1
        self.started = self.last_checkpoint = time.monotonic()
        self.pace: dict[str, float] = {}

    def run(self) -> None:
        try:
            status = self._train_epochs()
            test = self._test() if status == "finished" else {}
            if self.recorder:
                self.recorder.end(status, self.ledger, test)
        finally:
            if self.recorder:
                self.recorder.events.close()

    def _train_epochs(self) -> Status:
        for epoch in range(len(self.ledger.history), self.experiment.epochs):
            if self.ledger.step == self.last_step:
                return "stopped"
            self.replica.start_epoch(epoch)
            self._report_progress("training")
            epoch_end = (epoch + 1) * self.replica.steps_per_epoch
            while self.ledger.step < epoch_end:
                end = min(self.ledger.step + self.steps_per_meeting, epoch_end, self.last_step)
                leader = self._train_until(end)
                at_limit = end == self.last_step < epoch_end
                if leader.stop or leader.checkpoint_due or at_limit:
                    self._checkpoint(ends_epoch=False)
                if leader.stop or at_limit:
                    return "interrupted" if leader.stop else "stopped"
            self._end_epoch(epoch)
        return "finished"

    def _train_until(self, end: int) -> _Report:
        """Take the steps before `end`, then meet. Returns the leader's report."""
        began, losses = time.monotonic(), []
        for step in range(self.ledger.step, end):
            try:
                losses.append(self.replica.step(step))
            except NonFiniteGradient:
                raise Diverged("a gradient", step + 1) from None
        table = torch.stack(losses).tolist()  # Waits for the device.
        now = time.monotonic()
        stop = self.group.leads and self.job.stop_file.exists()
        due = now - self.last_checkpoint > 60 * self.experiment.checkpoint_minutes
        reports = self.group.gather(
            _Report(table, self.replica.channel.take_traffic(), now - began, stop, due)
        )
        self._enter(reports, time.monotonic() - began)
        seconds_per_step = max(reports[0].seconds / len(table), 1e-5)
        self.steps_per_meeting = max(1, int(_SECONDS_BETWEEN_MEETINGS / seconds_per_step))
        return reports[0]

    def _enter(self, reports: list[_Report], seconds: float) -> None:
        ledger, loss_sum = self.ledger, 0.0
        for by_worker in zip(*(report.losses for report in reports), strict=True):
            by_user = [loss for losses in by_worker for loss in losses]
            loss = sum(share * each for share, each in zip(self.replica.users.shares, by_user, strict=True))
            ledger.step += 1
            if not math.isfinite(loss):
                raise Diverged("the loss", ledger.step)
            ledger.epoch_loss_sum += loss
            loss_sum += loss
            if self.recorder:
                self.recorder.events.add(ledger.step, {"train/batch_loss": loss})
        ledger.traffic = dict(sum((report.traffic for report in reports), Counter(ledger.traffic)))
        ledger.epoch_train_seconds += seconds
        steps = len(reports[0].losses)
        mean_step_seconds = (time.monotonic() - self.started) / (ledger.step - self.first_step)
        self.pace = {
            "loss": loss_sum / steps,
            "images_per_s": steps * self.experiment.batch_size / seconds,
            "seconds_left": (self.total_steps - ledger.step) * mean_step_seconds,
        }
        self._report_progress("training")

    def _end_epoch(self, epoch: int) -> None:
        ledger, learner, steps = self.ledger, self.replica.learner, self.replica.steps_per_epoch
        self._report_progress("validating")
        began = time.monotonic()
        self.replica.buffers.average(self.group)
        validation = self._evaluate("val")
        ledger.seconds += ledger.epoch_train_seconds + time.monotonic() - began
        metrics: Metrics = {
            "epoch": epoch + 1,
            "step": ledger.step,
            "lr": self.experiment.rate(epoch),
            "train/loss": ledger.epoch_loss_sum / steps,
            "train/images_per_s": steps * self.experiment.batch_size / ledger.epoch_train_seconds,
            **validation,
            **learner.epoch_metrics(),
            **ledger.traffic,
            "seconds": ledger.seconds,
        }
        ledger.history.append(metrics)
        ledger.epoch_loss_sum = ledger.epoch_train_seconds = 0.0
        judge = self.experiment.recipe.metric
        if learner.may_be_best() and (ledger.best is None or metrics[judge] > ledger.best[judge]):
            ledger.best = metrics
        self._checkpoint(ends_epoch=True)

    def _test(self) -> Metrics:
        """Score the test split, once, with the best epoch's weights."""
        if self.ledger.best is None:
            raise RuntimeError(f"the recipe '{self.experiment.recipe.name}' allowed no epoch to be the best")
        self._report_progress("testing")
        weights = self.group.from_leader(self.recorder and self.recorder.best_weights(self.ledger))
        self.replica.learner.load_state_dict(weights)
        self.replica.learner.start_epoch(int(self.ledger.best["epoch"]) - 1)
        return self._evaluate("test")

    def _evaluate(self, name: str) -> Metrics:
        metrics = self.replica.evaluate(getattr(self.data, name), name)
        for key, value in metrics.items():
            if not math.isfinite(value):
                raise Diverged(key, self.ledger.step)
        return metrics

    def _checkpoint(self, ends_epoch: bool) -> None:
        if not self.replica.weights_are_finite():
            raise Diverged("a weight", self.ledger.step)
        state = self.replica.state()
        if self.recorder:
            self.recorder.commit(self.ledger, state, ends_epoch)
        self.last_checkpoint = time.monotonic()

    def _report_progress(self, activity: str) -> None:
        if self.recorder:
            epoch = min(len(self.ledger.history) + 1, self.experiment.epochs)
            self.recorder.report_progress(
                activity=activity,
                epoch=epoch,
                epochs=self.experiment.epochs,
                step=self.ledger.step,
                steps=self.total_steps,
                **self.pace,
            )
