"""The files that a search would make, and the runs that they are made from."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitmill import readable
from bitmill.config.errors import InputError, located
from bitmill.config.minimize_settings import BASELINE, Setting
from bitmill.config.sources import read_source
from bitmill.costs import LATENCY
from bitmill.data.cache import short_hash
from bitmill.data.photos.unlabelled_test import read_unlabelled_test
from bitmill.lowbit.layers import FLOAT_BITS
from bitmill.planning.plan import Plan
from bitmill.search.minimize.file import timing
from bitmill.search.minimize.file.copies import FEWEST_BITS, SIZE, Copy, copies_of, eight_bits, smallest_copy
from bitmill.search.minimize.file.network import Network
from bitmill.search.minimize.file.procedure import UNLABELLED
from bitmill.search.minimize.file.students import is_pretrained, smaller_images, students_of
from bitmill.search.minimize.ladder import Changes, Forecast
from bitmill.search.minimize.ladders import FewerBits
from bitmill.search.minimize.request import Request, nothing_to_try, why_left_out
from bitmill.search.minimize.savings import is_cheaper
from bitmill.stats.paired import Groups
from bitmill.stats.weights import Classes

_AT_ONCE = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedFile:
    setting: Setting
    network: Network
    """That of which it is a rounded copy, or else its own."""
    expected: dict[str, float]
    """Its costs, as far as they can be foreseen."""
    seconds: float
    """Of its run. A copy's are on one thread, without its network's statistics."""
    is_fallback: bool = False
    """Whether it is trained only if the quicker files leave it something to gain."""

    @property
    def is_copy(self) -> bool:
        return self.network.name != self.setting.name


def _setting(name: str, changes: Changes) -> Setting:
    start = changes.get("init_from")
    return Setting(name, read_source({}, changes).overrides, None if start == BASELINE else start)


class FilePlan:
    """Building one raises an `InputError` unless the search can give a sound answer. It writes nothing."""

    def __init__(self, request: Request) -> None:
        self.request, self.goal, self.cost = request, request.goal.settings, request.ladder.cost.name
        self.at_once = self.goal.concurrency or _AT_ONCE
        self.files: dict[str, PlannedFile] = {}
        """The baseline's first, and each after those that it needs."""
        self.left_out: dict[str, str] = {}
        """By name, why a setting is not tried."""
        self.lacks: list[str] = []
        """Sentences on the students that could not be had, as without a network."""
        self.plans: dict[str, Plan] = {BASELINE: request.baseline}
        """Of those that were tried out. The other copies are planned once their network is trained."""
        data = request.planner.data(experiment := request.baseline.experiment)
        self.training_images, self.scored_images = len(data.train), len(data.val) + len(data.test)
        with located(request.origins):
            # They say nothing of an accuracy.
            self.photos = None if self.goal.seeks_accuracy else read_unlabelled_test(experiment.data, data)
            if self.photos and self.goal.metric != "top1":
                problem = "cannot go with balanced_top1, which needs the class of every test photo."
                raise InputError(problem, "data.unlabelled_test")
            log.info("Checking which files could be made, and how long that would take.")
            baseline = self._add(Setting(BASELINE, ()), {}, request.baseline)
            for each in request.goal.own:
                self._admit(each, {}, is_own=True)
            if not request.goal.own:
                self._add_ladder(baseline)
            self._require_room()
        self.planning_seconds = time.monotonic() - request.began

    @property
    def names(self) -> list[str]:
        """Of all but the baseline."""
        return list(self.files)[1:]

    @property
    def asked_costs(self) -> tuple[str, ...]:
        """The one that is lowered, and those with a limit."""
        return self.cost, *self.goal.limits

    @property
    def test_groups(self) -> Groups | None:
        """Of the labelled test images, followed by the unlabelled ones."""
        return self.photos.groups if self.photos else self.request.groups["test"]

    @property
    def test_labels(self) -> Classes:
        """In the same order, before any sheet is read."""
        return np.concatenate([self.request.labels["test"], np.full(len(self.photos or ()), UNLABELLED)])

    @cached_property
    def tested_images(self) -> tuple[str, tuple[int, ...]]:
        """A hash of all the test images, and each one's."""
        data = self.request.baseline.data
        if not self.photos:
            return data.tested_on, data.test_hashes
        more = sorted(self.photos.hashes.tolist())
        return short_hash((data.tested_on, more)), (*data.test_hashes, *more)

    def _add_ladder(self, run: Forecast) -> None:
        baseline, goal, data = self.files[BASELINE].network, self.goal, run.data
        gains = self._gains_from_integers(baseline)
        networks = [baseline]
        for name, changes in students_of(baseline, data, goal, self.cost, is_roundable=gains is not None):
            networks += self._admit(_setting(name, changes), changes)
            if name in self.left_out:
                self.lacks.append(f"{name} might have done better, and is left out: {self.left_out[name]}")
        if LATENCY.name in self.asked_costs:
            for network in list(networks):
                for name, changes in smaller_images(network, baseline, data, is_last=network is networks[-1]):
                    networks += self._admit(_setting(name, changes), changes)
        for network in networks:
            is_baselines = network.experiment.model.identity() == baseline.experiment.model.identity()
            if gains is not None or not is_baselines:
                for copy in copies_of(network, goal, self.cost, is_baselines and bool(gains)):
                    self._add_copy(copy, network)
        sizes = [each for each in self.asked_costs if each in FEWEST_BITS]
        if sizes and not any(map(self.may_fit, self.files)) and (gains is not None or networks[1:]):
            smallest = min(networks[gains is None :], key=lambda each: each.weights)
            self._add_copy(smallest_copy(smallest, sizes[-1]), smallest)
        # From pretrained weights, a student gains more in the same time.
        if sizes and not is_pretrained(baseline.experiment):
            for name, changes in FewerBits().trained_rungs(run):
                self._admit(_setting(name, changes), changes, is_fallback=True)

    def _gains_from_integers(self, baseline: Network) -> bool | None:
        """None if post-training cannot round it at all. One copy is tried out for all of them."""
        setting = _setting("post-training", eight_bits(baseline).changes)
        try:
            run, _ = self.request.forecast(self._checked_plan(setting), self.at_once, takes_steps=False)
        except InputError as error:
            self.left_out[setting.name] = why_left_out(error, setting, is_own=False)
            return None
        return any(each["input_bits"] != FLOAT_BITS for each in run.estimate.layers)

    def _checked_plan(self, setting: Setting) -> Plan:
        plan = self.request.plan(
            setting, {key: self.plans[each] for key, each in setting.named_settings.items()}
        )
        self.request.require_comparable(plan, setting)
        if self.photos:
            unseen = read_unlabelled_test(plan.experiment.data, self.request.planner.data(plan.experiment))
            if unseen is None or unseen.paths != self.photos.paths:
                problem = "has photos that this setting or its teacher learns from, so they cannot test it."
                raise InputError(problem, "data.unlabelled_test")
        return plan

    def _admit(
        self, setting: Setting, changes: Changes, is_own: bool = False, is_fallback: bool = False
    ) -> list[Network]:
        """Its network, unless it is left out."""
        try:
            plan = self._checked_plan(setting)
            if twins := [name for name, each in self.plans.items() if each.folder == plan.folder]:
                self.left_out[setting.name] = f"it computes the same as {twins[0]}."
                return []
            self._add(setting, changes, plan, is_fallback)
        except InputError as error:
            self.left_out[setting.name] = why_left_out(error, setting, is_own)
            return []
        size, dearest = (self.files[each].expected[SIZE] for each in (setting.name, BASELINE))
        if self.cost != SIZE or self.goal.under or is_cheaper(size, dearest) or not (is_own or is_fallback):
            return [self.files[setting.name].network]
        amounts = map(readable.size, (size, dearest))
        self.left_out[setting.name] = "it saves nothing: {} against the baseline's {}.".format(*amounts)
        del self.files[setting.name], self.plans[setting.name]
        return []

    def _add(self, setting: Setting, changes: Changes, plan: Plan, is_fallback: bool = False) -> Forecast:
        is_finished = bool(plan.folder.finished_summary())
        is_copy = plan.experiment.recipe.takes == "classifier" and "init_from" in setting.keys_naming_baseline
        at_once = 1 if setting.name == BASELINE else self.at_once
        run, placement = self.request.forecast(plan, at_once, takes_steps=not (is_finished or is_copy))
        expected: dict[str, float] = {SIZE: run.estimate.model_bytes}
        if is_copy and run.data.image_shape[1] == (baseline := self.files[BASELINE].network).side:
            planned = PlannedFile(
                setting, baseline, expected, timing.copy_seconds(baseline, self.scored_images)
            )
        else:
            network = Network.of(setting.name, changes, run)
            teacher = self.files[BASELINE].network if "teacher" in setting.keys_naming_baseline else None
            seconds = timing.run_seconds(run, network, teacher, placement)
            expected = dict.fromkeys(FEWEST_BITS, network.file_bytes)  # Gzip gains little on it.
            planned = PlannedFile(setting, network, expected, seconds, is_fallback)
        self.files[setting.name], self.plans[setting.name] = planned, plan
        return run

    def _add_copy(self, copy: Copy, network: Network) -> None:
        seconds = timing.copy_seconds(network, self.scored_images)
        self.files[copy.name] = PlannedFile(
            _setting(copy.name, copy.changes), network, copy.expected, seconds
        )

    def at_once_of(self, names: list[str]) -> int:
        """Among how many runs these share the cores. A student's copies wait for it, so they count as one."""
        networks = {self.files[each].network.name for each in names}
        return max(min(self.at_once, len(names) if networks == {BASELINE} else len(networks)), 1)

    def may_fit(self, name: str) -> bool:
        expected = self.files[name].expected
        return all(expected.get(cost, 0) <= limit for cost, limit in self.goal.limits.items())

    def _require_room(self) -> None:
        if not self.names and not self.goal.under:
            raise nothing_to_try(self.cost, self.left_out)
        if self.goal.max_runs == 1 and self.names:
            raise InputError("is too few: the baseline and one file take 2 runs.", "minimize.max_runs")
        # The baseline's copies are the surest, and the quickest.
        by_merit = sorted(self.files, key=lambda name: self.files[name].network.name != BASELINE)
        for name in by_merit[self.goal.max_runs or len(by_merit) :]:
            del self.files[name]
            self.left_out[name] = "minimize.max_runs leaves no run for it."

    def warnings(self) -> Iterator[str]:
        yield from self.lacks
        if "search_seeds" in self.goal.model_fields_set:
            yield "minimize.search_seeds has no effect on a claim about a file. See minimize.seeds."
        if not any(map(self.may_fit, self.files)):
            yield "No file is expected to fit the limits, so the search will only say what came closest."
