"""A search for a file: train, round, export, measure, and then test."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bitmill import readable
from bitmill.config.errors import InputError
from bitmill.config.minimize_settings import BASELINE, Setting
from bitmill.costs import DOWNLOAD_BYTES, LATENCY, MODEL_BYTES
from bitmill.deployment.card import write_card, write_own_card
from bitmill.deployment.exporting import export_weights
from bitmill.experiment.schema import Experiment
from bitmill.labels.disagreements import write_sheet
from bitmill.runs.errors import ExportFailed
from bitmill.runs.folder import RunFolder, run_id
from bitmill.runs.provenance import hardware_name
from bitmill.search.minimize.file.evidence import FileEvidence
from bitmill.search.minimize.file.files import Exported, time_files
from bitmill.search.minimize.file.plan import FilePlan
from bitmill.search.minimize.file.procedure import File, Procedure
from bitmill.search.minimize.file.result import Progress, describe_plan, describe_result
from bitmill.search.minimize.file.runs import Round, Runs
from bitmill.search.minimize.search import Search, Trainer, write_experiments
from bitmill.weights.reader import read_weights

BASELINE_FILE, CARD_FILE = "baseline.onnx", "answer.md"

log = logging.getLogger(__name__)


class _Stopped(Exception):
    """By a signal, or by `max_minutes`."""


class FileSearch(Search):
    def __init__(self, planned: FilePlan) -> None:
        super().__init__(planned.request)
        self.planned, self._progress = planned, Progress(Runs(planned))
        self._runs, self._files = self._progress.runs, self._progress.files

    def describe_plan(self) -> dict[str, Any]:
        return describe_plan(self._runs)

    def describe(self, status: str) -> dict[str, Any]:
        return describe_result(self._progress, status)

    def run(self, trainer: Trainer) -> bool:
        try:
            procedure = self._search(trainer)
        except _Stopped:
            return False
        self.request.require_same_images()
        procedure.conclude()
        return True

    def _search(self, trainer: Trainer) -> Procedure:
        planned, goal, files = self.planned, self.planned.goal, self.planned.files
        self._train(trainer, [BASELINE])
        may_do = goal.seeks_accuracy and planned.may_fit(BASELINE)
        if may_do and (alone := self._measure(trainer, [])).fitting:
            return alone
        # The longest first, since their own copies wait for them.
        quick = sorted(
            (each for each in planned.names if not files[each].is_fallback),
            key=lambda each: files[each].is_copy,
        )
        if quick and files[quick[0]].is_copy:  # The others would only wait for the statistics that it takes.
            self._train(trainer, quick[:1])
        self._train(trainer, quick)
        procedure = self._measure(trainer, quick)
        slow = [
            each
            for each in planned.names
            if each not in quick and procedure.could_gain_from(files[each].expected)
        ]
        if not slow:
            return procedure
        self._train(trainer, slow)
        return self._measure(trainer, quick + slow)

    def _show(self, stage: str, names: Iterable[str]) -> None:
        self._progress.stage, self._progress.training = stage, list(names)
        self.keep(self.describe("running"))

    def _train(self, trainer: Trainer, names: list[str]) -> None:
        """The cores are shared among all of them, finished or not, so that threads, and bits, stay."""

        def show() -> None:
            self._show("search", filter(self._runs.is_open, names))

        if any(map(self._runs.is_open, names)):
            show()
            trainer.train(Round(self._runs, names, self.planned.at_once_of(names), show))
        if any(map(self._runs.is_open, names)):
            raise _Stopped

    def _measure(self, trainer: Trainer, names: list[str]) -> Procedure:
        """On validation alone."""
        planned, progress, logits = self.planned, self._progress, {}
        if progress.stage:
            log.info("Exporting %s, and scoring each on validation.", readable.count(len(names) + 1, "file"))
        for name in sorted((BASELINE, *names), key=lambda each: planned.files[each].network.name != BASELINE):
            if trainer.is_stopped:
                raise _Stopped
            if progress.stage:
                self._show("measuring", [name])
            if self._export(name):
                logits[name] = self._files[name].logits("val")
        costs = {name: self._files[name].sizes(planned.asked_costs) for name in logits}
        if LATENCY.name in planned.asked_costs:
            trainer.end_ray()
            for name, figure in self._milliseconds(list(logits)).items():
                costs[name][LATENCY.name] = figure
        files = (File(name, planned.files[name].network.name, costs[name], logits[name]) for name in logits)
        progress.evidence = FileEvidence(planned, self._files, costs, self.record)
        progress.procedure = Procedure(planned.goal, planned.cost, progress.evidence, files)
        return progress.procedure

    def _export(self, name: str) -> bool:
        run, summary = self._runs.run(name), self._runs.summary(name)
        if run and summary and name not in self._files:
            try:
                self._files[name] = Exported.of(self.request, run, summary)
            except ExportFailed as error:
                if name == BASELINE:
                    remedy = "minimize.seeds=5 asks for a claim about the method, which needs none."
                    raise InputError(f"the baseline has no ONNX file: {error} {remedy}") from None
                self._progress.export_errors[name] = str(error)
        return name in self._files

    def _milliseconds(self, names: list[str]) -> dict[str, float]:
        """Kept, so that the same command gives the same answer. Those of a busy machine, until it is idle."""
        files, known = [self._files[name] for name in names], self.record.latencies
        timed = {"files": {name: self._files[name].sha256 for name in names}, "machine": hardware_name()}
        when_idle, when_busy = run_id(timed), run_id(timed | {"busy": True})
        if when_idle not in known:
            figures, was_busy = time_files(files)
            known.setdefault(when_busy if was_busy else when_idle, dict(zip(names, figures, strict=True)))
            self.record.write(self.request.home)
        self._progress.was_busy = when_idle not in known
        return {name: (known.get(when_idle) or known[when_busy])[name] or 0.0 for name in names}

    def write_answer(self, folder: Path, result: dict[str, Any]) -> dict[str, str]:
        file, cost = self._files[name := result["answer"]["name"]], self.planned.cost

        def run_of(name: str) -> tuple[Setting, Experiment, RunFolder]:
            run = self._runs.run(name)
            assert run
            return self.planned.files[name].setting, run.experiment, run.folder

        write_experiments(folder, name, result["sentence"], run_of)
        (folder / "answer.onnx").write_bytes(file.content)
        (folder / "answer.onnx.gz").write_bytes(file.download)
        model = "answer.onnx.gz" if cost == DOWNLOAD_BYTES.name else "answer.onnx"
        names = {"answer": "answer.yaml", "model": model, "download": "answer.onnx.gz"}
        if file.run.experiment.own_onnx:
            card = write_own_card(folder / model, self.request.classes, result["sentence"], file.scores())
            return names | {"card": card.rename(folder / CARD_FILE).name}
        weights = read_weights(file.run.folder.path)
        if cost == MODEL_BYTES.name:
            names["weights"] = "answer.safetensors"
            export_weights(weights, folder / names["weights"], file.run.overrides, warns=False)
        card = write_card(folder / model, weights, claim=result["sentence"], scores=file.scores())
        return names | {"card": card.rename(folder / CARD_FILE).name}

    def write_others(self, folder: Path) -> dict[str, str]:
        (folder / BASELINE_FILE).write_bytes(self._files[BASELINE].content)
        procedure, evidence, photos = self._progress.procedure, self._progress.evidence, self.planned.photos
        if not (procedure and evidence and photos and procedure.to_label):
            return {"baseline": BASELINE_FILE}
        data = self.request.planner.data(self.request.baseline.experiment)
        page = write_sheet(
            evidence.sheet, photos, [each - evidence.labelled for each in procedure.to_label], data
        )
        return {"baseline": BASELINE_FILE, "to_label": evidence.sheet.name, "photos_to_label": page.name}
