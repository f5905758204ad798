"""Which file is the answer, from outputs that are written down here."""

import numpy as np
import pytest

from bitmill.config.errors import InputError
from bitmill.config.limits import read_limits
from bitmill.config.minimize_settings import MinimizeSettings
from bitmill.search.minimize.file.copies import copies_of
from bitmill.search.minimize.file.network import Network
from bitmill.search.minimize.file.procedure import UNLABELLED, File, Procedure, Shortlist
from support.experiments import TINY, settings_of

CLASSES, VALIDATION = 4, 400


def logits_of(answers, margin=6.0):
    return (margin * np.eye(CLASSES)[answers]).astype(np.float32)


def wrong_on(truth, places):
    answers = truth.copy()
    answers[places] = (answers[places] + 1) % CLASSES
    return answers


class World:
    """The baseline is always right, unless `baseline_errs` says where it is not."""

    def __init__(self, images=400, baseline_errs=()):
        self.truth = {"val": np.arange(VALIDATION) % CLASSES, "test": np.arange(images) % CLASSES}
        self.known, self.files, self.tested, self.read = self.truth["test"].copy(), [], {}, []
        self.frozen = None
        self.add("baseline", 1000, on_test=list(baseline_errs))

    def add(self, name, size, on_val=(), on_test=(), network="baseline", margin=6.0, ms=1.0):
        logits = logits_of(wrong_on(self.truth["val"], list(on_val)), margin)
        self.files.append(File(name, network, {"model_bytes": size, "latency_ms": ms}, logits))
        self.tested[name] = wrong_on(self.truth["test"], list(on_test))
        return self

    def labels(self, split):
        return self.known if split == "test" else self.truth["val"]

    def groups(self, split):
        return None

    def answers(self, name):
        assert self.frozen is not None, "A test image was scored before the list was frozen."
        self.read.append(name)
        return self.tested[name]

    def freeze(self, shortlist):
        self.frozen = self.frozen or shortlist
        return self.frozen

    def search(self, **goal):
        procedure = Procedure(MinimizeSettings(**goal), goal.get("cost", "model_bytes"), self, self.files)
        procedure.conclude()
        return procedure


def test_the_first_failure_ends_the_list_and_the_answer_then_claims_only_the_tolerance():
    world = World().add("far", 100, margin=3).add("near", 300, margin=5.9, on_test=[0])
    found = world.add("between", 200, margin=5, on_test=range(20)).search(within=3)
    assert found.frozen == ["near", "between", "far"] and "far" not in world.read
    assert (found.answer, found.claimed_loss) == ("near", 3)
    found = World().add("near", 300, on_test=[0]).search(within=3)
    assert found.claimed_loss == pytest.approx(1.19, abs=0.02)


def test_a_dearer_file_that_is_less_sure_does_not_block_a_cheaper_one():
    world = World().add("poor copy", 500, on_val=range(7), on_test=range(30))
    found = world.add("student", 200, network="student", margin=2).search(within=3)
    assert found.frozen == ["student"] == [found.answer]


