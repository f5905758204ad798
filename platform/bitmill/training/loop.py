"""The training loop, which every worker of every host runs."""

import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import profiler

from bitmill.compression.codec import NonFiniteGradient
from bitmill.config.errors import InputError
from bitmill.data.seeding import borrowed_globals
from bitmill.data.tables.page_saves import no_saves_taken
from bitmill.exchanges.exchange import Server
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.failures import Diverged, is_lost_contact, record_error
from bitmill.experiment.label_counts import label_counts
from bitmill.recipes.recipe import Predictions
from bitmill.runs.folder import Metrics, Status
from bitmill.training.features import typical_rows
from bitmill.training.job import Job, StopStatus
from bitmill.training.replicas.choice import replica_class
from bitmill.training.run_writer import RunWriter
from bitmill.training.source_answers import may_have_source, source_answers
from bitmill.training.train_state import TrainState, ended_by, is_out_of_bytes, target_metrics
from bitmill.weights.pretrained import read_start
from bitmill.weights.seen_images import seen_by
from bitmill.weights.teacher import read_teacher

# Workers sync about this often to pool losses and agree on stopping. A sync at each step would
# cost a small model much of its speed.
_SECONDS_BETWEEN_SYNCS = 0.25

_WARMUP_STEPS = 2


def train_epochs(job: Job, group: WorkerGroup, server: Server) -> Generator[Metrics, None, None]:
    """Carry the run on from its last checkpoint until it ends, is stopped or fails.

    Before it trains an epoch, it yields the finished ones that it has not yielded, from the run's first.
    Their checkpoint is then committed, so closing the generator loses nothing.
    """
    try:
        with borrowed_globals(job.placement.threads), ExitStack() as cleanup:
            yield from _Loop(job, group, server, cleanup).run()
    except Exception as error:
        if not is_lost_contact(error):  # That is only the echo of another process's end.
            record_error(job.attempt, job.experiment, error)
        raise


def train(job: Job, group: WorkerGroup, server: Server) -> None:
    for _ in train_epochs(job, group, server):
        pass


@dataclass(frozen=True)
class _Report:
    """What a worker brings to a sync. Only the leader's clock and stop request count."""

    losses: list[list[float]]
    """By step, then by hosted user."""
    counts: Counter[str]
    seconds: float
    stop: StopStatus | None
    checkpoint_due: bool


