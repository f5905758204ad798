"""Early stopping by asynchronous successive halving.

A point trains to a rung and stops there, as an ordinary stopped run. The best share go on to the next.
All that it knows is in the run folders, so it keeps its place after any restart.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from bitmill.report.ranking import score, score_at
from bitmill.runs.folder import RunFolder


@dataclass(frozen=True)
class RungScores:
    """Of one run. Higher scores are better."""

    scores: tuple[float, ...] = ()
    """At each rung that it has reached."""
    final: float | None = None
    """If it is finished. It then counts with this at the rungs that it was too short for."""
    is_out: bool = False
    """Whether it failed in this launch, so that no rung waits for it."""


@dataclass(frozen=True)
class Halving:
    rungs: tuple[int, ...]
    reduction: int
    metric: str
    mode: str
    scores_by_run: dict[RunFolder, RungScores] = field(default_factory=dict)
    baselines: set[RunFolder] = field(default_factory=set)
    """They compete only with each other, so that one finishes for the report to compare with."""

    def look_at(self, folder: RunFolder, has_failed: bool = False) -> RungScores:
        summary, sign = folder.summary(), 1 if self.mode == "max" else -1
        lines = folder.metrics() if summary and self.rungs else []
        scores = tuple(
            sign * score_at(lines[rung - 1], self.metric) for rung in self.rungs if rung <= len(lines)
        )
        final = score(summary, self.metric) if summary and summary["status"] == "finished" else None
        if final is not None:
            scores += (sign * final,) * (len(self.rungs) - len(scores))
        self.scores_by_run[folder] = RungScores(scores, None if final is None else sign * final, has_failed)
        return self.scores_by_run[folder]

    def promotions(self, is_complete: bool) -> Iterator[tuple[RunFolder, int | None]]:
        """The runs that have earned more epochs, the furthest first, each with its next rung if it has one.

        `is_complete` says that no more points will come.
        """
        for is_baseline in (False, True):
            bracket = [each for each in self.scores_by_run if (each in self.baselines) == is_baseline]
            yield from self._promotions_among(bracket, is_complete)

    def _promotions_among(
        self, bracket: list[RunFolder], is_complete: bool
    ) -> Iterator[tuple[RunFolder, int | None]]:
        rivals, found = bracket, []
        for place, next_rung in enumerate((*self.rungs[1:], None) if self.rungs else ()):
            arrived = [each for each in bracket if len(self.scores_by_run[each].scores) > place]
            is_complete &= all(
                len(self.scores_by_run[each].scores) > place or self.scores_by_run[each].is_out
                for each in rivals
            )
            # Once nobody else can come, a remainder earns a place too, and so one point always finishes.
            places = (
                math.ceil(len(arrived) / self.reduction) if is_complete else len(arrived) // self.reduction
            )
            able = [each for each in arrived if not self.scores_by_run[each].is_out]
            rivals = sorted(able, key=lambda each: -self.scores_by_run[each].scores[place])[:places]
            waiting = (each for each in rivals if self.scores_by_run[each].final is None)
            found.append(
                [(each, next_rung) for each in waiting if len(self.scores_by_run[each].scores) == place + 1]
            )
        return (promotion for at_rung in reversed(found) for promotion in at_rung)
