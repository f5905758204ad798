"""What every early-stopping rule provides. A rule decides on each point's first seed alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bitmill.report.analysis.ranking import score, score_at
from bitmill.runs.folder import Metrics, RunFolder

Budget = tuple[object, ...]
"""The values of the settings that say how many labels a run gets, and which images score it."""


@dataclass(frozen=True)
class RungScores:
    """Of one run. Higher scores are better."""

    scores: tuple[float, ...] = ()
    """At each epoch where the rule has held it."""
    final: float | None = None
    """Its score, if it is finished."""
    has_failed: bool = False
    """In this command, so that nothing waits for it."""


class StoppingRule:
    """This class itself stops no run."""

    first_rung: int | None = None
    """The epoch to which a new run trains."""

    def __init__(self, metric: str, mode: str) -> None:
        self.metric, self.sign = metric, 1 if mode == "max" else -1
        self.runs: dict[RunFolder, RungScores] = {}
        self.baselines: set[RunFolder] = set()
        """One of them must finish, for the report to compare with."""
        self.budgets: dict[RunFolder, Budget] = {}
        """Runs compete only with those of the same, or the small budgets would all lose."""

    def add(self, folder: RunFolder, config: dict[str, Any], budget: Budget) -> None:
        self.budgets[folder] = budget
        self.update(folder)

    def update(self, folder: RunFolder, has_failed: bool = False) -> None:
        summary = folder.finished_summary()
        value = score(summary, self.metric) if summary else None
        final = None if value is None else self.sign * value
        has_failed |= summary is not None and final is None  # It will never have a score.
        self.runs[folder] = RungScores(self._rung_scores(folder, final, has_failed), final, has_failed)

    def _score_at(self, line: Metrics) -> float:
        return -math.inf if (value := score_at(line, self.metric)) is None else self.sign * value

    def _rung_scores(self, folder: RunFolder, final: float | None, has_failed: bool) -> tuple[float, ...]:
        return ()

    def follows(self, folder: RunFolder) -> bool:
        """Whether `should_stop` must hear of each of this run's epochs."""
        return False

    def should_stop(self, folder: RunFolder, line: Metrics) -> bool:
        return False

    def promotions(self, is_complete: bool) -> Iterator[tuple[RunFolder, int | None]]:
        """The runs that have earned more epochs, the furthest first, each with its next rung if it has one.

        `is_complete` says that no more points will come.
        """
        return iter(())

    def eliminated(self, is_complete: bool) -> set[RunFolder]:
        """The runs that stay stopped for good."""
        return set()
