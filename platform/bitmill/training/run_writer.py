"""The leading worker's writing to the run folder.

`last.pt` is the truth: it holds the train state and the best weights, and is committed first. The best
checkpoint, the metrics and the summary follow from it, so a resume can mend whatever a crash left behind.
"""

import shutil
import socket
from dataclasses import asdict
from typing import Any

import torch

from bitmill.config.errors import InputError
from bitmill.config.yaml_text import to_yaml
from bitmill.models.origin import is_non_commercial, licence_sentence
from bitmill.recipes.recipe import Predictions
from bitmill.runs import provenance
from bitmill.runs.checkpoints import best_checkpoint, load_newest, save_checkpoint, weights_sha256
from bitmill.runs.correctness import Packed, file_content, with_groups
from bitmill.runs.details_file import DETAILS_FILE, Details
from bitmill.runs.files import json_bytes
from bitmill.runs.folder import Metrics, Status
from bitmill.runs.image_record import RECORD_FILE
from bitmill.runs.user_files import users_folder
from bitmill.tf32 import float32_convolutions
from bitmill.training import run_details
from bitmill.training.diagnosis import learning_warnings
from bitmill.training.job import Job
from bitmill.training.replicas.replica import Replica
from bitmill.training.train_state import TrainState, ended_by
from bitmill.weights.model_file import model_file


