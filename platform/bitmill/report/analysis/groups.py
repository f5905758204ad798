"""Runs that differ only by their seed."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from bitmill.config.grid import VARIANT
from bitmill.costs import BYTES, BYTES_DOWN, BYTES_UP, COSTS, smaller_is_better
from bitmill.report.analysis.image_noise import Record, margin_of_score, paired_difference, records_of
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.names import label_groups
from bitmill.report.analysis.ranking import on_test, score
from bitmill.report.analysis.run_costs import BUDGET_KEYS, Conditions, describe_target, target_costs
from bitmill.report.analysis.search_result import settings_by_run
from bitmill.report.analysis.sweep_state import absent_runs, eliminated_runs
from bitmill.report.analysis.verdicts import is_in_points
from bitmill.runs.folder import RunFolder, Summary, has_exchanged, machine_of, target_of
from bitmill.stats.difference import Difference
from bitmill.stats.seeds import ALPHA, Estimate, estimate

ValueT = TypeVar("ValueT", bound=Hashable)

TRAFFIC = (BYTES_UP.name, BYTES_DOWN.name, BYTES.name)


@dataclass(frozen=True)
class SeedGroup:
    id: str
    label: str
    point: dict[str, Any] | None
    runs: dict[RunFolder, Summary]
    absent: Counter[str]
    """Seeds that its sweep lists, and that are `not started` or `unreadable`."""
    index: Index
    is_eliminated: bool
    """Whether early stopping has ended it for good."""
    is_stray: bool
    """Whether it lies in a sweep's folder, and is no point of the latest sweep there."""
    conditions: Conditions = field(default_factory=dict)
    """All groups of a section share them."""
    _estimates: dict[str, Estimate | None] = field(default_factory=dict, init=False)
    _shown: dict[str, Estimate | None] = field(default_factory=dict, init=False)

    @property
    def first(self) -> Summary:
        return next(iter(self.runs.values()))

    @property
    def settings(self) -> dict[str, Any]:
        return self.first["settings"]

    @cached_property
    def points(self) -> list[dict[str, Any]]:
        """All of its sweep's points that come to these runs."""
        return next((member["points"] for each in self.runs if (member := self.index.member(each))), [])

    @cached_property
    def variants(self) -> set[str]:
        """Several, if they come to the same runs."""
        members = filter(None, map(self.index.member, self.runs))
        return {str(point[VARIANT]) for each in members for point in each["points"] if VARIANT in point}

    @property
    def is_searched(self) -> bool:
        """Whether a searcher or early stopping chose which points of its sweep to finish."""
        return any(
            self.index.sweeps[each.path.parent].is_search for each in self.runs if self.index.member(each)
        )

    @cached_property
    def method(self) -> str:
        """Equal for groups that differ only in how many labels they get."""
        kept = (key for key in sorted(self.settings) if key not in ("seed", *BUDGET_KEYS))
        return repr([(key, self.settings[key]) for key in kept if self.settings[key] is not None])

    @cached_property
    def finished(self) -> dict[RunFolder, Summary]:
        return {folder: run for folder, run in self.runs.items() if run["status"] == "finished"}

    @property
    def is_whole(self) -> bool:
        """If not, the mean of the seeds that happened to finish may flatter it."""
        return len(self.finished) == len(self.runs) and not self.absent

    @property
    def is_awaited(self) -> bool:
        """Whether its sweep has yet to give it a score."""
        has_failed = any(run["status"] == "failed" for run in self.runs.values())
        return self.point is not None and not (self.is_whole or self.is_eliminated or has_failed)

    def score_so_far(self, metric: str) -> tuple[float, int] | None:
        """Of a group without a finished run: the score of the one that came furthest, and its epochs."""
        run = max(self.runs.values(), key=lambda each: each["epochs"])
        if self.finished or not metric.startswith("val/") or (found := score(run, metric)) is None:
            return None
        return found, run["epochs"]

    @property
    def seed_count(self) -> int:
        return len(self.runs) + self.absent.total()

    @property
    def target(self) -> str:
        """Described, or empty without one."""
        return describe_target(target_of(self.first))

    def shortfall(self) -> str:
        """Its runs that count in no mean."""
        counts = Counter(run["status"] for run in self.runs.values() if run["status"] != "finished")
        if len(self.runs) == 1 and counts:
            return "{status} after epoch {epochs} of {planned_epochs}".format_map(self.first)
        return ", ".join(f"{count} {status}" for status, count in (counts + self.absent).items())

    @cached_property
    def is_alone(self) -> bool:
        """One process sends nothing, although it counts its gradients."""
        return "exchange" in self.settings and not any(map(has_exchanged, self.finished.values()))

    def by_seed(self, metric: str) -> dict[int, float]:
        scores = {run["seed"]: score(run, metric, self.conditions) for run in self.finished.values()}
        found = {seed: each for seed, each in scores.items() if each is not None}
        if metric in TRAFFIC and self.is_alone:
            return dict.fromkeys(found, 0)
        # The mean of only those that met the target would reward a miss.
        return {} if metric in target_costs() and len(found) < self.seed_count else found

    def estimate(self, metric: str) -> Estimate | None:
        """Over seeds alone."""
        if metric not in self._estimates:
            self._estimates[metric] = estimate(list(self.by_seed(metric).values()))
        return self._estimates[metric]

    def smaller_is_better(self, metric: str) -> bool:
        """Of a plug-in's own number, only a sweep's `mode` says so."""
        lowered = (each.metric for each in self.index.sweeps.values() if each.mode == "min")
        is_lowered = any(metric in (each, on_test(each)) for each in lowered)
        return smaller_is_better(metric) or (is_lowered and not is_in_points(metric))

    def merit(self, metric: str) -> float:
        """Its mean, such that higher is better."""
        sign = -1 if self.smaller_is_better(metric) else 1
        return sign * found.mean if (found := self.estimate(metric)) else -math.inf

    @cached_property
    def records(self) -> dict[RunFolder, Mapping[str, Record]]:
        """Each finished run's per-image records, by metric."""
        return {folder: records_of(self.index, folder, run) for folder, run in self.finished.items()}

    def _records_for(self, metric: str, seeds: list[int]) -> tuple[Record, ...]:
        """Empty unless there are several seeds, and each has a record of the section's images."""
        if len(seeds) < 2:
            return ()
        by_seed = {
            run["seed"]: self.records[folder].get(metric)
            for folder, run in self.finished.items()
            if run["scored_on"] == self.first["scored_on"]
        }
        found = tuple(record for seed in seeds if (record := by_seed.get(seed)))
        return found if len(found) == len(seeds) and len({each.images for each in found}) == 1 else ()

    def shown(self, metric: str) -> Estimate | None:
        """A score as tables and charts show it: over seeds and images, where the runs have records."""
        if metric not in self._shown:
            found = self.estimate(metric)
            if found and (records := self._records_for(metric, list(self.by_seed(metric)))):
                found = replace(found, margin=margin_of_score(records, ALPHA / 2), covers_images=True)
            self._shown[metric] = found
        return self._shown[metric]

    def against(self, baseline: "SeedGroup", metric: str) -> Difference | None:
        """Paired by seed: equal seeds share their order of images, and often their start.

        Runs that were scored on other images are no pair.
        """
        ours, theirs = self.by_seed(metric), baseline.by_seed(metric)
        here, there = (
            {run["seed"]: run["scored_on"] for run in each.finished.values()} for each in (self, baseline)
        )
        seeds = [seed for seed in ours if seed in theirs and here[seed] == there[seed]]
        if (over_seeds := estimate([ours[seed] - theirs[seed] for seed in seeds])) is None:
            return None
        own, other = self._records_for(metric, seeds), baseline._records_for(metric, seeds)
        noise = paired_difference(own, other) if own and other and own[0].images == other[0].images else None
        return Difference(
            over_seeds, noise, sum(theirs.values()) / len(theirs), self.smaller_is_better(metric)
        )

    def saving(self, reference: "SeedGroup", name: str) -> float | None:
        """The reference's cost over its own. None where the two cannot be compared."""
        ours, theirs = self.estimate(name), reference.estimate(name)
        if self is reference or not (ours and theirs and ours.mean > 0 and theirs.mean > 0):
            return None
        # The estimates of a measured cost hold only figures that were measured alike.
        if (cost := COSTS.get(name)) and not cost.measure:
            own = self._shared(cost.conditions)
            if own is None or own != reference._shared(cost.conditions):
                return None
        return theirs.mean / ours.mean if self.is_whole and reference.is_whole else None

    @cached_property
    def machine(self) -> str | None:
        return self._shared(machine_of)

    def _shared(self, value_of: Callable[[Summary], ValueT | None]) -> ValueT | None:
        """None unless all of its finished runs have the same."""
        values = set(map(value_of, self.finished.values()))
        return values.pop() if len(values) == 1 else None


