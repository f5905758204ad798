"""The training loop, which every worker of every host runs."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from bitmill.compression.codec import NonFiniteGradient
from bitmill.config.errors import InputError
from bitmill.data.seeding import borrowed_globals
from bitmill.runs.folder import Metrics, Status
from bitmill.training.exchanges.exchange import Server
from bitmill.training.failures import Diverged, is_lost_contact, record_error
from bitmill.training.group import Group
from bitmill.training.job import Job
from bitmill.training.ledger import Ledger
from bitmill.training.profiling import profiled
from bitmill.training.recorder import Recorder
from bitmill.training.replica import Replica
from bitmill.training.starting_weights import read_starting_weights

# Workers meet about this often to pool losses and agree on stopping. Meeting at each step would
# cost a small model much of its speed.
_SECONDS_BETWEEN_MEETINGS = 0.25


def train(job: Job, group: Group, server: Server) -> None:
    """Carry the run on from its last checkpoint until it ends, is stopped or fails."""
    try:
        with borrowed_globals(job.placement.threads), ExitStack() as cleanup:
            _Loop(job, group, server, cleanup).run()
    except Exception as error:
        if not is_lost_contact(error):  # That is only the echo of another process's end.
            record_error(job, error)
        raise


@dataclass(frozen=True)
class _Report:
    """What a worker brings to a meeting. Only the leader's clock and stop flag count."""

    losses: list[list[float]]
    """By step, then by hosted user."""
    counts: Counter[str]
    seconds: float
    stop: bool
    checkpoint_due: bool


