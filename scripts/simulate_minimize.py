"""How often `bitmill minimize` claims falsely, and how often it finds an answer, on simulated runs.

The product's own procedure asks for the runs. Each repetition draws new seeds and new images.

    python scripts/simulate_minimize.py [REPETITIONS]
"""

import math
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import NormalDist

import numpy as np

from bitmill.config.minimize_settings import BASELINE, MinimizeSettings
from bitmill.runs.correctness import Correct
from bitmill.search.minimize.method.procedure import Procedure, Trial
from bitmill.stats.paired import Groups
from bitmill.stats.power import images_needed

ACCURACY = 90.0
_POOL, _TYPICAL_DRAWS = 2**22, 4001


@dataclass(frozen=True)
class Truth:
    """A setting. It gets an image right if a sum of normal terms, of variance 1, passes a threshold."""

    loss: float
    """In points against the baseline. It is exact, on average over images and ordinary seeds."""
    by_image: float = 0.1
    """The deviation of the term that is its own for each image."""
    by_seed: float = 0.012
    by_run_and_image: float = 0.3
    is_rare_harm: bool = False
    """Then it answers as the baseline does, but for a few images or groups that it always gets wrong."""
    harmed_size: int = 0
    """If not 0, that harm hits only groups of this size."""
    harmed_class: int | None = None
    """If given, that harm hits only this class, and the loss is one of balanced_top1."""
    bad_seeds: float = 0.0
    """The share of the seeds that lose `bad_loss` more."""
    bad_loss: float = 10.0


@dataclass(frozen=True)
class Case:
    ladder: list[Truth]
    """The dearest first."""
    baseline: Truth = Truth(0)
    val_images: int = 5000
    test_images: int = 10_000
    settings: MinimizeSettings = field(default_factory=MinimizeSettings)
    screens: bool = False
    group_sizes: tuple[int, ...] = ()
    """If given, the images come in groups of these sizes in turn, which share all but their last term."""
    class_sizes: tuple[int, ...] = (1,) * 10
    """So many images in turn are of each class."""


@cache
def _pool() -> np.ndarray:
    """A stretch of these from a random place is much quicker than new draws, and as good."""
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


@cache
def _groups(images: int, sizes: tuple[int, ...]) -> Groups:
    return np.repeat(np.arange(images), np.resize(sizes, images))[:images]


@cache
def _labels(images: int, shares: tuple[int, ...]) -> np.ndarray:
    return np.resize(np.repeat(np.arange(len(shares)), shares), images)


class SimulatedRuns:
    def __init__(self, case: Case, random: np.random.Generator) -> None:
        self.truths = {BASELINE: case.baseline} | {str(place): each for place, each in enumerate(case.ladder)}
        self._images, self._random = {"val": case.val_images, "test": case.test_images}, random
        self._sizes, self._classes = case.group_sizes, case.class_sizes
        self._terms: dict[object, np.ndarray] = {}

    def _normal(self, size: int, *key: object) -> np.ndarray:
        if key not in self._terms:
            start = self._random.integers(_POOL - size)
            self._terms[key] = _pool()[start : start + size]
        return self._terms[key]

    def _by_group(self, split: str, *key: object) -> np.ndarray:
        terms, groups = self._normal(self._images[split], split, *key), self.groups(split)
        return terms if groups is None else terms[groups]

    def correct(self, trial: Trial, split: str) -> Correct:
        truth, quantile = self.truths[trial.setting], NormalDist().inv_cdf
        if truth.is_rare_harm:
            exposed = np.ones(1, bool)
            if truth.harmed_size:
                exposed = np.bincount(self.groups(split))[self.groups(split)] == truth.harmed_size
            rate = truth.loss / ACCURACY / exposed.mean()
            if truth.harmed_class is not None:
                exposed = self.labels(split) == truth.harmed_class
                rate = truth.loss / ACCURACY * len(self._classes)
            harmed = exposed & (self._by_group(split, "harm", trial.setting) < quantile(rate))
            return self.correct(Trial(BASELINE, trial.seed), split) & ~harmed
        loss = truth.loss
        if truth.bad_seeds and self._normal(1, "bad", trial)[0] < quantile(truth.bad_seeds):
            loss += truth.bad_loss
        shared = math.sqrt(1 - truth.by_image**2 - truth.by_seed**2 - truth.by_run_and_image**2)
        total = (
            shared * self._by_group(split)
            + truth.by_image * self._by_group(split, trial.setting)
            + truth.by_run_and_image * self._normal(self._images[split], trial, split)
        )
        return total > -quantile((ACCURACY - loss) / 100) - truth.by_seed * self._normal(1, trial)

    def groups(self, split: str) -> Groups | None:
        return _groups(self._images[split], self._sizes) if self._sizes else None

    def labels(self, split: str) -> np.ndarray:
        return _labels(self._images[split], self._classes)

    def cost(self, trial: Trial) -> float:
        return 0.8 ** list(self.truths).index(trial.setting)

    def freeze(self, candidates: list[str]) -> list[str]:
        return candidates


