"""Which runs decide the answer: a search on validation, then one confirmation on the test split.

The confirmation tests a frozen list in order, and stops at the first failure. A false claim must therefore
pass the first setting that truly loses too much. That has a chance of `alpha` at most after any search.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from bitmill.config.minimize_settings import BASELINE, MOST_SEEDS, MinimizeSettings
from bitmill.runs.correctness import Correct
from bitmill.search.minimize.savings import is_cheaper
from bitmill.stats.lost_class import lost_class_of_seeds
from bitmill.stats.paired import Groups, PairedDifference
from bitmill.stats.ranking import pareto_front
from bitmill.stats.seeds import ROUNDING
from bitmill.stats.weights import Classes, image_weights

Stage = Literal["screening", "search", "confirmation"]
ResultT = TypeVar("ResultT")


class Trial(NamedTuple):
    setting: str
    seed: int


class Collapse(NamedTuple):
    seed: int
    split: str
    difference: float


@dataclass(frozen=True)
class Step:
    """Trials that must have ended before the procedure goes on."""

    stage: Stage
    trials: list[Trial]
    needs_costs: bool = False
    """Whether `Evidence.cost` will be asked of them."""


Steps = Generator[Step, None, ResultT]


class Evidence(Protocol):
    def correct(self, trial: Trial, split: str) -> Correct | None:
        """None if it failed, which the baseline's trials never do."""

    def groups(self, split: str) -> Groups | None: ...

    def labels(self, split: str) -> NDArray[np.int64]: ...

    def cost(self, trial: Trial) -> float | None: ...

    def freeze(self, candidates: list[str]) -> list[str]:
        """Called before any test score is read. Returns the list that this search froze first."""


def rungs_by_cost(costs: Mapping[str, float]) -> list[list[str]]:
    """The dearest first. The settings of one rung stay in the order in which they were given."""
    rungs: list[list[str]] = []
    for name in sorted(costs, key=lambda each: -costs[each]):
        if rungs and not is_cheaper(costs[name], costs[rungs[-1][0]]):
            rungs[-1].append(name)
        else:
            rungs.append([name])
    return [[name for name in costs if name in rung] for rung in rungs]


def seed_ranges(settings: MinimizeSettings, first: int) -> tuple[range, range]:
    """Those of the search, and those of the confirmation, which no search from the same `first` reaches."""
    fresh = first + MOST_SEEDS
    return range(first, first + settings.search_seeds), range(fresh, fresh + settings.fresh_seeds)


def fewest_runs(settings: MinimizeSettings, screened: int) -> int:
    """With which one setting is probed and confirmed."""
    return max(screened - 1, 0) + 2 * settings.search_seeds + 2 * settings.fresh_seeds


