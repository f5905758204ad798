"""The statistics and the procedure, on simulated runs."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bitmill.config.minimize_settings import BASELINE, MinimizeSettings
from bitmill.search.minimize.method.procedure import Procedure, Trial, rungs_by_cost
from bitmill.stats.paired import PairedDifference, one_seed_in
from bitmill.stats.power import ASSUMED_DISAGREEMENT, images_needed, resolvable_points, would_settle
from simulate_minimize import (
    AT_THE_BOUNDARY,
    BAD_SEEDS,
    BALANCED,
    IN_GROUPS,
    LOSING_NOTHING,
    OTHERS,
    Case,
    SimulatedRuns,
    Truth,
    simulate,
)

REPETITIONS = 300


def tables(case, random, seeds):
    runs = SimulatedRuns(case, random)
    return (
        np.stack([runs.correct(Trial(name, seed), "test") for seed in range(seeds)])
        for name in ("0", BASELINE)
    )


def test_the_bound_follows_its_definition():
    setting, baseline = np.random.default_rng(0).random((2, 5, 40)) < 0.8
    d = np.hstack([setting.astype(int) - baseline, -np.ones((5, 1))])
    a, b = d.mean(1).var(ddof=1) / 5, d.mean(0).var(ddof=1) / 41
    e = sum((d[s, i] - d[s].mean() - d[:, i].mean() + d.mean()) ** 2 for s, i in np.ndindex(d.shape)) / (
        4 * 40 * 205
    )
    expected = d.mean() - math.sqrt(stats.t.ppf(0.95, 4) ** 2 * a + stats.norm.ppf(0.95) ** 2 * max(b - e, 0))
    found = PairedDifference.of(setting, baseline)
    assert found.lower_bound(0.05) == pytest.approx(100 * expected)
    assert found.mean == pytest.approx(100 * (setting.mean() - baseline.mean()))
    assert found.upper_bound(0.05) == pytest.approx(-PairedDifference.of(baseline, setting).lower_bound(0.05))


def test_equal_answers_on_a_few_images_prove_little():
    same = np.ones((5, 100), bool)
    assert PairedDifference.of(same, same).lower_bound(0.05) < -2.5


@pytest.mark.parametrize("images", [30, 280, 4000])
@pytest.mark.parametrize("harmed", [0, 1, 5])
def test_rare_harm_is_bounded_as_strictly_as_by_clopper_and_pearson(images, harmed):
    baseline = np.ones((5, images), bool)
    setting = baseline & (np.arange(images) >= harmed)
    exact = 100 * stats.beta.ppf(0.95, harmed + 1, images - harmed)
    assert 0.99 * exact < -PairedDifference.of(setting, baseline).lower_bound(0.05) < 1.1 * exact


@pytest.mark.parametrize(("seeds", "bad", "is_typical"), [(5, 1, True), (20, 5, False), (20, 6, True)])
def test_seeds_that_fall_into_good_and_bad_ones_get_the_sign_tests_bound(seeds, bad, is_typical):
    baseline = np.ones((seeds, 10_000), bool)
    setting = np.arange(10_000) >= 200 * (np.arange(seeds)[:, None] < bad)
    assert (PairedDifference.of(setting, baseline).lower_bound(0.05) < -2) == is_typical


def test_five_seeds_are_the_fewest_that_speak_for_the_typical_one():
    assert [one_seed_in(seeds, 0.05) for seeds in (2, 3, 4, 5, 50)] == [5, 3, 3, 2, 2]
    assert [one_seed_in(seeds, 0.01) for seeds in (6, 7)] == [3, 2]


def test_groups_of_one_are_independent_images():
    setting, baseline = np.random.default_rng(0).random((2, 5, 40)) < 0.8
    grouped, plain = (PairedDifference.of(setting, baseline, each) for each in (np.arange(40)[::-1], None))
    assert grouped.lower_bound(0.05) == pytest.approx(plain.lower_bound(0.05))


@pytest.mark.parametrize("name", AT_THE_BOUNDARY | BAD_SEEDS | IN_GROUPS | BALANCED)
def test_false_claims_stay_under_alpha(name):
    case = (AT_THE_BOUNDARY | BAD_SEEDS | IN_GROUPS | BALANCED)[name]
    smaller = replace(case, val_images=min(case.val_images, 500), test_images=min(case.test_images, 2500))
    assert simulate(smaller, REPETITIONS).false_claims < 0.05 + 3 * math.sqrt(0.05 * 0.95 / REPETITIONS)


@pytest.mark.parametrize("name", LOSING_NOTHING)
def test_the_images_that_the_warning_asks_for_confirm_a_setting_that_loses_nothing(name):
    case = LOSING_NOTHING[name]
    found = PairedDifference.of(*tables(replace(case, test_images=50_000), np.random.default_rng(0), 3))
    assert found.disagreement == pytest.approx(ASSUMED_DISAGREEMENT, abs=0.004)
    assert simulate(replace(case, val_images=min(case.val_images, 2000)), REPETITIONS).answers >= 0.8


def test_a_ladder_of_sixteen_takes_at_most_half_the_runs_of_its_grid():
    case = replace(OTHERS["16 settings that lose 0 to 3 points"], val_images=1000, test_images=4000)
    assert simulate(case, 50).most_runs <= 16 * 5 / 2


def test_the_warnings_two_figures_agree():
    assert images_needed(1, 0.05) == 3800
    assert resolvable_points(3800, 0.05) <= 1 < resolvable_points(3700, 0.05)


@pytest.mark.parametrize(
    ("truth", "images", "remedy"),
    [(Truth(0.3, 0.25, 0.001, 0.05), 1000, "test_images"), (Truth(0.3, 0.01, 0.04, 0.1), 10_000, "seeds")],
)
def test_what_would_settle_it_does(truth, images, remedy):
    random, case = np.random.default_rng(1), Case([truth], replace(truth, loss=0), test_images=images)
    found = (PairedDifference.of(*tables(case, random, 5)) for _ in range(1000))
    missed = next(each for each in found if abs(each.mean + 0.3) < 0.05 and each.lower_bound(0.05) < -1.2)
    [totals] = would_settle(missed, 1, 0.05)
    assert {key for key, now in (("seeds", 5), ("test_images", images)) if totals[key] > now} == {remedy}
    case = replace(case, test_images=totals["test_images"])
    bounds = [
        PairedDifference.of(*tables(case, random, totals["seeds"])).lower_bound(0.05) for _ in range(40)
    ]
    assert np.mean(np.array(bounds) > -1) > 0.6
    assert would_settle(missed, 0.2, 0.05) == []


class Scripted:
    """Each setting gets its first so many of 10,000 images wrong, on validation and then on test."""

    def __init__(self, wrong, fails=()):
        self.wrong, self.fails, self.read = {BASELINE: (0, 0)} | wrong, fails, []

    def correct(self, trial, split):
        self.read.append(split)
        return (
            None if trial in self.fails else np.arange(10_000) >= self.wrong[trial.setting][split == "test"]
        )

    def labels(self, split):
        return np.arange(len(self.correct(Trial(BASELINE, 0), split))) % 10

    def groups(self, split):
        return None

    def cost(self, trial):
        return {BASELINE: 100, "a": 50, "b": 20, "c": 10, "d": 200}[trial.setting]

    def freeze(self, candidates):
        assert "test" not in self.read
        return candidates


def searched(wrong, rungs=None, fails=(), **settings):
    procedure = Procedure(MinimizeSettings(**settings), 7, Scripted(wrong, fails))
    list(procedure.of_ladder(rungs or [[each] for each in wrong]))
    return procedure


def test_the_search_leaves_half_the_tolerance_and_the_confirmation_has_other_seeds():
    found = searched({"a": (0, 0), "b": (10, 10), "c": (50, 50), "d": (51, 0), "e": (0, 0)})
    assert (list(found.probes), found.frozen, found.answer) == (["c", "e", "d"], ["c", "e"], "e")
    found = searched({"a": (0, 0), "b": (50, 50), "c": (51, 0)})
    assert (found.frozen, found.answer) == (["a", "b"], "b")
    seeds = {
        stage: {each.seed for each, its in found.trials.items() if its == stage}
        for stage in found.trials.values()
    }
    assert seeds == {"search": {7, 8, 9}, "confirmation": set(range(1007, 1012))}


def test_the_confirmation_ends_at_its_first_failure():
    found = searched({"a": (0, 95), "b": (0, 0)})
    assert (found.frozen, list(found.tests), found.answer) == (["a", "b"], ["a"], None)
    fallback, pick = searched({"a": (0, 0), "b": (0, 95)}), searched({"a": (0, 0), "b": (0, 50)})
    assert (fallback.answer, fallback.claimed_loss) == ("a", 1)
    assert (pick.answer, pick.claimed_loss) == ("b", -pick.tests["b"].lower_bound(1 - 0.95))


@pytest.mark.parametrize(("seed", "answer"), [(8, "a"), (1011, "a"), (0, "b")])
def test_one_failed_seed_fails_its_setting(seed, answer):
    assert searched({"a": (0, 0), "b": (0, 0)}, fails=[Trial("b", seed)]).answer == answer


@pytest.mark.parametrize(("seed", "split"), [(8, "val"), (1011, "test")])
def test_a_setting_that_was_seen_to_collapse_is_never_the_answer(seed, split):
    class Collapsing(Scripted):
        def correct(self, trial, asked):
            return np.arange(10_000) >= 8000 * ((trial, asked) == (Trial("a", seed), split))

    # With this many seeds, the typical one is shown to hold.
    procedure = Procedure(MinimizeSettings(seeds=100, within=5), 7, Collapsing({}))
    list(procedure.of_ladder([["a"]]))
    assert procedure.answer is None and procedure.collapses == {"a": (seed, split, -80)}
    assert [each.lower_bound(0.05) > -5 for each in procedure.tests.values()] == [True] * (split == "test")


@pytest.mark.parametrize(("images", "group", "within"), [(60, 6, 8), (20, 1, 4)])
def test_nor_on_a_validation_split_that_is_too_small_to_prove_it(images, group, within):
    class Collapsing(Scripted):
        def correct(self, trial, split):
            count = images if split == "val" else 1200
            return np.arange(count) >= count * 0.4 * (trial == Trial("a", 7))

        def groups(self, split):
            return np.arange(images if split == "val" else 1200) // group

    procedure = Procedure(MinimizeSettings(within=within), 7, Collapsing({}))
    list(procedure.of_ladder([["a"]]))
    assert procedure.answer is None and procedure.collapses == {"a": (7, "val", -40)}


class WithDefects(Scripted):
    """The first 50 images are defects, of which `wrong` says how many are missed."""

    def labels(self, split):
        return (np.arange(10_000) < 50).astype(np.int64)


@pytest.mark.parametrize(("missed", "tested"), [((50, 50), ["a"]), ((0, 50), ["a", "b"])])
def test_a_setting_that_finds_no_defects_is_never_the_answer(missed, tested):
    procedure = Procedure(MinimizeSettings(), 7, WithDefects({"a": (3, 3), "b": missed}))
    list(procedure.of_ladder([["a"], ["b"]]))
    assert (procedure.answer, procedure.lost_classes, list(procedure.tests)) == ("a", {"b": 1}, tested)


@pytest.mark.parametrize(("metric", "answer", "loss"), [("top1", "b", 0.1), ("balanced_top1", "a", 10)])
def test_balanced_top1_weighs_a_rare_class_as_much_as_a_common_one(metric, answer, loss):
    evidence = WithDefects({"a": (0, 0), "b": (10, 10)})
    procedure = Procedure(MinimizeSettings(metric=metric, within=5), 7, evidence)
    list(procedure.of_space(["a", "b"]))
    assert procedure.answer == answer and not procedure.lost_classes
    assert procedure.screened["b"] == pytest.approx(-loss) == procedure.probes["b"].mean


@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("rare", [1, 2, 3, 10, 50])
def test_a_rare_class_without_harm_in_the_sample_may_still_hold_some(count, rare):
    classes = np.r_[np.zeros(rare, np.int64), 1 + np.arange(990) % (count - 1)]
    same = np.ones((5, len(classes)), bool)
    unseen = 100 * (1 - 0.05 ** (1 / rare)) / count
    assert unseen < -PairedDifference.of(same, same, classes=classes).lower_bound(0.05) < 2 * unseen


def test_with_classes_of_one_size_balanced_top1_is_top1():
    setting, baseline = np.random.default_rng(0).random((2, 5, 40)) < 0.8
    balanced = PairedDifference.of(setting, baseline, classes=np.arange(40) % 4)
    assert balanced == PairedDifference.of(setting, baseline)


def test_a_rungs_later_settings_are_tried_only_if_the_earlier_lose_too_much():
    rungs = rungs_by_cost({"quick": 20.3, "slow": 20.4, "slower": 20, "dear": 40})
    assert rungs == [["dear"], ["quick", "slow", "slower"]]
    found = searched({"dear": (0, 0), "quick": (90, 0), "slow": (0, 0), "slower": (0, 0)}, rungs)
    assert found.answer == "slow" and "slower" not in found.probes


def test_only_clear_harm_on_validation_spares_the_confirmation():
    assert searched({"a": (105, 0)}).answer == "a"
    assert searched({"a": (150, 0)}).frozen == []


@pytest.mark.parametrize("most", range(16, 32, 3))
def test_a_budget_of_runs_is_kept_and_still_confirms(most):
    found = searched(dict.fromkeys("abcdefg", (0, 0)), max_runs=most)
    assert len(found.trials) <= most and found.answer
    assert found.is_out_of_runs == (found.answer != "g")


def test_a_space_is_searched_along_its_front():
    procedure = Procedure(
        MinimizeSettings(), 0, Scripted({"a": (30, 0), "b": (10, 0), "c": (300, 0), "d": (0, 0)})
    )
    list(procedure.of_space(["a", "b", "c", "d"]))
    assert set(procedure.probes) == {"b", "c"} and procedure.answer == "b"