def typical_loss(case: Case, truth: Truth) -> float:
    """The median over new seeds, each with new test images. Without bad seeds, the mean stands for it."""
    if not (truth.bad_seeds or case.baseline.bad_seeds):
        return truth.loss
    random, alone = np.random.default_rng(1), replace(case, ladder=[truth])
    pairs = (SimulatedRuns(alone, random) for _ in range(_TYPICAL_DRAWS))
    scores = np.array(
        [[runs.correct(Trial(name, 0), "test").mean() for name in runs.truths] for runs in pairs]
    )
    return 100 * float(np.median(scores[:, 0] - scores[:, 1]))


@dataclass(frozen=True)
class Rates:
    false_claims: float
    """Of the searches, those whose answer loses as much as its sentence rules out, for a typical seed."""
    answers: float
    """Of the searches, those that confirmed a setting."""
    most_runs: int


def search(case: Case, random: np.random.Generator) -> Procedure:
    runs = SimulatedRuns(case, random)
    procedure, names = Procedure(case.settings, 0, runs), list(runs.truths)[1:]
    for _ in procedure.of_space(names) if case.screens else procedure.of_ladder([[each] for each in names]):
        pass
    return procedure


def simulate(case: Case, repetitions: int, seed: int = 0) -> Rates:
    random, false_claims, answers, most_runs = np.random.default_rng(seed), 0, 0, 0
    losses = {truth: typical_loss(case, truth) for truth in set(case.ladder)}
    for _ in range(repetitions):
        procedure = search(case, random)
        most_runs = max(most_runs, len(procedure.trials))
        if procedure.answer:
            answers += 1
            false_claims += losses[case.ladder[int(procedure.answer)]] >= procedure.claimed_loss
    return Rates(false_claims / repetitions, answers / repetitions, most_runs)


def alike(losses: list[float], **noise: float) -> dict:
    return {"ladder": [Truth(each, **noise) for each in losses], "baseline": Truth(0, **noise)}


