"""Early stopping by asynchronous successive halving.

A point trains to a rung and stops there, as an ordinary stopped run. The best share go on to the next.
All that it knows is in the run folders, so it keeps its place after any restart.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from bitmill.runs.folder import RunFolder
from bitmill.search.stopping import Budget, StoppingRule


class Halving(StoppingRule):
    def __init__(self, metric: str, mode: str, rungs: tuple[int, ...], reduction: int) -> None:
        super().__init__(metric, mode)
        self._rungs, self._reduction, self.first_rung = rungs, reduction, rungs[0]

    def _rung_scores(self, folder: RunFolder, final: float | None, has_failed: bool) -> tuple[float, ...]:
        """A finished run counts with its final score at the rungs that it was too short for."""
        lines = folder.metrics() if folder.summary() else []
        scores = [self._score_at(lines[rung - 1]) for rung in self._rungs if rung <= len(lines)]
        return tuple(scores if final is None else scores + [final] * (len(self._rungs) - len(scores)))

    def promotions(self, is_complete: bool) -> Iterator[tuple[RunFolder, int | None]]:
        # Baselines compete only with each other.
        brackets: dict[tuple[bool, Budget], list[RunFolder]] = defaultdict(list)
        for each in sorted(self.runs, key=lambda each: each in self.baselines):
            brackets[each in self.baselines, self.budgets.get(each, ())].append(each)
        for bracket in brackets.values():
            yield from self._promotions_among(bracket, is_complete)

    def _promotions_among(
        self, bracket: list[RunFolder], is_complete: bool
    ) -> Iterator[tuple[RunFolder, int | None]]:
        runs, rivals, found = self.runs, bracket, []
        for place, next_rung in enumerate((*self._rungs[1:], None)):
            arrived = [each for each in bracket if len(runs[each].scores) > place]
            is_complete &= all(len(runs[each].scores) > place or runs[each].has_failed for each in rivals)
            # Once nobody else can come, a remainder earns a place too, and so one point always finishes.
            places = (math.ceil if is_complete else math.floor)(len(arrived) / self._reduction)
            able = [each for each in arrived if not runs[each].has_failed]
            rivals = sorted(able, key=lambda each: -runs[each].scores[place])[:places]
            waiting = (each for each in rivals if runs[each].final is None)
            found.append([(each, next_rung) for each in waiting if len(runs[each].scores) == place + 1])
        return (promotion for at_rung in reversed(found) for promotion in at_rung)

    def eliminated(self, is_complete: bool) -> set[RunFolder]:
        """While any run can still move, none is."""
        held = {folder for folder, each in self.runs.items() if each.final is None and not each.has_failed}
        are_all_scored = all(self.runs[each].scores for each in held)
        return held if is_complete and are_all_scored and not any(self.promotions(True)) else set()
