"""How often `bitmill minimize` claims falsely about a file, and how often it finds an answer.

The exact test's false claims are enumerated. Then the product's own procedure decides between simulated
files, with new images in each repetition.

    python scripts/simulate_file_claims.py [REPETITIONS]
"""

import sys
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import binom

from bitmill.config.minimize_settings import BASELINE, MinimizeSettings
from bitmill.search.minimize.file.procedure import UNLABELLED, File, Procedure, Shortlist, default_tolerance
from bitmill.stats import tango
from bitmill.stats.paired import Groups
from bitmill.stats.two_files import FileDifference

ALPHA, ACCURACY, VAL_IMAGES = 0.05, 0.9, 100
USUAL_HELP = 1.0


def worst_chance(most_harmed: np.ndarray, loss: float, rates: int = 801) -> float:
    """Of so few harmed images, for each count of helped ones, over all rates that lose this many points."""
    images, share = len(most_harmed) - 1, loss / 100
    helps = np.linspace(0, (1 - share) / 2, rates)
    chances = binom.pmf(np.arange(images + 1), images, helps[:, None])
    row, helped = np.nonzero(chances > 1e-10)
    harms = np.minimum((helps + share) / (1 - helps), 1)
    below = binom.cdf(most_harmed[helped], images - helped, harms[row])
    return float(np.bincount(row, chances[row, helped] * below).max())


def counted(harmed: int, helped: int, images: int) -> FileDifference:
    return FileDifference.of(np.repeat(np.int8([-1, 1, 0]), [harmed, helped, images - harmed - helped]))


def enumerated_false_claims(images: int, within: float) -> float:
    harmed, others = np.triu_indices(images + 1)
    order = np.argsort(tango.score(harmed, others - harmed, images, within / 100))
    harmed, helped = harmed[order], (others - harmed)[order]

    def fails(place: int) -> bool:
        return not counted(harmed[place], helped[place], images).passes(within, ALPHA)

    passing, most = bisect_left(range(len(order)), True, key=fails), np.full(images + 1, -1)
    np.maximum.at(most, helped[:passing], harmed[:passing])
    return worst_chance(most, within)


@dataclass(frozen=True)
class Case:
    """Test images, and candidates that lose just the tolerance. They look flawless on validation."""

    images: int
    within: float | None = None
    help: float = 0.0
    """The points that each candidate gains on some images, and loses again on others."""
    candidates: int = 1
    sound: int = 0
    """So many dearer candidates lose nothing."""
    is_lossless: bool = False
    """Then no candidate loses anything, and validation shows them as they are."""
    group_sizes: tuple[int, ...] = (1,)
    """In turn."""
    together: float = 1.0
    """The share of the images whose fate is that of their group."""
    class_sizes: tuple[int, ...] = (1,) * 10
    """So many groups in turn are of each class."""
    metric: str = "top1"
    harmed_size: int = 0
    """If not 0, the loss hits only groups of this size."""
    harms_first_class: bool = False
    unlabelled: int = 0
    """So many of the images. Half of those that a round asks for are labelled before the next."""

    @cached_property
    def groups(self) -> Groups:
        return np.repeat(np.arange(self.images), np.resize(self.group_sizes, self.images))[: self.images]

    @cached_property
    def labels(self) -> np.ndarray:
        classes = np.repeat(np.arange(len(self.class_sizes)), self.class_sizes)
        return np.resize(classes, self.images)[self.groups]

    @cached_property
    def goal(self) -> MinimizeSettings:
        return MinimizeSettings(within=self.within, metric=self.metric)

    @cached_property
    def losses(self) -> list[float]:
        """Of the candidates, the dearest first."""
        tolerance = self.within or default_tolerance(self.goal, self.labels, self.groups)
        return [0.0] * self.sound + [0.0 if self.is_lossless else tolerance] * self.candidates

    @cached_property
    def exposure(self) -> np.ndarray:
        """Each image's chance of harm, for each share of the metric that is lost."""
        if self.harms_first_class:
            return (self.labels == 0) * len(self.class_sizes)
        exposed = np.bincount(self.groups)[self.groups] == self.harmed_size
        return exposed / exposed.mean() if self.harmed_size else np.ones(self.images)

    def at_its_least_tolerance(self) -> "Case":
        """Only a sample without harm passes it, which is where rare harm is likeliest to go unseen."""
        classes = self.labels if self.metric == "balanced_top1" else None
        return replace(
            self, within=FileDifference.of(np.zeros(self.images, np.int8), self.groups, classes).bound(ALPHA)
        )

    def losing_nothing(self) -> "Case":
        return replace(self, is_lossless=True, help=self.help or USUAL_HELP)