AT_THE_BOUNDARY = {
    "image noise dominates": Case(**alike([1] * 4, by_image=0.2, by_seed=0.003)),
    "seed noise dominates": Case(**alike([1] * 4, by_image=0.03, by_seed=0.03)),
    "both": Case(**alike([1] * 4)),
    "unequal noise": Case([Truth(1, 0.2, 0.05, 0.4)] * 4, Truth(0, 0, 0, 0.1)),
    "rare harm, 360 test images": Case([Truth(1, is_rare_harm=True)] * 4, val_images=200, test_images=360),
    "rare harm, 330 test images": Case([Truth(1, is_rare_harm=True)] * 4, val_images=200, test_images=330),
    "a good setting, then a bad one": Case(**alike([0, 1], by_image=0.03, by_seed=0.02), val_images=200),
    "not monotone": Case(**alike([1, 0, 3, 1, 0.2, 1, 1])),
}
_ASKED_FOR = images_needed(within=1, alpha=0.05)
# Each has the disagreement of 5% that the warning assumes.
LOSING_NOTHING = {
    "all seeds disagree on the same images": Case(
        **alike([0] * 4, by_image=0.25, by_seed=0.003, by_run_and_image=0.02), test_images=_ASKED_FOR
    ),
    "seeds and images": Case(**alike([0] * 4, by_run_and_image=0.23), test_images=_ASKED_FOR),
    "only the dearest holds, 200 validation images": Case(
        **alike([0, 3, 5, 8], by_run_and_image=0.23), val_images=200, test_images=_ASKED_FOR
    ),
}
OTHERS = {
    "16 settings that lose 0 to 3 points": Case(**alike([each / 5 for each in range(16)])),
    "the same, as a space": Case(**alike([each / 5 for each in range(16)]), screens=True),
}
BAD_SEEDS = {
    "one seed in ten loses 10 points": Case([Truth(0, bad_seeds=0.1)] * 4),
    "three in ten lose 60 points": Case([Truth(0, bad_seeds=0.3, bad_loss=60)] * 4),
    "all lose 1 point, and three in ten 10 more": Case([Truth(1, bad_seeds=0.3)] * 4),
    "six in ten lose 1 point": Case([Truth(0, bad_seeds=0.6, bad_loss=1)] * 4),
    "six in ten lose 2.5 points, within 3": Case(
        [Truth(0, bad_seeds=0.6, bad_loss=2.5)] * 4, settings=MinimizeSettings(within=3)
    ),
    "all lose 1 point, three in ten baselines 10": Case([Truth(1)] * 4, Truth(0, bad_seeds=0.3)),
}


def grouped(ladder: list[Truth], sizes: tuple[int, ...], groups: int, within: float) -> Case:
    images, goal = sum(sizes) * groups // len(sizes), MinimizeSettings(within=within)
    baseline = Truth(0, by_image=0.3, by_run_and_image=0.1)
    return Case(ladder * 4, baseline, images, images, goal, group_sizes=sizes)


_UNEQUAL = (1, 1, 1, 2, 2, 3, 4, 6, 10, 40)
IN_GROUPS = {
    "61 groups of 6 that lose 8 points": grouped([Truth(8, 0.3, 0.012, 0.1)], (6,), 61, 8),
    "61 groups of 6 that lose nothing, within 10": grouped([Truth(0, 0.3, 0.012, 0.1)], (6,), 61, 10),
    "10 groups of 30 that lose 35 points": grouped([Truth(35, 0.3, 0.012, 0.1)], (30,), 10, 35),
    "200 groups of 1 to 40 that lose 8 points": grouped([Truth(8, 0.3, 0.012, 0.1)], _UNEQUAL, 200, 8),
    "harm to 11% of 61 whole groups": grouped([Truth(10, is_rare_harm=True)], (6,), 61, 10),
    "harm to 1% of 400 whole groups": grouped([Truth(1, is_rare_harm=True)], (6,), 400, 1),
    "harm to the largest of 200 groups only": grouped(
        [Truth(8, is_rare_harm=True, harmed_size=40)], _UNEQUAL, 200, 8
    ),
}


def balanced(truth: Truth, rare: int, within: float) -> Case:
    goal = MinimizeSettings(within=within, metric="balanced_top1")
    return Case([truth] * 4, Truth(0), 1000, 1000, goal, class_sizes=(rare, 1000 - rare))


BALANCED = {
    "a class of 10 images holds all the harm": balanced(Truth(12, is_rare_harm=True, harmed_class=0), 10, 12),
    "a class of 3 images holds all the harm": balanced(Truth(28, is_rare_harm=True, harmed_class=0), 3, 28),
    "a class of 100 images holds all the harm": balanced(Truth(3, is_rare_harm=True, harmed_class=0), 100, 3),
    "a class of 50 images, and both lose 6 points": balanced(Truth(6), 50, 6),
    "the same, but they lose nothing": balanced(Truth(0), 50, 6),
}

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 3000
    for title, case in (AT_THE_BOUNDARY | LOSING_NOTHING | OTHERS | BAD_SEEDS | IN_GROUPS | BALANCED).items():
        rates = simulate(case, count)
        shares = f"false {rates.false_claims:6.1%}  answers {rates.answers:6.1%}"
        print(f"{title:48} {shares}  runs <= {rates.most_runs}")
