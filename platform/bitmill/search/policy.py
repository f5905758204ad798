"""What every search provides to the dispatcher."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bitmill.planning.plan import Plan, Prerequisite
from bitmill.runs.folder import Metrics, Summary


@dataclass(frozen=True)
class Candidate:
    """A run, or one segment of it, that a policy wants trained."""

    plan: Plan
    label: str
    config: dict[str, Any] | None = None
    """Its config as a Tune trial. Without one, it trains alone, on a TorchTrainer."""
    at_once: int = 1
    """Among how many runs the cores are shared. Finished ones count too, so that threads, and bits, stay."""
    until_epoch: int | None = None
    reports_epochs: bool = False
    """Whether the policy's `should_stop` is asked after each epoch."""
    is_prerequisite: bool = False

    def of_prerequisite(self, prerequisite: Prerequisite) -> "Candidate":
        plan, label = prerequisite.plan, prerequisite.label
        if not prerequisite.shares_cores:
            return Candidate(plan, label, is_prerequisite=True)
        at_once = len(self.plan.prerequisites) if self.config is None else self.at_once
        config = {"prerequisite": label, "seed": plan.experiment.seed}
        return Candidate(plan, label, config, at_once, is_prerequisite=True)


class SearchPolicy(ABC):
    plans: list[Plan]
    """Like those that it will propose, for checking machines against."""

    @abstractmethod
    def propose(self, slots: int) -> Iterator[Candidate]:
        """The runs to train as things stand, the most urgent first, where `slots` can train at once.

        It is asked again and again, and need not leave out what is running or has been tried.
        """

    def should_stop(self, candidate: Candidate, line: Metrics) -> bool:
        return False

    def observe(self, candidate: Candidate, has_failed: bool) -> None:  # noqa: B027 (a fixed list ignores it)
        """Called when a candidate has ended. Its run folder says how far it came."""

    @abstractmethod
    def result(self, outcome: Callable[[Plan], Summary]) -> list[Summary]:
        """The command's answer. `outcome` also knows of failures that no folder records."""


class FixedRuns(SearchPolicy):
    def __init__(self, candidates: Iterable[Candidate]) -> None:
        self._candidates = list(candidates)
        self.plans = [each.plan for each in self._candidates]

    def propose(self, slots: int) -> Iterator[Candidate]:
        return iter(self._candidates)

    def result(self, outcome: Callable[[Plan], Summary]) -> list[Summary]:
        return list(map(outcome, self.plans))