class _Loop:
    def __init__(self, job: Job, group: Group, server: Server, cleanup: ExitStack) -> None:
        self.job, self.group, self.experiment = job, group, job.experiment
        data, start = self.experiment.load_data(), read_starting_weights(self.experiment.init_from)
        if (
            self.experiment.id(data.fingerprint, start.fingerprint if start else None)
            != job.attempt.folder.id
        ):
            raise InputError(
                f"worker {group.rank} finds other images or starting weights than the launch did."
            )
        self.replica = Replica(self.experiment, data, group, server, start)
        cleanup.enter_context(self.replica.loader)
        self.recorder = Recorder(job, self.replica) if group.leads else None
        whole = self.recorder.resume() if self.recorder else None
        shared = group.from_leader(whole and whole | {"users": [], "earlier_best": None})
        checkpoint = whole or shared
        self.after_step: Callable[[], None] = lambda: None
        if self.recorder:
            trace_file = job.attempt.folder.path / "trace.json"
            self.after_step = cleanup.enter_context(profiled(self.experiment.profile_steps, trace_file))
        self.ledger = Ledger(**checkpoint["ledger"]) if checkpoint else Ledger()
        if checkpoint:
            self.replica.load_state(checkpoint)
        else:
            self.replica.calibrate()
        began = time.monotonic()
        self.replica.prepare()
        self.ledger.seconds += 0 if checkpoint else time.monotonic() - began
        per_epoch, self.first_step = self.replica.steps_per_epoch, self.ledger.step
        self.total_steps = self.experiment.epochs * per_epoch
        self.last_step = min(
            self.first_step + (self.experiment.stop_after_steps or self.total_steps),
            (len(self.ledger.history) + (self.experiment.stop_after_epochs or self.experiment.epochs))
            * per_epoch,
            (job.until_epoch or self.experiment.epochs) * per_epoch,
        )
        self.steps_per_meeting = 1
        self.started = self.last_checkpoint = time.monotonic()
        self.pace: dict[str, float] = {}

    def run(self) -> None:
        status = self._train_epochs()
        test = self._test() if status == "finished" else {}
        if self.recorder:
            self.recorder.end(status, self.ledger, test)

    def _train_epochs(self) -> Status:
        ledger, steps = self.ledger, self.replica.steps_per_epoch
        stretches = max(1, self.experiment.validation.per_epoch)
        while len(ledger.history) < self.experiment.epochs and not ledger.is_out_of_patience(
            self.experiment.patience
        ):
            epoch = len(ledger.history)
            self.replica.start_epoch(epoch)
            for end in (epoch * steps + (place + 1) * steps // stretches for place in range(stretches)):
                if end > ledger.validated_step:
                    if status := self._train_until(end):
                        return status
                    self._validate(epoch, ends_epoch=end % steps == 0)
        return "finished"

    def _train_until(self, end: int) -> Status | None:
        """Returns a status if the attempt is to end before that."""
        self._report_progress("training")
        steps = self.replica.steps(range(self.ledger.step, min(end, self.last_step)))
        while self.ledger.step < min(end, self.last_step):
            count = min(self.steps_per_meeting, end - self.ledger.step, self.last_step - self.ledger.step)
            leader = self._train_and_meet(steps, count)
            if leader.stop or leader.checkpoint_due or self.ledger.step == self.last_step < end:
                self._checkpoint(None)
            if leader.stop:
                return "interrupted"
        return "stopped" if self.ledger.step < end else None

    def _train_and_meet(self, steps: Iterator[torch.Tensor], count: int) -> _Report:
        """Returns the leader's report."""
        began = time.monotonic()
        losses: list[torch.Tensor] = []
        try:
            for _ in range(count):
                losses.append(next(steps))
                self.after_step()
        except NonFiniteGradient:
            raise Diverged("a gradient", self.ledger.step + len(losses) + 1) from None
        table = torch.stack(losses).tolist()  # Waits for the device.
        counts, data_seconds = self.replica.take_counts()
        now = time.monotonic()
        stop = self.group.leads and self.job.stop_file.exists()
        due = now - self.last_checkpoint > 60 * self.experiment.checkpoints.minutes
        reports = self.group.gather(_Report(table, counts, now - began, stop, due))
        loss = self._enter(reports)
        seconds = time.monotonic() - began
        self.ledger.add({"steps": count, "seconds": seconds, "data_seconds": data_seconds})
        self.ledger.seconds += seconds
        mean_step_seconds = (time.monotonic() - self.started) / (self.ledger.step - self.first_step)
        self.pace = {
            "loss": loss,
            "images_per_s": count * self.experiment.batch_size / seconds,
            "seconds_left": (self.total_steps - self.ledger.step) * mean_step_seconds,
        }
        self._report_progress("training")
        self.steps_per_meeting = max(
            1, int(_SECONDS_BETWEEN_MEETINGS / max(reports[0].seconds / count, 1e-5))
        )
        return reports[0]

    def _enter(self, reports: list[_Report]) -> float:
        """Enter the reports step by step, so that meetings leave no mark. Returns their mean loss."""
        ledger, losses = self.ledger, []
        for by_worker in zip(*(report.losses for report in reports), strict=True):
            by_user = [loss for hosted in by_worker for loss in hosted]
            losses.append(
                sum(share * each for share, each in zip(self.replica.users.shares, by_user, strict=True))
            )
            ledger.step += 1
            if not math.isfinite(losses[-1]):
                raise Diverged("the loss", ledger.step)
            ledger.add({"loss": losses[-1]})
            ledger.first_loss = losses[-1] if ledger.step == 1 else ledger.first_loss
        for report in reports:
            ledger.add(report.counts)
        if self.recorder:
            self.recorder.events.add_series("train/batch_loss", ledger.step - len(losses) + 1, losses)
        return sum(losses) / len(losses)

    def _validate(self, epoch: int, ends_epoch: bool) -> None:
        ledger, learner = self.ledger, self.replica.learner
        self._report_progress("validating")
        began = time.monotonic()
        validation = self._finite(self.replica.validate())
        ledger.seconds += time.monotonic() - began
        line: Metrics = {
            "epoch": epoch + 1,
            "step": ledger.step,
            "lr": self.experiment.rate(epoch),
            **ledger.training_metrics(self.experiment.batch_size),
            **validation,
            **learner.epoch_metrics(ledger.epoch_sums),
            **ledger.traffic,
            "bytes/ratio": ledger.traffic["bytes/dense"] / ledger.traffic["bytes/up"],
            "seconds": ledger.seconds,
        }
        (ledger.history if ends_epoch else ledger.mid_epoch).append(line)
        if ends_epoch:
            ledger.epoch_sums = {}
        judge = self.experiment.judging_metric
        # Without labels there is no score, and the latest weights stand for the best.
        is_better = ledger.best is None or judge not in line or line[judge] > ledger.best[judge]
        if validation and learner.may_be_best() and is_better:
            ledger.best = line
        self._checkpoint(line)

    def _test(self) -> Metrics:
        """Score the test split, once: with the best weights or, without validation, the last."""
        self._report_progress("testing")
        if self.ledger.best:
            weights = self.group.from_leader(self.recorder and self.recorder.best_weights())
            self.replica.judged.load_state_dict(weights)
        self.replica.judged.start_epoch(int((self.ledger.best or self.ledger.history[-1])["epoch"]) - 1)
        return self._finite(self.replica.test())

    def _finite(self, metrics: Metrics) -> Metrics:
        for key, value in metrics.items():
            if not math.isfinite(value):
                raise Diverged(key, self.ledger.step)
        return metrics

    def _checkpoint(self, new_line: Metrics | None) -> None:
        if not self.replica.weights_are_finite():
            raise Diverged("a weight", self.ledger.step)
        state = self.replica.state()
        if self.recorder:
            self.recorder.commit(self.ledger, state, new_line)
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