@pytest.mark.parametrize(("images", "within"), [(20, 15.2), (372, 2.4), (1000, 1.4), (3000, 1.0)])
def test_the_chosen_tolerance_follows_from_the_number_of_test_images(images, within):
    found = World(images).add("copy", 200).search()
    assert found.answer == "copy" and found.within == pytest.approx(within, rel=0.1)
    assert World(images).add("copy", 200, on_test=range(images // 2)).search().within == found.within


def test_a_wide_tolerance_that_nobody_asked_for_admits_no_file_that_validation_finds_worse():
    def world():
        return World(20).add("sound", 300).add("worse", 100, on_val=range(16))

    assert world().search().answer == "sound" and world().search(within=20).answer == "worse"


def test_a_stored_list_wins_over_the_one_that_validation_gives_now():
    world = World().add("a", 300).add("b", 200, margin=5)
    world.frozen = Shortlist(["a"], 4.0)
    assert ((found := world.search()).answer, found.within) == ("a", 4.0)


def test_limits_narrow_the_search_for_another_cost():
    world = World().add("fast", 900, network="fast", ms=0.2).add("both", 400, network="both", ms=0.5)
    assert world.search(cost="latency_ms", under=("500B",), within=3).answer == "both"


def test_limits_alone_give_the_most_accurate_file_that_fits_and_test_no_other():
    world = World().add("too large", 600).add("poor", 400, on_val=range(20))
    world.add("student", 900, network="student", on_val=range(8))
    world.add("close", 450, network="student", on_val=range(9), on_test=range(40))
    world.add("lucky", 300, network="student", on_val=range(4, 8))
    found = world.search(under=("500B",))
    assert (found.answer, found.within, found.claimed_loss) == ("close", None, None)
    assert set(world.read) == {"baseline", "close"}
    assert World().add("a", 600).search(under=("500B",)).answer is None
    assert World().add("a", 600, margin=3).search(under=("2kB",)).answer == "baseline"


def test_a_file_that_finds_none_of_a_rare_class_is_not_confirmed_even_without_labels():
    for is_labelled in (True, False):
        world = World(2000)
        world.truth["test"] %= 3
        world.truth["test"][-10:] = 3
        world.known, world.tested["baseline"] = world.truth["test"].copy(), world.truth["test"]
        world.known[100:] = world.known[100:] if is_labelled else UNLABELLED
        found = world.add("blind", 100, on_test=range(1990, 2000)).search(within=2)
        assert found.verdicts["blind"].difference.passes(2, 0.05)
        assert (found.answer, found.verdicts["blind"].lost_class) == (None, 3)
        assert found.to_label == ([] if is_labelled else list(range(1990, 2000)))


def test_balanced_accuracy_weighs_the_harm_to_a_small_class():
    def search(metric):
        world = World(2000)
        world.truth["test"][200:] = 0
        world.known, world.tested["baseline"] = world.truth["test"], world.truth["test"]
        return world.add("copy", 100, on_test=[1, 2, 3, 5, 6, 7, 9, 10, 11]).search(within=3, metric=metric)

    assert search("top1").answer == "copy" and search("balanced_top1").answer is None


def test_disagreements_count_as_harm_until_they_are_labelled():
    world = World(3100, baseline_errs=range(200, 220))
    world.add("near", 300, on_test=range(200, 220)).add("far", 200, margin=5, on_test=range(300, 322))
    world.known[100:] = UNLABELLED
    first = world.search()
    assert (first.within, first.answer) == (1, "near")
    assert first.to_label == [*range(200, 220), *range(300, 322)]
    world.known[first.to_label] = world.truth["test"][first.to_label]
    second = world.search()
    assert (second.answer, second.to_label) == ("far", []) and second.claimed_loss < 0.5


@pytest.mark.parametrize(
    ("texts", "limits"),
    [
        (["500kB", " 2 MS"], {"model_bytes": 500_000, "latency_ms": 2}),
        (["1.5mb", "1500 kB", "800us"], {"model_bytes": 1_500_000, "latency_ms": 0.8}),
        (["Download-Bytes = 250KB", "latency_ms=3"], {"download_bytes": 250_000, "latency_ms": 3}),
        (["model_bytes=2048", ".5s"], {"model_bytes": 2048, "latency_ms": 500}),
    ],
)
def test_limits_are_read_as_people_type_them(texts, limits):
    assert read_limits(texts) == pytest.approx(limits)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["500"], "needs a unit"),
        (["0ms"], "is no limit"),
        (["1,5MB"], "is no limit"),
        (["latency_ms=2MB"], "is no limit"),
        (["model_bytes=2ms"], "is no limit"),
        (["labels=100"], "'labels' is none"),
        (["download=1MB"], "Did you mean 'download_bytes'"),
        (["1MB", "2MB"], "two limits on model_bytes"),
    ],
)
def test_a_limit_that_is_unclear_is_refused(texts, message):
    with pytest.raises(InputError, match=message):
        read_limits(texts)


@pytest.mark.parametrize("limit", [310_000, 600_000, 1_000_000, 1_200_000, 3_000_000])
def test_whatever_the_limit_some_copy_is_sure_to_fit_it(limit):
    network = Network("baseline", {}, settings_of(TINY), 128, 940_000, 53, 1100, 3_800_000, 0.001)
    copies = copies_of(network, MinimizeSettings(under=(f"{limit}B",)), "model_bytes", False)
    by_budget = {each.changes["recipe"].get("max_bytes"): each.expected["model_bytes"] for each in copies}
    assert limit in by_budget or by_budget[None] < 0.75 * limit
