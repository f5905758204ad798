"""The leading worker's writing to the run folder.

`last.pt` is the truth: it holds the ledger, and is committed first. The best checkpoint, the
metrics and the summary follow from it, so a resume can mend whatever a crash left behind.
"""

import socket
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from bitmill.config.errors import InputError
from bitmill.runs import provenance
from bitmill.runs.checkpoints import load_checkpoint, save_checkpoint, weights_sha256
from bitmill.runs.events import Events
from bitmill.runs.files import json_bytes
from bitmill.runs.folder import Metrics, Status
from bitmill.training.job import Job
from bitmill.training.replica import Replica

_TRAINING_ONLY = ("optimizer", "users", "ledger")


@dataclass
class Ledger:
    """How far the run has come, and at what cost. All workers keep the same one."""

    step: int = 0
    history: list[Metrics] = field(default_factory=list)
    best: Metrics | None = None
    traffic: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    epoch_loss_sum: float = 0.0
    epoch_train_seconds: float = 0.0


class Recorder:
    def __init__(self, job: Job, replica: Replica) -> None:
        self._job, self._replica = job, replica
        self._attempt, self._folder = job.attempt, job.attempt.folder
        self._id = job.experiment.id(job.data_fingerprint)

    def resume(self) -> dict[str, Any] | None:
        """The last checkpoint, if there is one, after bringing the folder into line with it."""
        self._attempt.verify()
        last_file = self._folder.checkpoint_file("last")
        last = load_checkpoint(last_file) if last_file.exists() else None
        ledger = Ledger(**last["ledger"]) if last else Ledger()
        if last:
            if last["id"] != self._id:
                raise InputError(f"{last_file} belongs to the run {last['id']}, not to {self._id}.")
            self._save_if_best(last, ledger)
            if ledger.best:
                self.best_weights(ledger)  # Fail now rather than after the last epoch.
        lines = b"".join(json_bytes(metrics, indent=None) for metrics in ledger.history)
        self._attempt.write(self._folder.metrics_file, lines)
        self._note_attempt(ledger)
        self._summarize(ledger, last)
        experiment = self._job.experiment
        shown = [*experiment.recipe.ranking_metrics, "bytes/up"]
        self.events = Events(self._folder.path / "tensorboard", ledger.step, experiment.resolved(), shown)
        return last

    def _note_attempt(self, ledger: Ledger) -> None:
        device = self._replica.group.device
        hardware = {"host": socket.gethostname(), "processor": provenance.processor_name()}
        if device.type == "cuda":
            hardware["gpu"] = torch.cuda.get_device_name(device)
        current = {"versions": provenance.versions(), "hardware": hardware | asdict(self._job.placement)}
        known = (self._folder.summary() or {}).get("provenance", {})
        attempt = {"number": self._attempt.number, "started": provenance.now(), "first_step": ledger.step}
        attempts = [*known.get("attempts", []), attempt | current]
        self._attempt.update_summary(provenance=known | current | {"attempts": attempts})

    def report_progress(self, **progress: Any) -> None:
        self._attempt.write(self._folder.progress_file, json_bytes(progress), durable=False)

    def commit(self, ledger: Ledger, state: dict[str, Any], ends_epoch: bool) -> None:
        data = self._replica.data
        checkpoint = state | {
            "id": self._id,
            "step": ledger.step,
            "epoch": len(ledger.history),
            "experiment": self._job.experiment.resolved(),
            "recipe": self._replica.learner.description(),
            "data": {"classes": data.classes, "image_shape": data.image_shape} | asdict(data.normalization),
            "ledger": asdict(ledger),
        }
        if ends_epoch:
            scalars = {key: value for key, value in ledger.history[-1].items() if key != "step"}
            self.events.add(ledger.step, scalars)
        self.events.flush()
        save_checkpoint(self._attempt, "last", checkpoint)
        self._save_if_best(checkpoint, ledger)
        if ends_epoch:
            self._attempt.verify()
            with self._folder.metrics_file.open("ab") as file:
                file.write(json_bytes(ledger.history[-1], indent=None))
        self._summarize(ledger, checkpoint)

    def _save_if_best(self, checkpoint: dict[str, Any], ledger: Ledger) -> None:
        if ledger.best and ledger.best["step"] == ledger.step:
            kept = {key: value for key, value in checkpoint.items() if key not in _TRAINING_ONLY}
            save_checkpoint(self._attempt, "best", kept | {"metrics": ledger.best})

    def best_weights(self, ledger: Ledger) -> dict[str, Any]:
        best_file = self._folder.checkpoint_file("best")
        best = load_checkpoint(best_file)
        if ledger.best is None or (best["id"], best["step"]) != (self._id, ledger.best["step"]):
            raise InputError(f"{best_file} is not this run's best epoch. --fresh starts the run again.")
        return best["weights"]

    def _summarize(self, ledger: Ledger, checkpoint: dict[str, Any] | None) -> None:
        self._attempt.update_summary(
            epochs=len(ledger.history),
            steps=ledger.step,
            metrics=ledger.history[-1] if ledger.history else {},
            best=ledger.best,
            weights_sha256=weights_sha256(checkpoint["weights"]) if checkpoint else None,
        )

    def end(self, status: Status, ledger: Ledger, test: Metrics) -> None:
        self.events.add(ledger.step, test)
        self.events.flush()
        self._attempt.update_summary(
            status=status, metrics=(ledger.history[-1] if ledger.history else {}) | test
        )
