"""The leading worker's writing to the run folder.

`last.pt` is the truth: it holds the ledger, and is committed first. The best checkpoint, the
metrics and the summary follow from it, so a resume can mend whatever a crash left behind.
"""

import copy
import socket
from dataclasses import asdict
from typing import Any

import torch

from bitmill.config.errors import InputError
from bitmill.config.yaml_text import to_yaml
from bitmill.runs import provenance
from bitmill.runs.checkpoints import judged_weights, load_checkpoint, save_checkpoint, weights_sha256
from bitmill.runs.events import Events
from bitmill.runs.files import json_bytes
from bitmill.runs.folder import Metrics, Status
from bitmill.training.job import Job
from bitmill.training.ledger import Ledger
from bitmill.training.model_file import model_file
from bitmill.training.replica import Replica

_TRAINING_ONLY = ("optimizer", "users", "exchange", "ledger", "ema_weights")


class Recorder:
    def __init__(self, job: Job, replica: Replica) -> None:
        self._job, self._replica = job, replica
        self._attempt, self._folder = job.attempt, job.attempt.folder
        self._id, self._settings = self._folder.id, job.experiment.checkpoints
        self._unsaved_best: dict[str, Any] | None = None

    def resume(self) -> dict[str, Any] | None:
        """The last checkpoint, if there is one, after bringing the folder into line with it."""
        self._attempt.verify()
        last_file = self._folder.checkpoint_file("last")
        last = load_checkpoint(last_file) if last_file.exists() else None
        ledger = Ledger(**last["ledger"]) if last else Ledger()
        self._model_bytes = last["model_bytes"] if last else None
        if last:
            if last["id"] != self._id:
                raise InputError(f"{last_file} belongs to the run {last['id']}, not to {self._id}.")
            self._save_copies(last, ledger)
            if ledger.best:
                self.best_weights(ledger)  # Fail now rather than after the last epoch.
        self._attempt.write(self._folder.metrics_file, _json_lines(ledger.history))
        if self._job.experiment.validation.per_epoch > 1:
            self._attempt.write(self._folder.mid_epoch_file, _json_lines(ledger.mid_epoch))
        self._note_attempt(ledger)
        self._summarize(ledger, last)
        experiment = self._job.experiment
        shown = [*experiment.recipe.ranking_metrics, "bytes/up"]
        self.events = Events(self._attempt, ledger.step, experiment.resolved(), shown)
        self.events.add_text(ledger.step, command=self._job.command, settings=to_yaml(experiment.resolved()))
        return last

    def _note_attempt(self, ledger: Ledger) -> None:
        device = self._replica.group.device
        hardware = {"host": socket.gethostname(), "processor": provenance.processor_name()}
        if device.type == "cuda":
            hardware["gpu"] = torch.cuda.get_device_name(device)
        current = {"versions": provenance.versions(), "hardware": hardware | asdict(self._job.placement)}
        known = (self._folder.summary() or {}).get("provenance", {})
        attempt = {"number": self._attempt.number, "started": provenance.now(), "first_step": ledger.step}
        attempts = [*known.get("attempts", []), attempt | {"command": self._job.command} | current]
        self._attempt.update_summary(provenance=known | current | {"attempts": attempts})

    def report_progress(self, **progress: Any) -> None:
        self._attempt.write(self._folder.progress_file, json_bytes(progress), durable=False)

    def commit(self, ledger: Ledger, state: dict[str, Any], new_line: Metrics | None) -> None:
        checkpoint = state | {
            "id": self._id,
            "step": ledger.step,
            "epoch": (ledger.step - 1) // self._replica.steps_per_epoch + 1,
            "experiment": self._job.experiment.for_run_folder(),
            "recipe": self._replica.learner.description(),
            "data": self._replica.data.description(),
            "ledger": vars(ledger),
        }
        if ledger.best is None or ledger.best["step"] == ledger.step:  # These are the weights to export.
            self._model_bytes = len(model_file(self._replica.judged, self._job.experiment, checkpoint))
        checkpoint["model_bytes"] = self._model_bytes
        if new_line:
            self.events.add(ledger.step, {key: value for key, value in new_line.items() if key != "step"})
        self.events.flush()
        if self._settings.enabled:
            save_checkpoint(self._attempt, "last", checkpoint)
        self._save_copies(checkpoint, ledger)
        if new_line:
            self._attempt.verify()
            ends_epoch = bool(ledger.history) and new_line is ledger.history[-1]
            with (self._folder.metrics_file if ends_epoch else self._folder.mid_epoch_file).open(
                "ab"
            ) as file:
                file.write(_json_lines([new_line]))
        self._summarize(ledger, checkpoint)

    def _save_copies(self, checkpoint: dict[str, Any], ledger: Ledger) -> None:
        """The best and the periodic checkpoint, if this step's is one."""
        epochs, every = len(ledger.history), self._settings.every_epochs
        if every and epochs and epochs % every == 0 and ledger.history[-1]["step"] == ledger.step:
            save_checkpoint(self._attempt, f"epoch-{epochs:04}", checkpoint)
        if ledger.best and ledger.best["step"] == ledger.step:
            weights = judged_weights(checkpoint)
            if self._settings.enabled:
                kept = {key: value for key, value in checkpoint.items() if key not in _TRAINING_ONLY}
                save_checkpoint(self._attempt, "best", kept | {"weights": weights, "metrics": ledger.best})
            else:
                self._unsaved_best = copy.deepcopy(weights)

    def best_weights(self, ledger: Ledger) -> dict[str, Any]:
        if self._unsaved_best:
            return self._unsaved_best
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
            warnings=self._warnings(ledger, ledger.history[-1] if ledger.history else {}),
            model_bytes=self._model_bytes,
            has_checkpoints=self._settings.enabled and checkpoint is not None,
            weights_sha256=weights_sha256(checkpoint["weights"]) if checkpoint else None,
        )

    def end(self, status: Status, ledger: Ledger, test: Metrics) -> None:
        self.events.add(ledger.step, test)
        self.events.flush()
        metrics = (ledger.history[-1] if ledger.history else {}) | test
        self._attempt.update_summary(status=status, metrics=metrics, warnings=self._warnings(ledger, metrics))

    def _warnings(self, ledger: Ledger, metrics: Metrics) -> list[str]:
        return ledger.warnings() + self._job.experiment.recipe.warnings(metrics)


def _json_lines(lines: list[Metrics]) -> bytes:
    return b"".join(json_bytes(line, indent=None) for line in lines)