class SimulatedFiles:
    def __init__(self, case: Case, random: np.random.Generator) -> None:
        self._case, self._random, self._frozen = case, random, None
        self.is_labelled = np.arange(case.images) >= case.unlabelled
        self._answers = self._draw(case)
        val = Case(VAL_IMAGES, 1, case.help * case.is_lossless, len(case.losses), is_lossless=True)
        self._val_labels = val.labels
        self.files = [
            File(name, name, {"model_bytes": 0.9**place}, 5 * np.eye(11, dtype=np.float32)[answers])
            for place, (name, answers) in enumerate(self._draw(val).items())
        ]

    def _draw(self, case: Case) -> dict[str, np.ndarray]:
        """A wrong answer is the next class."""

        def uniform() -> np.ndarray:
            own, shared, choice = self._random.random((3, case.images))
            return np.where(choice < case.together, shared[case.groups], own)

        is_right = uniform() < ACCURACY
        answers = {BASELINE: case.labels + ~is_right}
        for place, loss in enumerate(case.losses):
            harm, help = (loss * case.exposure + case.help) / 100 / ACCURACY, case.help / 100 / (1 - ACCURACY)
            assert max(harm.max(), help) <= 1
            answers[str(place)] = case.labels + (is_right == (uniform() < np.where(is_right, harm, help)))
        return answers

    def labels(self, split: str) -> np.ndarray:
        return (
            self._val_labels if split == "val" else np.where(self.is_labelled, self._case.labels, UNLABELLED)
        )

    def groups(self, split: str) -> Groups | None:
        return self._case.groups if split == "test" and max(self._case.group_sizes) > 1 else None

    def answers(self, name: str) -> np.ndarray:
        return self._answers[name]

    def freeze(self, shortlist: Shortlist) -> Shortlist:
        self._frozen = self._frozen or shortlist
        return self._frozen


@dataclass(frozen=True)
class Rates:
    false_claims: float
    """Of the searches, those with a round whose answer loses as much as its sentence rules out."""
    answers: float
    """Of the searches, those that ended with a confirmed file."""
    labels: float
    """How many a search added, on average."""


def search(case: Case, random: np.random.Generator) -> tuple[bool, bool, int]:
    files, is_false = SimulatedFiles(case, random), False
    while True:
        procedure = Procedure(case.goal, "model_bytes", files, files.files)
        procedure.conclude()
        if procedure.answer:
            loss = case.losses[int(procedure.answer)]
            is_false |= loss > 0 and loss >= procedure.claimed_loss
        if not (asked := procedure.to_label):
            return is_false, bool(procedure.answer), int(files.is_labelled[: case.unlabelled].sum())
        files.is_labelled[asked[: len(asked) // 2 + 1]] = True


def simulate(case: Case, repetitions: int, seed: int = 0) -> Rates:
    random = np.random.default_rng(seed)
    return Rates(*np.mean([search(case, random) for _ in range(repetitions)], axis=0).tolist())


def with_rare_class(rare: int, classes: int = 2) -> Case:
    sizes = (rare, *[(1000 - rare) // (classes - 1)] * (classes - 1))
    return Case(sum(sizes), class_sizes=sizes, metric="balanced_top1", harms_first_class=True)


_UNEQUAL, _ONE_GIANT = (1, 1, 1, 2, 2, 3, 4, 6, 10, 40), (100, *[1] * 900)
CASES = {
    "372 images": Case(372, 3, help=1),
    "2,500 images": Case(2500, 1.5, help=2.5),
    "rare harm, 299 images": Case(299, 1),
    "rare harm, 630 images": Case(630, 1),
    "12 candidates": Case(1000, 2, help=1, candidates=12),
    "3 sound candidates, then 4": Case(1000, 2, help=1, candidates=4, sound=3),
    "bitmill's tolerance, 200 images": Case(200, candidates=4),
    "bitmill's tolerance, 61 groups of 6": Case(366, candidates=4, group_sizes=(6,)),
    "10 whole groups of 30": Case(300, 45, help=5, group_sizes=(30,)),
    "61 whole groups of 6": Case(366, 10, help=2, group_sizes=(6,)),
    "500 groups of 4, half together": Case(2000, 2, help=2, group_sizes=(4,), together=0.5),
    "rare harm to 400 whole groups": Case(2400, group_sizes=(6,)).at_its_least_tolerance(),
    "200 whole groups of 1 to 40": Case(1400, 15, help=2, group_sizes=_UNEQUAL),
    "harm to their largest only": Case(1400, group_sizes=_UNEQUAL, harmed_size=40).at_its_least_tolerance(),
    "1 whole group of 100 among 900 of 1": Case(1000, 13, help=1, group_sizes=_ONE_GIANT),
    "balanced, all harm in a class of 5": with_rare_class(5).at_its_least_tolerance(),
    "balanced, all harm in a class of 50": with_rare_class(50).at_its_least_tolerance(),
    "balanced, 10 classes, all harm in one of 20": replace(with_rare_class(20, 10), within=3),
    "balanced, classes of 18 to 108": Case(
        378, 5, help=1, class_sizes=(1, 2, 3, 4, 5, 6), metric="balanced_top1"
    ),
    "100 labelled and 3,000 unlabelled": Case(3100, 1, help=1, unlabelled=3000),
    "the same, after a sound candidate": Case(3100, 1, help=1, sound=1, unlabelled=3000),
    "the same, in 1,000 whole groups": Case(3000, 2, help=1, group_sizes=(3,), unlabelled=2901),
}

if __name__ == "__main__":
    count, tolerances = int(sys.argv[1]) if sys.argv[1:] else 1000, (0.5, 1, 2, 3, 5)
    print("False claims at the worst rate of help, by enumeration")
    print("images", *(f"{each:7}" for each in tolerances))
    for images in (60, 100, 200, 286, 372, 600, 1000):
        print(f"{images:6}", *(f"{enumerated_false_claims(images, each):7.3%}" for each in tolerances))
    print(f"\n{'':46} within  false  answers if nothing is lost  labels")
    for title, case in CASES.items():
        false, sound = simulate(case, count).false_claims, simulate(case.losing_nothing(), count // 5)
        print(f"{title:46} {case.losses[-1]:6.2f} {false:6.1%} {sound.answers:27.0%} {sound.labels:7.0f}")
