"""The statistics of a claim about a file."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import stats

from bitmill.stats.lost_class import lost_class_of_seeds
from bitmill.stats.two_files import (
    FileDifference,
    accuracy_interval,
    effective_images,
    images_to_settle,
    lost_class,
    pass_chance,
    showable_tolerance,
)
from simulate_file_claims import CASES, counted, enumerated_false_claims, simulate, worst_chance


def most_harmed(images, holds):
    """For each count of helped images. It walks along the edge of the outcomes that hold."""
    most = [-1]
    for helped in range(images + 1):
        harmed = min(most[-1], images - helped)
        while harmed < images - helped and holds(harmed + 1, helped):
            harmed += 1
        most.append(harmed)
    return np.array(most[1:])


@pytest.mark.parametrize(("images", "within"), [(1, 96), (6, 45), (14, 25)])
def test_the_test_follows_its_definition(images, within):
    n, t = images, within / 100
    h, g = np.array([each for each in product(range(n + 1), repeat=2) if sum(each) <= n]).T
    b = (2 * n - h + g) * t - h - g
    q = (np.sqrt(b**2 + 8 * n * g * t * (1 - t)) - b) / (4 * n)
    z = (h - g - n * t) / np.sqrt(n * (2 * q + t * (1 - t)))
    rates = [[each + t, each, 1 - 2 * each - t] for each in np.linspace(1e-9, (1 - t) / 2 - 1e-9, 200)]
    chances = np.array([stats.multinomial.pmf(np.c_[h, g, n - h - g], n, each) for each in rates])
    expected = (chances @ (z[:, None] <= z + 1e-9)).max(0) <= 0.05
    assert [counted(*each, n).passes(within, 0.05) for each in zip(h, g, strict=True)] == expected.tolist()


@pytest.mark.parametrize(("images", "within"), [(60, 5), (286, 0.5), (372, 3), (600, 1)])
def test_false_claims_are_just_under_alpha_by_enumeration(images, within):
    assert 0.045 < enumerated_false_claims(images, within) <= 0.05


def test_the_bound_covers_every_loss_by_enumeration():
    bounds = np.full((8, 8), math.inf)
    for helped, harmed in product(range(8), repeat=2):
        if helped + harmed <= 7:
            bounds[helped, harmed] = counted(harmed, helped, 7).bound(0.05)
    for loss in np.unique(bounds[bounds < 100]):
        assert worst_chance((bounds <= loss).sum(1) - 1, loss, 101) <= 0.05


@pytest.mark.parametrize(("groups", "within"), [(5, 60), (20, 18), (40, 15)])
def test_so_are_those_about_groups_that_are_harmed_whole(groups, within):
    def passes(harmed, helped):
        changes = np.repeat(np.int8([-1, 1, 0]), [3 * harmed, 3 * helped, 3 * (groups - harmed - helped)])
        return FileDifference.of(changes, np.arange(3 * groups) // 3).passes(within, 0.05)

    assert 0.01 < worst_chance(most_harmed(groups, passes), within, 101) <= 0.05


@pytest.mark.parametrize(("harmed", "images"), [(0, 299), (10, 1693)])
def test_the_fewest_photos_that_show_one_point(harmed, images):
    assert counted(harmed, 0, images).passes(1, 0.05)
    assert not counted(harmed, 0, images - 1).passes(1, 0.05)


@pytest.mark.parametrize(
    ("images", "tolerances"),
    [
        (286, [2.0, 2.5, 3.6, 4.9]),
        (372, [1.7, 2.1, 3.1, 4.2]),
        (1000, [0.9, 1.2, 1.9, 2.6]),
        (2500, [0.6, 0.8, 1.2, 1.6]),
    ],
)
def test_the_tolerances_that_images_can_show(images, tolerances):
    shown = [showable_tolerance(images, 0.05, each) for each in (0.01, 0.02, 0.05, 0.1)]
    assert shown == pytest.approx(tolerances, abs=0.1)


def test_one_image_or_group_shows_next_to_nothing():
    assert counted(0, 0, 1).bound(0.05) == showable_tolerance(1, 0.05, 0.02) == pytest.approx(95, abs=0.02)
    assert counted(1, 0, 1).bound(0.05) == 100 and not counted(1, 0, 1).passes(100, 0.05)
    assert showable_tolerance(500, 0.05, 0.02, np.zeros(500, np.int64)) == 100


def test_single_groups_and_equal_classes_get_the_exact_test():
    changes = np.repeat(np.int8([-1, 1, 0]), [7, 4, 289])
    found = FileDifference.of(changes, np.arange(300)[::-1], np.arange(300) % 10)
    assert (found, found.loss) == (counted(7, 4, 300), 1)
    assert found.bound(0.05) == counted(7, 4, 300).bound(0.05)


@pytest.mark.parametrize(("has_groups", "is_balanced"), [*product([False, True], repeat=2)])
def test_labels_only_tighten_the_bound_which_is_the_least_tolerance_that_passes(has_groups, is_balanced):
    random = np.random.default_rng(0)
    groups = random.geometric(0.03, 120) if has_groups else None
    classes = random.geometric(0.5, 120) if is_balanced else None
    changes, bounds = -(random.random(120) < 0.2).astype(np.int8), []
    for place in np.flatnonzero(changes):
        changes[place] = random.integers(2)
        found = FileDifference.of(changes, groups, classes)
        bounds.append(bound := found.bound(0.05))
        assert found.passes(bound, 0.05) and not (bound and found.passes(bound - 0.001, 0.05))
    assert bounds == sorted(bounds, reverse=True) and bounds[-1] < bounds[0]


@pytest.mark.parametrize(("count", "rare"), [*product([2, 10], [1, 2, 3, 10])])
def test_a_rare_class_without_harm_in_the_sample_may_still_hold_some(count, rare):
    classes = np.r_[np.zeros(rare, np.int64), 1 + np.arange(990) % (count - 1)]
    unseen = 100 * (1 - 0.05 ** (1 / rare)) / count
    bound = FileDifference.of(np.zeros(len(classes), np.int8), classes=classes).bound(0.05)
    assert unseen < bound < 2 * unseen


def test_so_may_one_large_group():
    found = FileDifference.of(np.zeros(1000, np.int8), np.maximum(np.arange(1000), 99))
    assert 9.5 < found.bound(0.05) < 13


def test_groups_cost_little_where_their_images_change_independently():
    changes = np.random.default_rng(0).permutation(np.repeat(np.int8([-1, 1, 0]), [150, 150, 5700]))
    grouped = FileDifference.of(changes, np.arange(6000) // 6)
    assert grouped.bound(0.05) < 1.5 * FileDifference.of(changes).bound(0.05)


def test_the_accuracys_interval():
    correct, groups = np.arange(300) >= 30, np.arange(300) // 6
    low, high = (100 * each for each in stats.binomtest(270, 300).proportion_ci())
    assert accuracy_interval(correct, 0.95) == pytest.approx((90, low, high))
    assert accuracy_interval(np.ones(1, bool), 0.95) == pytest.approx((100, 2.5, 100))
    low, high = (100 * each for each in stats.binomtest(45, 50).proportion_ci())
    assert accuracy_interval(correct, 0.95, groups) == pytest.approx((90, low, high), abs=1.5)
    accuracy, low, high = accuracy_interval(correct, 0.95, classes=(np.arange(300) < 40).astype(np.int64))
    assert low < accuracy == 62.5 < high


def test_planning():
    assert effective_images(300, np.arange(300) // 6, None) == 50
    assert effective_images(100, None, (np.arange(100) < 10).astype(np.int64)) == 36
    assert pass_chance(0, 0, 30, 299, 1, 0.05) > 0.99 and pass_chance(0, 0, 30, 200, 1, 0.05) < 0.01
    assert pass_chance(0.025, 0.025, 10**6, 1000, 1.9, 0.05) == pytest.approx(0.8, abs=0.04)
    images = images_to_settle(counted(5, 5, 200), 1.9, 0.05)
    assert showable_tolerance(images, 0.05, 0.05) == pytest.approx(1.9, abs=0.1)
    assert images_to_settle(counted(9, 5, 200), 1.9, 0.05) is None


def differing(random, classes, images, share, group=1):
    """Class 0 has three groups of images. Exactly one file is right on this share of the groups."""
    groups = np.arange(images) // group
    labels, luck = np.where(groups < 3, 0, 1 + groups % (classes - 1)), random.random(images)[groups]
    baseline = luck > 0.12
    return baseline, baseline ^ (abs(luck - 0.12) < share / 2), labels, groups if group > 1 else None


@pytest.mark.parametrize(
    ("classes", "images", "share", "group"),
    [(2, 600, 0.1, 1), (10, 372, 0.02, 1), (100, 600, 0.1, 1), (100, 2000, 0.05, 1), (10, 366, 0.1, 6)],
)
def test_a_class_is_lost_if_its_few_images_are_all_missed_but_seldom_by_chance(classes, images, share, group):
    random, by_chance, caught = np.random.default_rng(0), 0, 0
    for _ in range(200):
        baseline, correct, labels, groups = differing(random, classes, images, share, group)
        by_chance += lost_class(baseline, correct, labels, groups, 2, 0.05) is not None
        caught += lost_class(baseline | (labels == 0), correct & (labels > 0), labels, groups, 2, 0.01) == 0
    assert by_chance <= 6 and caught >= 195


def test_a_few_points_of_recall_are_no_lost_class_and_the_worst_is_named():
    labels, baseline = np.arange(30_000) % 3, np.ones(30_000, bool)

    def keeping(*shares):
        return np.arange(30_000) < 30_000 * np.array(shares)[labels]

    assert lost_class(baseline, keeping(1, 0.9, 1), labels, None, 1, 0.05) is None
    assert lost_class(baseline, keeping(1, 0.6, 0.5), labels, None, 1, 0.05) == 2
    for bad_seeds, lost in [(2, None), (3, 1)]:
        seeds = np.stack([keeping(1, seed >= bad_seeds, 1) for seed in range(5)])
        assert lost_class_of_seeds(np.ones_like(seeds), seeds, labels, None, 1, 0.05) == lost


@pytest.mark.parametrize(
    "name",
    [
        "3 sound candidates, then 4",
        "bitmill's tolerance, 200 images",
        "200 whole groups of 1 to 40",
        "balanced, 10 classes, all harm in one of 20",
        "100 labelled and 3,000 unlabelled",
    ],
)
def test_the_procedure_seldom_claims_falsely_and_mostly_confirms_what_loses_nothing(name):
    assert simulate(CASES[name], 100).false_claims < 0.05 + 2.5 * math.sqrt(0.05 * 0.95 / 100)
    assert simulate(CASES[name].losing_nothing(), 20).answers >= 0.7
