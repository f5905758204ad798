"""How often `bitmill minimize` claims falsely, and how often it finds an answer, on simulated runs.

The product's own procedure asks for the runs. Each repetition draws new seeds and new images.

    python scripts/simulate_minimize.py [REPETITIONS]
"""

import math
import sys
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from bitmill.config.minimize_settings import BASELINE, MinimizeSettings
from bitmill.runs.correctness import Correct
from bitmill.search.minimize.power import images_needed
from bitmill.search.minimize.procedure import Procedure, Trial

ACCURACY = 90.0


@dataclass(frozen=True)
class Truth:
    """A setting. It gets an image right if a sum of normal terms, of variance 1, passes a threshold."""

    loss: float
    """In points against the baseline. It is exact, on average over seeds and images."""
    by_image: float = 0.1
    """The deviation of the term that is its own for each image."""
    by_seed: float = 0.012
    by_run_and_image: float = 0.3
    is_rare_harm: bool = False
    """Then it answers as the baseline does, but for a few images that it always gets wrong."""
    ruined_seeds: float = 0.0
    """If not 0, all of its loss comes from this share of the seeds."""


@dataclass(frozen=True)
class Case:
    ladder: list[Truth]
    """The dearest first."""
    baseline: Truth = Truth(0)
    val_images: int = 5000
    test_images: int = 10_000
    settings: MinimizeSettings = field(default_factory=MinimizeSettings)
    screens: bool = False


class SimulatedRuns:
    def __init__(self, case: Case, random: np.random.Generator) -> None:
        self.truths = {BASELINE: case.baseline} | {str(place): each for place, each in enumerate(case.ladder)}
        self._images, self._random = {"val": case.val_images, "test": case.test_images}, random
        self._terms: dict[object, np.ndarray] = {}

    def _normal(self, size: int, *key: object) -> np.ndarray:
        if key not in self._terms:
            self._terms[key] = self._random.standard_normal(size, np.float32)
        return self._terms[key]

    def correct(self, trial: Trial, split: str) -> Correct:
        truth, images, quantile = self.truths[trial.setting], self._images[split], NormalDist().inv_cdf
        if truth.is_rare_harm:
            spared = self._normal(images, "harm", trial.setting, split) > quantile(truth.loss / ACCURACY)
            return self.correct(Trial(BASELINE, trial.seed), split) & spared
        loss = truth.loss
        if truth.ruined_seeds:
            is_ruined = self._normal(1, "ruin", trial)[0] < quantile(truth.ruined_seeds)
            loss = is_ruined * truth.loss / truth.ruined_seeds
        shared = math.sqrt(1 - truth.by_image**2 - truth.by_seed**2 - truth.by_run_and_image**2)
        total = (
            shared * self._normal(images, split)
            + truth.by_image * self._normal(images, trial.setting, split)
            + truth.by_seed * self._normal(1, trial)
            + truth.by_run_and_image * self._normal(images, trial, split)
        )
        return total > -quantile((ACCURACY - loss) / 100)

    def cost(self, trial: Trial) -> float:
        return 0.8 ** list(self.truths).index(trial.setting)

    def freeze(self, candidates: list[str]) -> list[str]:
        return candidates


@dataclass(frozen=True)
class Rates:
    false_claims: float
    """Of the searches, those whose answer loses more than the tolerance, or than its sentence says."""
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
    for _ in range(repetitions):
        procedure = search(case, random)
        most_runs = max(most_runs, len(procedure.trials))
        if procedure.answer:
            answers += 1
            false_claims += case.ladder[int(procedure.answer)].loss >= procedure.claimed_loss
    return Rates(false_claims / repetitions, answers / repetitions, most_runs)


def alike(losses: list[float], **noise: float) -> dict:
    return {"ladder": [Truth(each, **noise) for each in losses], "baseline": Truth(0, **noise)}


AT_THE_BOUNDARY = {
    "image noise dominates": Case(**alike([1] * 4, by_image=0.2, by_seed=0.003)),
    "seed noise dominates": Case(**alike([1] * 4, by_image=0.03, by_seed=0.03)),
    "both": Case(**alike([1] * 4)),
    "unequal noise": Case([Truth(1, 0.2, 0.05, 0.4)] * 4, Truth(0, 0, 0, 0.1)),
    "rare harm, 360 test images": Case([Truth(1, is_rare_harm=True)] * 4, val_images=200, test_images=360),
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
    "one seed in ten loses 10 points": Case([Truth(1, ruined_seeds=0.1)] * 4),
}

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 3000
    for title, case in (AT_THE_BOUNDARY | LOSING_NOTHING | OTHERS).items():
        rates = simulate(case, count)
        shares = f"false {rates.false_claims:6.1%}  answers {rates.answers:6.1%}"
        print(f"{title:48} {shares}  runs <= {rates.most_runs}")
