"""Which file is the answer: a list that validation puts in order, and then one test of each entry.

The test stops at the first failure. A false claim must therefore pass the first file that truly loses too
much, which has a chance of `alpha` at most, however long the list is.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bitmill.config.minimize_settings import BASELINE, MinimizeSettings
from bitmill.search.minimize.file.likeness import Likeness, Logits, divergence
from bitmill.search.minimize.savings import is_cheaper
from bitmill.stats.paired import Groups
from bitmill.stats.two_files import (
    FileDifference,
    effective_images,
    lost_class,
    pass_chance,
    showable_tolerance,
)
from bitmill.stats.weights import Classes

UNLABELLED = -2
"""In a label's place. -1 is the label of a photo that shows none of the classes."""
USUAL_DISCORDANCE = 0.025
"""The share of images that exactly one of a model and its rounded copy gets right."""

_MOST_DISCORDANCE = 0.1
_LEAST_CHANCE, _LIKELY = 0.05, 0.8
_MOST_EXPECTED_LOSS = 2.0
"""Few test images force a wide tolerance, which is no reason to ship a file that is seen to be worse."""
_IMAGES_AS_A_COPY = 4
"""An estimate without labels is about as good as one from so many times the images."""
_LABELS_A_ROUND = 100


@dataclass(frozen=True)
class File:
    name: str
    network: str
    """The trained file of which it is a rounded copy, or else its own name."""
    costs: Mapping[str, float]
    logits: Logits
    """For the validation images."""


class Shortlist(NamedTuple):
    names: list[str]
    """In the order in which they are tested."""
    within: float | None
    """None where only the accuracy is asked for."""


@dataclass(frozen=True)
class Verdict:
    """A disagreement without a label counts as harm, so that labels can only tighten the bound."""

    difference: FileDifference
    lost_class: int | None
    is_confirmed: bool
    unlabelled: list[int]
    """The places of such disagreements among the test images."""


class Evidence(Protocol):
    def labels(self, split: str) -> Classes:
        """Those of `test` may be `UNLABELLED`."""

    def groups(self, split: str) -> Groups | None: ...

    def answers(self, name: str) -> Classes:
        """That file's, for the test images."""

    def freeze(self, shortlist: Shortlist) -> Shortlist:
        """Called before any test image is scored. Returns what this search froze first."""


def default_tolerance(
    goal: MinimizeSettings, labels: Classes, groups: Groups | None, discordance: float = USUAL_DISCORDANCE
) -> float:
    """The least, from 1 point up, that these test images can show. Only the classes' sizes count."""
    classes = labels if goal.metric == "balanced_top1" else None
    shown = showable_tolerance(len(labels), goal.alpha, discordance, groups, classes)
    return min(max(math.ceil(10 * shown - 1e-9) / 10, 1.0), 99.9)


def fits(costs: Mapping[str, float], limits: Mapping[str, float]) -> bool:
    return all(costs[name] <= limit for name, limit in limits.items())