class Procedure:
    def __init__(self, settings: MinimizeSettings, first_seed: int, evidence: Evidence) -> None:
        self._settings, self._evidence = settings, evidence
        self.search_seeds, self.fresh_seeds = seed_ranges(settings, first_seed)
        self.trials: dict[Trial, Stage] = {}
        """All that it has asked for."""
        self.screened: dict[str, float] = {}
        """Each setting's validation difference with the first seed alone."""
        self.probes: dict[str, PairedDifference | None] = {}
        """On validation. None for a setting in which a seed failed."""
        self.tests: dict[str, PairedDifference | None] = {}
        self.collapses: dict[str, Collapse] = {}
        """The worst run of each setting that had one, which its other seeds cannot make up for."""
        self.lost_classes: dict[str, int] = {}
        """The class of each setting that is shown to lose one, on either split."""
        self.frozen: list[str] = []
        self.answer: str | None = None
        self.is_out_of_runs = False

    def of_ladder(self, rungs: list[list[str]]) -> Iterator[Step]:
        candidates = yield from self._search(rungs)
        self.frozen = self._evidence.freeze(candidates)
        for name in self.frozen:
            self.tests[name] = yield from self._compare(name, "confirmation", self.fresh_seeds, "test")
            if not self.is_confirmed(name):
                return
            self.answer = name

    def of_space(self, names: list[str]) -> Iterator[Step]:
        """For settings without an order. One run of each finds those that no cheaper one beats."""
        baseline, *trials = (Trial(name, self.search_seeds[0]) for name in (BASELINE, *names))
        yield self._step("screening", [baseline, *trials], needs_costs=True)
        reference, dearest = self._evidence.correct(baseline, "val"), self._evidence.cost(baseline)
        assert reference is not None and dearest is not None
        points: dict[str, tuple[float, float]] = {}
        weights = image_weights(len(reference), self._classes("val"))
        for trial in trials:
            if (correct := self._evidence.correct(trial, "val")) is not None:
                difference = 100 * float((weights * correct).mean() - (weights * reference).mean())
                self.screened[trial.setting] = difference
                if (cost := self._evidence.cost(trial)) and is_cheaper(cost, dearest):
                    points[trial.setting] = cost, difference
        front = [list(points)[place] for place in pareto_front(list(points.values()))]
        # Of settings that cost about the same, the most accurate is tried first.
        yield from self.of_ladder(rungs_by_cost({name: points[name][0] for name in reversed(front)}))

    def is_confirmed(self, name: str) -> bool:
        found = None if self._is_ruled_out(name) else self.tests.get(name)
        return found is not None and found.lower_bound(self._settings.alpha) > -self._settings.tolerance

    @property
    def claimed_loss(self) -> float | None:
        """The most that the answer's typical seed loses, at the confidence. Negative for a gain.

        A setting that is the answer only because the next one failed can claim no more than the tolerance.
        Its own bound would be a second chance to be wrong.
        """
        if not (found := self.tests.get(self.answer or "")):
            return None
        is_last = self.answer == self.frozen[-1]
        return -found.lower_bound(self._settings.alpha) if is_last else self._settings.tolerance

    def is_promising(self, name: str) -> bool:
        """The other half of the tolerance is left for the confirmation's uncertainty."""
        found = None if self._is_ruled_out(name) else self.probes.get(name)
        return found is not None and found.mean >= -self._settings.tolerance / 2 - ROUNDING

    def _is_ruled_out(self, name: str) -> bool:
        return name in self.collapses or name in self.lost_classes

    def _classes(self, split: str) -> Classes | None:
        return self._evidence.labels(split) if self._settings.metric == "balanced_top1" else None

    def _search(self, rungs: list[list[str]]) -> Steps[list[str]]:
        """By bisection. Returns the pick, after a dearer setting to fall back on."""
        passed: dict[int, str] = {}
        low, high = 0, len(rungs)
        while low < high and not self.is_out_of_runs:
            middle = (low + high) // 2
            if name := (yield from self._probe(rungs[middle], confirmed=1)):
                passed[middle], low = name, middle + 1
            else:
                high = middle
        if not passed:
            return self._best_hope()
        # The list's first setting decides whether there is any answer, so it is never taken on trust.
        neighbour = max(passed) - 1
        is_unknown = neighbour >= 0 and neighbour not in passed
        if is_unknown and (name := (yield from self._probe(rungs[neighbour], confirmed=2))):
            passed[neighbour] = name
        return [passed[place] for place in sorted(passed)[-2 if self._can_afford([], confirmed=2) else -1 :]]

    def _probe(self, rung: list[str], confirmed: int) -> Steps[str | None]:
        """Returns the first of its settings that is promising."""
        for name in rung:
            if not self._can_afford(self._pairs(name, self.search_seeds), confirmed):
                self.is_out_of_runs |= confirmed == 1
                return None
            self.probes[name] = yield from self._compare(name, "search", self.search_seeds, "val")
            if self.is_promising(name):
                return name
        return None

    def _best_hope(self) -> list[str]:
        """A small validation split may be unlucky, so only clear harm spares the confirmation."""
        alpha, within = self._settings.alpha, self._settings.tolerance
        hopes = {
            name: found.mean
            for name, found in self.probes.items()
            if found and not self._is_ruled_out(name) and found.upper_bound(alpha) > -within
        }
        return [max(hopes, key=hopes.__getitem__)] if hopes else []

    def _can_afford(self, trials: list[Trial], confirmed: int) -> bool:
        """These, and then the confirmation of so many settings."""
        runs = len({*self.trials, *trials}) + (1 + confirmed) * len(self.fresh_seeds)
        return runs <= (self._settings.max_runs or runs)

    def _compare(self, name: str, stage: Stage, seeds: range, split: str) -> Steps[PairedDifference | None]:
        yield self._step(stage, trials := self._pairs(name, seeds))
        rows = [row for each in trials if (row := self._evidence.correct(each, split)) is not None]
        if len(rows) < len(trials):  # The other seeds alone would flatter it.
            return None
        baseline, setting = np.split(np.stack(rows), 2)
        groups, within, alpha = self._evidence.groups(split), self._settings.tolerance, self._settings.alpha
        found = PairedDifference.of(setting, baseline, groups, self._classes(split))
        if found.upper_bound(alpha) <= -within:  # It fails anyway.
            return found
        if (worst := found.collapsed_seed(within)) is not None:
            self.collapses[name] = Collapse(seeds[worst], split, found.by_seed[worst])
        lost = lost_class_of_seeds(baseline, setting, self._evidence.labels(split), groups, within, alpha)
        if lost is not None:
            self.lost_classes[name] = lost
        return found

    @staticmethod
    def _pairs(name: str, seeds: range) -> list[Trial]:
        return [Trial(each, seed) for each in (BASELINE, name) for seed in seeds]

    def _step(self, stage: Stage, trials: list[Trial], needs_costs: bool = False) -> Step:
        for trial in trials:
            self.trials.setdefault(trial, stage)
        return Step(stage, trials, needs_costs)