class _Loop:
    @no_saves_taken()
    def __init__(self, job: Job, group: WorkerGroup, server: Server, cleanup: ExitStack) -> None:
        self.job, self.group, self.experiment = job, group, job.experiment
        start = read_start(self.experiment, job.attempt.folder.out)
        seen = seen_by(self.experiment, job.attempt.folder.out)
        data = self.experiment.recipe.load_data(self.experiment.data, seen)
        teacher = read_teacher(self.experiment.teacher)
        fingerprints = (each.fingerprint if each else None for each in (start, teacher))
        if self.experiment.id(data.fingerprint, *fingerprints) != job.attempt.folder.id:
            raise InputError(
                f"worker {group.rank} finds other images or starting weights than the command did"
                f"{', or another teacher' if teacher else ''}."
            )
        data = self.experiment.within_budget(data, partial(typical_rows, job, group, data, start))
        self.labels = label_counts(self.experiment, data)
        self.replica = replica_class(self.experiment)(self.experiment, data, group, server, start, teacher)
        cleanup.enter_context(self.replica.loader)
        self.writer = RunWriter(job, self.replica) if group.leads else None
        whole = self.writer.resume() if self.writer else None
        shared = group.from_leader(whole and whole | {"users": [], "earlier_best": None})
        checkpoint = whole or shared
        self.after_step: Callable[[], None] = lambda: None
        if self.writer:
            trace_file = job.attempt.folder.path / "trace.json"
            self.after_step = cleanup.enter_context(_profiled(self.experiment.profile_steps, trace_file))
        self.state = TrainState(**checkpoint["ledger"]) if checkpoint else TrainState()
        self.replica.open_folder(job.attempt, checkpoint)
        if checkpoint:
            self.replica.load_state(checkpoint)
        else:
            self.replica.calibrate()
        began = time.monotonic()
        self.replica.evaluator.prepare(self.replica.learner)
        self.state.seconds += 0 if checkpoint else time.monotonic() - began
        per_epoch, self.first_step = self.replica.steps_per_epoch, self.state.step
        self.total_steps = self.experiment.epochs * per_epoch
        self.last_step = min(
            self.first_step + (self.experiment.stop_after_steps or self.total_steps),
            (len(self.state.history) + (self.experiment.stop_after_epochs or self.experiment.epochs))
            * per_epoch,
            (job.until_epoch or self.experiment.epochs) * per_epoch,
        )
        self.steps_per_sync = 1
        self.pace: dict[str, float] = {}
        if start and may_have_source(self.experiment, data, start):
            self._report_progress("scoring its source")
            self.replica.source = source_answers(self.replica.evaluator, data, start)
        self.started = self.last_checkpoint = time.monotonic()
        self.best_predictions: Predictions | None = None

    def run(self) -> Generator[Metrics, None, None]:
        status = yield from self._train_epochs()
        test = self._test() if status == "finished" else {}
        test_correct = self.replica.last_correct() if status == "finished" else None
        if status == "finished":
            self._write_details()
        if self.writer:
            self.writer.end(status, self.state, test, test_correct)

    def _write_details(self) -> None:
        # Only a run whose best epoch lies before its last resume must score its validation images again.
        if self.state.best and self.best_predictions is None and self.replica.last_predictions():
            self.replica.score(self.replica.data.val)
            self.best_predictions = self.replica.last_predictions()
        if self.writer:
            self.writer.write_details(self.best_predictions)

    def _train_epochs(self) -> Generator[Metrics, None, Status]:
        state, steps = self.state, self.replica.steps_per_epoch
        segments, yielded = max(1, self.experiment.validation.per_epoch), 0
        while not self._is_finished():
            yield from state.history[yielded:]
            epoch = yielded = len(state.history)
            if epoch and (stop := self.group.from_leader(self._requested_stop())):
                return stop
            self.replica.start_epoch(epoch)
            for end in (epoch * steps + (place + 1) * steps // segments for place in range(segments)):
                if end > state.validated_step and not self._is_finished():
                    if status := self._train_until(end):
                        return status
                    self._validate(epoch, ends_epoch=state.step % steps == 0)
        return "finished"

    def _is_finished(self) -> bool:
        state, experiment = self.state, self.experiment
        is_last = len(state.history) >= experiment.epochs or state.is_out_of_patience(experiment.patience)
        return is_last or ended_by(experiment, state) is not None

    def _requested_stop(self) -> StopStatus | None:
        return self.job.requested_stop() if self.group.leads else None

    def _train_until(self, end: int) -> Status | None:
        """Returns a status if the attempt is to end before that."""
        self._report_progress("training")
        steps = self.replica.steps(range(self.state.step, min(end, self.last_step)))
        while self.state.step < min(end, self.last_step) and not is_out_of_bytes(self.experiment, self.state):
            count = min(self.steps_per_sync, end - self.state.step, self.last_step - self.state.step)
            leader = self._train_and_sync(steps, count)
            if leader.stop or leader.checkpoint_due or self.state.step == self.last_step < end:
                self._checkpoint(None)
            if leader.stop:
                return leader.stop
        return (
            "stopped" if self.state.step < end and not is_out_of_bytes(self.experiment, self.state) else None
        )

    def _train_and_sync(self, steps: Iterator[torch.Tensor], count: int) -> _Report:
        """Returns the leader's report."""
        began = time.monotonic()
        losses: list[torch.Tensor] = []
        try:
            for _ in range(count):
                losses.append(next(steps))
                self.after_step()
        except NonFiniteGradient:
            raise Diverged("a gradient", self.state.step + len(losses) + 1) from None
        table = torch.stack(losses).tolist()  # Waits for the device.
        counts, data_seconds = self.replica.take_counts()
        now = time.monotonic()
        every = self.replica.steps_per_checkpoint
        due = now - self.last_checkpoint > 60 * self.experiment.checkpoints.minutes
        due |= bool(every and (self.state.step + count) % every == 0)
        reports = self.group.gather(_Report(table, counts, now - began, self._requested_stop(), due))
        loss = self._record(reports)
        seconds = time.monotonic() - began
        self.state.add({"steps": count, "seconds": seconds, "data_seconds": data_seconds})
        self.state.seconds += seconds
        mean_step_seconds = (time.monotonic() - self.started) / (self.state.step - self.first_step)
        self.pace = {
            **({} if loss is None else {"loss": loss}),
            **self.replica.images_per_s(count, seconds),
            "seconds_left": (self.total_steps - self.state.step) * mean_step_seconds,
        }
        self._report_progress("training")
        if not (every or self.experiment.max_bytes):  # These must be looked at after each step.
            self.steps_per_sync = max(1, int(_SECONDS_BETWEEN_SYNCS / max(reports[0].seconds / count, 1e-5)))
        return reports[0]

    def _record(self, reports: list[_Report]) -> float | None:
        """Record the reports step by step, so that syncs leave no mark. Returns their mean loss."""
        state, losses = self.state, []
        for by_worker in zip(*(report.losses for report in reports), strict=True):
            state.step += 1
            if (loss := self.replica.step_loss(by_worker)) is None:
                continue
            if not math.isfinite(loss):
                raise Diverged("the loss", state.step)
            losses.append(loss)
            state.add({"loss": loss})
            state.first_loss = loss if state.first_loss is None else state.first_loss
        for report in reports:
            state.add(report.counts)
        if self.writer:
            self.writer.events.add_series("train/batch_loss", state.step - len(losses) + 1, losses)
        return sum(losses) / len(losses) if losses else None

    def _validate(self, epoch: int, ends_epoch: bool) -> None:
        state, learner, sent = self.state, self.replica.learner, self.state.traffic["bytes/up"]
        self._report_progress("validating")
        began = time.monotonic()
        validation = self._finite(self.replica.validate())
        state.seconds += time.monotonic() - began
        line: Metrics = {
            "epoch": epoch + 1,
            "step": state.step,
            **self.replica.training_metrics(state),
            **learner.epoch_metrics(state.epoch_sums),
            **validation,
            **self.labels,
            **state.traffic,
            **({"bytes/ratio": state.traffic["bytes/dense"] / sent} if sent else {}),
            "seconds": state.seconds,
        }
        if learner.low_bit.is_whole():
            line |= target_metrics(self.experiment, state, line)
        ends_epoch |= is_out_of_bytes(self.experiment, self.state) or (
            self.experiment.stop_at_target and "target/step" in line
        )
        (state.history if ends_epoch else state.mid_epoch).append(line)
        if ends_epoch:
            state.epoch_sums = {}
        judge = self.experiment.selection_metric
        # Without labels there is no score, and the latest weights stand for the best.
        is_better = state.best is None or judge not in line or line[judge] > state.best[judge]
        is_better |= self.experiment.validation.keep == "last"
        if validation and learner.low_bit.is_whole() and is_better:
            state.best, state.best_correct = line, self.replica.last_correct()
            self.best_predictions = self.replica.last_predictions()
        self._checkpoint(line)

    def _test(self) -> Metrics:
        """Score the test split, once: with the best weights or, without validation, the last."""
        self._report_progress("testing")
        if self.state.best:
            weights = self.group.from_leader(self.writer and self.writer.best_weights())
            self.replica.eval_model.load_state_dict(weights)
        self.replica.eval_model.start_epoch(int((self.state.best or self.state.history[-1])["epoch"]) - 1)
        return self._finite(self.replica.test())

    def _finite(self, metrics: Metrics) -> Metrics:
        for key, value in metrics.items():
            if not math.isfinite(value):
                raise Diverged(key, self.state.step)
        return metrics

    def _checkpoint(self, new_line: Metrics | None) -> None:
        if not all(each.isfinite().all() for each in self.replica.learner.parameters()):
            raise Diverged("a weight", self.state.step)
        replica_state = self.replica.state()
        if self.writer:
            self.writer.commit(self.state, replica_state, new_line)
            self.replica.after_commit(self.state.step)
        self.last_checkpoint = time.monotonic()

    def _report_progress(self, activity: str) -> None:
        if self.writer:
            epoch = min(len(self.state.history) + 1, self.experiment.epochs)
            self.writer.report_progress(
                activity=activity,
                epoch=epoch,
                epochs=self.experiment.epochs,
                step=self.state.step,
                steps=self.total_steps,
                **self.pace,
            )


@contextmanager
def _profiled(steps: int | None, trace_file: Path) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. Without `steps`, that does nothing."""
    if not steps:
        yield lambda: None
        return
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=_WARMUP_STEPS, active=steps, repeat=1),
        on_trace_ready=lambda trace: trace.export_chrome_trace(str(trace_file)),
        record_shapes=True,
    ) as trace:
        yield trace.step