def find_groups(index: Index) -> list[SeedGroup]:
    """A run that lies in two folders counts once."""
    by_id: dict[str, tuple[RunFolder, Summary]] = {}
    for folder, run in index.runs.items():
        if run["status"] != "unreadable":
            rival = by_id.get(run["id"])
            if rival is None or _claim(index, folder, run) > _claim(index, *rival):
                by_id[run["id"]] = folder, run
    members: dict[str, dict[RunFolder, Summary]] = defaultdict(dict)
    for folder, run in sorted(by_id.values(), key=lambda pair: pair[1]["seed"]):
        members[run["group"]][folder] = run
    absent: dict[tuple[Path, str], Counter[str]] = defaultdict(Counter)
    eliminated = {RunFolder(home / each) for home in index.sweeps for each in eliminated_runs(index, home)}
    for home, sweep in index.sweeps.items():
        for run_id, state in absent_runs(index, home).items():
            if run_id not in by_id and state != "skipped":
                absent[home, repr(sweep.members[run_id]["point"])][state] += 1
    searched = {
        home / run_id: name
        for home, search in index.searches.items()
        for run_id, name in settings_by_run(search).items()
    }
    descriptions, groups = {}, []
    for group, runs in members.items():
        swept = ((each, member["point"]) for each in runs if (member := index.member(each)))
        folder, point = next(swept, (next(iter(runs)), None))
        on_ladder = next(({VARIANT: searched[each.path]} for each in runs if each.path in searched), None)
        descriptions[group] = runs[folder]["name"], runs[folder]["settings"], point or on_ladder
        missing, is_eliminated = absent[folder.path.parent, repr(point)], not eliminated.isdisjoint(runs)
        is_stray = point is None and not on_ladder and all(each.path.parent in index.sweeps for each in runs)
        groups.append(SeedGroup(group, "", point, runs, missing, index, is_eliminated, is_stray))
    labels = label_groups(descriptions)
    return [replace(group, label=labels[group.id]) for group in groups]


def _claim(index: Index, folder: RunFolder, run: Summary) -> tuple[bool, bool, int, int]:
    is_member = index.member(folder) is not None
    measured = sum(cost.of(run) is not None for cost in COSTS.values() if cost.measure)
    return run["status"] == "finished", is_member, run["steps"], measured