class RunWriter:
    def __init__(self, job: Job, replica: Replica) -> None:
        self._job, self._replica = job, replica
        self._attempt, self._folder = job.attempt, job.attempt.folder
        self._id, self._settings = self._folder.id, job.experiment.checkpoints
        self._best: dict[str, Any] | None = None
        """The content of the best checkpoint."""

    def resume(self) -> dict[str, Any] | None:
        """The last checkpoint, if there is one, after bringing the folder into line with it."""
        from bitmill.runs.events import Events  # TensorBoard is slow to import, and only a leader needs it.

        self._attempt.verify()
        last, notice = load_newest(self._folder)
        state = TrainState(**last["ledger"]) if last else TrainState()
        self._model_bytes = last["model_bytes"] if last else None
        if last:
            if last["id"] != self._id:
                file = self._folder.checkpoint_file("last")
                raise InputError(f"{file} belongs to the run {last['id']}, not to {self._id}.")
            if not self._folder.checkpoint_file("last").exists():
                save_checkpoint(self._attempt, "last", last)
            self._best = last["earlier_best"]
            self._save_copies(last, state)
            if self._best and last["earlier_best"]:
                save_checkpoint(self._attempt, "best", self._best)
        self._attempt.write(self._folder.metrics_file, _json_lines(state.history))
        if self._job.experiment.validation.per_epoch > 1:
            self._attempt.write(self._folder.mid_epoch_file, _json_lines(state.mid_epoch))
        self._attempt.write(self._folder.path / RECORD_FILE, self._replica.data.record.file_content(self._id))
        self._note_attempt(state, notice)
        self._summarize(state, last)
        experiment = self._job.experiment
        self.events = Events(self._attempt, state.step, experiment.counted())
        self.events.add_text(state.step, command=self._job.command, settings=to_yaml(experiment.resolved()))
        return last

    def _note_attempt(self, state: TrainState, notice: str | None) -> None:
        device = self._replica.group.device
        hardware = {"host": socket.gethostname(), "processor": provenance.processor_name()}
        if device.type == "cuda":
            hardware["gpu"] = torch.cuda.get_device_name(device)
            hardware["float32_convolutions"] = float32_convolutions(device)
        current = {"versions": provenance.versions(), "hardware": hardware | asdict(self._job.placement)}
        summary = self._folder.summary() or {}
        known = summary.get("provenance", {})
        attempt = {"number": self._attempt.number, "started": provenance.now(), "first_step": state.step}
        attempts = [*known.get("attempts", []), attempt | {"command": self._job.command} | current]
        notices, origin = summary.get("notices", []), self._job.experiment.weights_origin
        if origin and is_non_commercial(origin) and licence_sentence(origin) not in notices:
            notices = [*notices, licence_sentence(origin)]
        self._attempt.update_summary(
            provenance=known | current | {"attempts": attempts},
            origin=origin,
            notices=notices + ([notice] if notice else []),
        )

    def report_progress(self, **progress: Any) -> None:
        self._attempt.write(self._folder.progress_file, json_bytes(progress), durable=False)

    def commit(self, state: TrainState, replica_state: dict[str, Any], new_line: Metrics | None) -> None:
        checkpoint = replica_state | {
            "id": self._id,
            "step": state.step,
            "epoch": (state.step - 1) // self._replica.steps_per_epoch + 1,
            "experiment": self._job.experiment.for_run_folder(),
            "recipe": self._replica.learner.low_bit.description(),
            "data": self._replica.data.description(),
            "origin": self._job.experiment.weights_origin,
            "ledger": vars(state),
        }
        if state.best is None or state.best["step"] == state.step:  # These are the weights to export.
            self._model_bytes = len(model_file(self._replica.eval_model, self._job.experiment, checkpoint))
        checkpoint["model_bytes"] = self._model_bytes
        checkpoint["earlier_best"] = self._best if state.best and state.best["step"] < state.step else None
        if new_line:
            self.events.add(state.step, {key: value for key, value in new_line.items() if key != "step"})
        self.events.flush()
        if self._settings.enabled:
            save_checkpoint(self._attempt, "last", checkpoint)
        self._save_copies(checkpoint, state)
        if new_line:
            self._attempt.verify()
            ends_epoch = bool(state.history) and new_line is state.history[-1]
            with (self._folder.metrics_file if ends_epoch else self._folder.mid_epoch_file).open(
                "ab"
            ) as file:
                file.write(_json_lines([new_line]))
        self._summarize(state, checkpoint)

    def _save_copies(self, checkpoint: dict[str, Any], state: TrainState) -> None:
        """The best and the periodic checkpoint, if this step's is one."""
        epochs, every = len(state.history), self._settings.every_epochs
        if every and epochs and epochs % every == 0 and state.history[-1]["step"] == state.step:
            save_checkpoint(self._attempt, f"epoch-{epochs:04}", checkpoint)
        if state.best and state.best["step"] == state.step:
            self._best = best_checkpoint(checkpoint)
            if self._best and self._settings.enabled:
                save_checkpoint(self._attempt, "best", self._best)

    def best_weights(self) -> dict[str, Any] | None:
        return self._best and self._best["weights"]

    def _summarize(self, state: TrainState, checkpoint: dict[str, Any] | None) -> None:
        self._attempt.update_summary(
            epochs=len(state.history),
            steps=state.step,
            metrics=state.history[-1] if state.history else {},
            best=state.best,
            warnings=self._warnings(state, state.history[-1] if state.history else {}),
            model_bytes=self._model_bytes,
            layers=self._replica.learner.low_bit.layer_schedule(),
            has_checkpoints=self._settings.enabled and checkpoint is not None,
            weights_sha256=weights_sha256(checkpoint["weights"]) if checkpoint else None,
        )

    def write_details(self, predictions: Predictions | None) -> None:
        """After the test, when the replica has the weights to export."""
        data, owned, network = self._replica.data, self._replica.owned, self._replica.eval_model.network
        details: Details = {"classes": list(data.classes), "layers": run_details.stored_layers(network)}
        if len(owned) > 1 and data.classes:
            details |= run_details.describe_users(data.train, owned)
        if predictions:
            details["confusion"] = run_details.cells(predictions.labels, predictions.predicted)
            is_users_own = getattr(self._job.experiment.data, "root", None) is not None
            details["mistakes"] = run_details.confident_mistakes(data.val, predictions, is_users_own)
        self._attempt.write(self._folder.path / DETAILS_FILE, json_bytes(details, indent=None), durable=False)

    def end(self, status: Status, state: TrainState, test: Metrics, test_correct: Packed | None) -> None:
        self.events.add(state.step, test)
        self.events.flush()
        metrics = (state.history[-1] if state.history else {}) | test
        warnings = self._warnings(state, metrics)
        if status == "finished" and not self._replica.learner.low_bit.is_whole():
            warnings.append(
                "It ended before all of its layers were binary, so its scores and size are those of a partly "
                "float model. Raise max_bytes, or lower epochs_per_layer."
            )
        elif status == "finished" and not state.warnings():
            data, source = self._replica.data, self._replica.source
            warnings += learning_warnings(self._job.experiment, data, state, source, test_correct)
        if test_correct:
            data = self._replica.data
            splits = {
                "val": with_groups(state.best_correct, data.val.groups),
                "test": with_groups(test_correct, data.test.groups),
            }
            self._attempt.write(self._folder.correct_file, file_content(splits))
        self._attempt.update_summary(
            status=status, metrics=metrics, warnings=warnings, ended_by=ended_by(self._job.experiment, state)
        )
        if status == "finished":
            self._folder.checkpoint_file("previous").unlink(missing_ok=True)
            shutil.rmtree(users_folder(self._folder), ignore_errors=True)

    def _warnings(self, state: TrainState, metrics: Metrics) -> list[str]:
        return (
            state.warnings() + self._replica.learner.warnings + self._job.experiment.recipe.warnings(metrics)
        )


def _json_lines(lines: list[Metrics]) -> bytes:
    return b"".join(json_bytes(line, indent=None) for line in lines)
