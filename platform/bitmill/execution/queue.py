"""Handing out runs to whoever has room, with their probes first and lost ones again."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from bitmill.config.errors import InputError
from bitmill.execution.progress import SweepProgress
from bitmill.planning.plan import Plan
from bitmill.planning.probes import informed
from bitmill.runs.attempt import claim
from bitmill.runs.folder import RunFolder

log = logging.getLogger(__name__)


class Course(ABC):
    @abstractmethod
    def wanted(self) -> Iterator[Plan]:
        """The runs to train, the most urgent first, as things stand. It is asked again and again."""

    @abstractmethod
    def label(self, plan: Plan) -> str: ...

    @abstractmethod
    def ended(self, plan: Plan, has_failed: bool) -> None: ...


class Queue:
    """Each wanted stretch of a run is tried once. With `probes_only`, the runs themselves are left."""

    def __init__(self, course: Course, board: SweepProgress, probes_only: bool = False) -> None:
        self._course, self.board, self._probes_only = course, board, probes_only
        self.errors: dict[RunFolder, str] = {}
        self._tried: set[tuple[RunFolder, int | None]] = set()
        self._lost: set[RunFolder] = set()
        self._losses: Counter[tuple[RunFolder, int]] = Counter()

    def ready(self, accepts: Callable[[Plan], bool] = lambda _: True) -> tuple[Plan, str] | None:
        """The next run that can start, and its label."""
        for wanted in self._course.wanted():
            if self._is_open(wanted):
                for plan, label in self._startable(wanted):
                    if accepts(plan):
                        return replace(plan, was_lost=plan.folder in self._lost), label
        return None

    def _is_open(self, plan: Plan) -> bool:
        folder = plan.folder
        return not (
            (folder, plan.until_epoch) in self._tried or folder in self.board.running or folder in self.errors
        )

    def _startable(self, plan: Plan) -> Iterator[tuple[Plan, str]]:
        if known := informed(plan):
            yield from () if self._probes_only else [(known, self._course.label(plan))]
            return
        for layer, probe in plan.probe_plans().items():
            if cause := self.errors.get(probe.folder):
                self.errors[plan.folder] = f"its probe run for {layer}, {probe.folder.path}, failed: {cause}"
                self._course.ended(plan, has_failed=True)
                return
            if self._is_open(probe) and not probe.folder.finished_summary():
                yield probe, f"probe of {layer}"

    def start(self, plan: Plan, label: str) -> None:
        self._tried.add((plan.folder, plan.until_epoch))
        self.board.running[plan.folder] = label

    def end(self, plan: Plan, error: str | None = None, is_lost: bool = False) -> None:
        """`error` is one that the run's own folder may not tell of. `is_lost`: its process died."""
        folder, summary = plan.folder, plan.folder.summary() or plan.blank_summary()
        label = self.board.running.pop(folder)
        if is_lost and summary["status"] != "finished":
            self._lost.add(folder)
            self._losses[folder, summary["steps"]] += 1
            if self._losses[folder, summary["steps"]] <= plan.experiment.max_restarts:
                log.warning(
                    "The process of %s (%s) died. It goes on from its last checkpoint.", folder.id, label
                )
                self._tried.remove((folder, plan.until_epoch))
                return
        if summary["status"] != "finished" and (error or summary["status"] == "failed"):
            self.errors[folder] = error or summary["error"]
            if is_lost:
                with suppress(InputError, OSError), claim(folder) as attempt:  # Unless another launch has it.
                    attempt.update_summary(**summary | {"status": "failed", "error": error})
            summary |= {"status": "failed", "error": self.errors[folder]}
        self.board.ended.append((label, summary))
        self._course.ended(plan, has_failed=folder in self.errors)