class Procedure:
    def __init__(self, goal: MinimizeSettings, cost: str, evidence: Evidence, files: Iterable[File]) -> None:
        """`files` include the baseline's. Only `conclude` looks at the test images."""
        self._goal, self._cost, self._evidence = goal, cost, evidence
        self.files = {each.name: each for each in files}
        self._is_balanced = goal.metric == "balanced_top1"
        reference, labels = self.files[BASELINE].logits, evidence.labels("val")
        self.likeness = {
            name: Likeness.of(each.logits, reference, labels, self._is_balanced, each.network == BASELINE)
            for name, each in self.files.items()
        }
        self.fitting = [name for name, each in self.files.items() if fits(each.costs, goal.limits)]
        self.within = None if goal.seeks_accuracy else goal.within or self._chosen_tolerance()
        self.lost_on_validation = {
            name: lost
            for name, each in self.files.items()
            if (lost := self._lost_class(reference.argmax(1), each.logits.argmax(1), labels, "val"))
            is not None
        }
        self.frozen: list[str] = []
        self.verdicts: dict[str, Verdict] = {}
        self.answer: str | None = None
        self.to_label: list[int] = []
        """The test images whose labels could give a cheaper answer."""

    @property
    def candidates(self) -> list[str]:
        """Those that fit, and that save something if the baseline fits too."""
        dearest = self.cost_of(BASELINE) if BASELINE in self.fitting else math.inf
        return [name for name in self.fitting if is_cheaper(self.cost_of(name), dearest)]

    def cost_of(self, name: str) -> float:
        return self.files[name].costs[self._cost]

    def _chosen_tolerance(self) -> float:
        """Wider where even the closest candidate is another network, which differs more than a copy."""
        closest = min(
            (self.likeness[each].harm + self.likeness[each].help for each in self.candidates), default=0
        )
        discordance = min(max(closest, USUAL_DISCORDANCE), _MOST_DISCORDANCE)
        evidence = self._evidence
        return default_tolerance(self._goal, evidence.labels("test"), evidence.groups("test"), discordance)

    def _effective_images(self, split: str) -> float:
        labels, groups = self._evidence.labels(split), self._evidence.groups(split)
        return effective_images(len(labels), groups, labels if self._is_balanced else None)

    def _chances(self, within: float) -> dict[str, float]:
        """Of passing the test, the surest first. No copy is surer than one that is closer to the baseline."""
        seen, images = self._effective_images("val"), self._effective_images("test")
        chances, of_copies = {}, 1.0
        names = (each for each in self.candidates if each not in self.lost_on_validation)
        for name in sorted(names, key=lambda each: self.likeness[each].divergence):
            found, is_copy = self.likeness[name], self.files[name].network == BASELINE
            known = max(round(seen * (_IMAGES_AS_A_COPY if is_copy else 1)), 1)
            chance = pass_chance(found.harm, found.help, known, images, within, self._goal.alpha)
            chances[name] = (of_copies := min(of_copies, chance)) if is_copy else chance
        return dict(sorted(chances.items(), key=lambda each: -round(each[1], 2)))

    def _in_order(self, within: float, least_chance: float) -> list[str]:
        """Each is less sure to pass than the one before, and cheaper."""
        most_loss = math.inf if self._goal.within else min(within / 2, _MOST_EXPECTED_LOSS)
        names: list[str] = []
        for name, chance in self._chances(within).items():
            has_hope = chance >= least_chance and self.likeness[name].expected_loss <= most_loss
            if has_hope and (not names or is_cheaper(self.cost_of(name), self.cost_of(names[-1]))):
                names.append(name)
        return names

    def _most_accurate(self) -> list[str]:
        """Of one network's files, the closest to it: their accuracies differ mostly by luck."""

        if BASELINE in self.fitting:
            return [BASELINE]

        def distance(name: str) -> float:
            file = self.files[name]
            return divergence(file.logits, self.files.get(file.network, self.files[BASELINE]).logits)

        sound = [each for each in self.fitting if each not in self.lost_on_validation] or self.fitting
        best = {self.files[name].network: name for name in sorted(sound, key=distance, reverse=True)}
        return sorted(best.values(), key=lambda name: self.likeness[name].expected_loss)[:1]

    def shortlist(self) -> Shortlist:
        if self.within is None:
            return Shortlist(self._most_accurate(), None)
        # Validation may be unlucky, so the surest is tested even without much hope.
        names = self._in_order(self.within, _LEAST_CHANCE) or list(self._chances(self.within))[:1]
        return Shortlist(names, self.within)

    def could_gain_from(self, costs: Mapping[str, float]) -> bool:
        """Whether to spend time on a file that is expected to have these costs."""
        if any(costs.get(name, 0) > limit for name, limit in self._goal.limits.items()):
            return False
        if self.within is None:
            return all(self.likeness[name].expected_loss > 1 for name in self._most_accurate())
        likely = self._in_order(self.within, _LIKELY)
        return (
            not likely or self._cost not in costs or is_cheaper(costs[self._cost], self.cost_of(likely[-1]))
        )

    def conclude(self) -> None:
        self.frozen, self.within = self._evidence.freeze(self.shortlist())
        for place, name in enumerate(self.frozen):
            self.verdicts[name] = verdict = self._verdict(name)
            if verdict.is_confirmed or self.within is None:
                self.answer = name
            else:
                self.to_label = self._worth_labelling(self.frozen[place:])
                return

    @property
    def claimed_loss(self) -> float | None:
        """A file that is the answer only because the next one failed can claim no more than the tolerance.

        Its own bound would be a second chance to be wrong.
        """
        if self.answer is None or self.within is None:
            return None
        is_last = self.answer == self.frozen[-1]
        return self.verdicts[self.answer].difference.bound(self._goal.alpha) if is_last else self.within

    def _verdict(self, name: str, at_best: bool = False) -> Verdict:
        """`at_best` supposes that the file is right wherever a label is missing."""
        labels, groups = self._evidence.labels("test"), self._evidence.groups("test")
        theirs, ours = self._evidence.answers(BASELINE), self._evidence.answers(name)
        truth = np.where(labels == UNLABELLED, ours if at_best else theirs, labels)
        changes = (ours == truth).astype(np.int8) - (theirs == truth)
        found = FileDifference.of(changes, groups, labels if self._is_balanced else None)
        lost = self._lost_class(theirs, ours, truth, "test")
        lost = self.lost_on_validation.get(name) if lost is None else lost
        passes = self.within is None or found.passes(self.within, self._goal.alpha)
        unlabelled = np.flatnonzero((labels == UNLABELLED) & (ours != theirs)).tolist()
        return Verdict(found, lost, passes and lost is None, unlabelled)

    def _lost_class(self, theirs: Classes, ours: Classes, truth: Classes, split: str) -> int | None:
        groups, known = self._evidence.groups(split), truth >= 0
        before, after = ((each == truth)[known] for each in (theirs, ours))
        groups = None if groups is None else groups[known]
        return lost_class(before, after, truth[known], groups, self.within or 1.0, self._goal.alpha)

    def _worth_labelling(self, names: list[str]) -> list[int]:
        """For the first of these files, and for as many more as fit into one sitting."""
        wanted: set[int] = set()
        for name in names if UNLABELLED in self._evidence.labels("test") else ():
            at_best = self._verdict(name, at_best=True)
            more = wanted | set(at_best.unlabelled)
            if not at_best.is_confirmed or (wanted and len(more) > _LABELS_A_ROUND):
                break
            wanted = more
        return sorted(wanted)
