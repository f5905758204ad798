"""Which group wins, whether the difference is real, and what it costs."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from bitmill.costs import COSTS, Cost
from bitmill.report.analysis.baselines import Baselines
from bitmill.report.analysis.groups import TRAFFIC, SeedGroup
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import on_test
from bitmill.report.analysis.run_costs import BUDGET_KEYS, Conditions, shown_costs, shown_target_costs
from bitmill.report.analysis.sweep_state import UnstartedPoint
from bitmill.report.analysis.verdicts import is_in_points, verdict
from bitmill.runs.folder import Summary, machine_of
from bitmill.stats.difference import Difference
from bitmill.stats.ranking import DIGITS, pareto_front


@dataclass(frozen=True)
class Section:
    """Groups that are scored in the same way on the same images. Others cannot be compared with them."""

    title: str
    metric: str
    """A validation metric. Nothing else selects."""
    ranked_by: str
    """The same, or a cost."""
    is_descending: bool
    groups: list[SeedGroup]
    baselines: Baselines
    ranks: dict[str, int]
    within: float | None
    """The points of accuracy that a group may lose, and still be "no worse"."""
    study: str = ""
    """The name of its sweep, where the folder holds other runs too."""
    unstarted: list[UnstartedPoint] = field(default_factory=list)
    undrawn_points: int = 0
    """Those that a searcher has yet to suggest."""
    lacks_baseline: bool = False
    """Whether a baseline was chosen for all sections, and is none of its groups."""
    ranks_strays: bool = False
    """Groups that are not in their folder's latest sweep compete only where none of its points does."""
    _differences: dict[tuple[str, str], Difference | None] = field(default_factory=dict, init=False)
    _verdicts: dict[tuple[str, str], str] = field(default_factory=dict, init=False)

    def with_tolerance(self, within: float | None) -> "Section":
        return replace(self, within=within) if is_in_points(self.metric) else self

    @property
    def index(self) -> Index:
        return self.groups[0].index

    @property
    def conditions(self) -> Conditions:
        return self.groups[0].conditions

    @cached_property
    def finished(self) -> list[Summary]:
        return [run for group in self.groups for run in group.finished.values()]

    def competes(self, group: SeedGroup) -> bool:
        return self.ranks_strays or not group.is_stray

    @property
    def coming(self) -> int:
        """How many of its sweep's settings have no run yet."""
        return len(self.unstarted) + self.undrawn_points

    @property
    def setting_count(self) -> int:
        """Of those that compete."""
        return sum(map(self.competes, self.groups)) + self.coming

    @cached_property
    def awaited(self) -> int:
        """How many of its sweep's settings may yet change the ranks."""
        return sum(each.is_awaited for each in self.groups) + self.coming

    def baseline_of(self, group: SeedGroup) -> SeedGroup | None:
        return self.baselines.by_group.get(group.id)

    @cached_property
    def plotted_costs(self) -> list[Cost]:
        """Each has a column, a chart and a front."""
        is_silent = all(group.is_alone for group in self.groups if group.finished)
        shown = shown_costs(self.finished, self.conditions)
        return [cost for cost in shown if not (is_silent and cost.name in TRAFFIC)]

    @cached_property
    def costs(self) -> list[str]:
        """The columns after its scores, among which is whatever else ranks it."""
        to_target = shown_target_costs(group.first for group in self.groups)
        ranked = [self.ranked_by] if self.ranked_by != self.metric else []
        return list(dict.fromkeys([*to_target, *(cost.name for cost in self.plotted_costs), *ranked]))

    @cached_property
    def targets(self) -> list[str]:
        return sorted({group.target for group in self.groups} - {""})

    @property
    def test_metric(self) -> str:
        return on_test(self.metric)

    @property
    def metrics(self) -> dict[str, str]:
        """By split."""
        return {"val": self.metric, "test": self.test_metric}

    @cached_property
    def machine(self) -> str | None:
        """That on which most groups were timed."""
        counts = Counter(group.machine for group in self.groups if group.machine)
        return counts.most_common(1)[0][0] if counts else None

    def is_timed_elsewhere(self, group: SeedGroup, cost: str) -> bool:
        is_timed = cost in COSTS and COSTS[cost].conditions is machine_of and bool(group.finished)
        return is_timed and (self.machine is None or group.machine != self.machine)

    @cached_property
    def comparisons(self) -> int:
        """Unfinished groups count too: early stopping chose the others from among them."""
        started = sum(each.id != key for key, each in self.baselines.by_group.items())
        return started + (self.coming if self.baselines.by_group else 0)

    def difference(self, group: SeedGroup, metric: str) -> Difference | None:
        if (key := (group.id, metric)) not in self._differences:
            baseline = self.baselines.by_group.get(group.id, group)
            self._differences[key] = None if group is baseline else group.against(baseline, metric)
        return self._differences[key]

    def lower_bound(self, group: SeedGroup, metric: str) -> float | None:
        """That which decides on "no worse than"."""
        baseline, difference = self.baseline_of(group), self.difference(group, metric)
        if not (self.within and difference and baseline and baseline.is_whole and group.is_whole):
            return None
        return difference.lower_bound(self.comparisons)

    def verdict(self, group: SeedGroup, metric: str) -> str:
        if not self.baselines.by_group or not group.finished:
            return ""
        if (baseline := self.baseline_of(group)) is None:
            is_of_budgets = {*self.baselines.keys} <= {*BUDGET_KEYS}
            return f"no baseline at its {'budget' if is_of_budgets else 'settings'}"
        if group is baseline:
            return "baseline"
        if not (group.is_whole and baseline.is_whole):
            return "incomplete: cannot tell"
        if (difference := self.difference(group, metric)) is None:
            return "no seed in common"
        if (key := (group.id, metric)) not in self._verdicts:
            self._verdicts[key] = verdict(difference, metric, self.comparisons, self.within)
        return self._verdicts[key]

    def kinds_of(self, group: SeedGroup) -> set[bool]:
        """For each interval of its scores and differences, whether it covers images."""
        metrics = self.metrics.values()
        differences = (found.shown for each in metrics if (found := self.difference(group, each)))
        shown = (*map(group.shown, metrics), *differences)
        return {each.covers_images for each in shown if each and each.margin is not None}

    @cached_property
    def interval_kinds(self) -> set[bool]:
        return {kind for group in self.groups for kind in self.kinds_of(group)}

    def is_rival(self, group: SeedGroup, cost: str) -> bool:
        """Whether it may stand on this cost's front."""
        return group.is_whole and self.competes(group) and not self.is_timed_elsewhere(group, cost)

    def front(self, cost: Cost) -> list[SeedGroup]:
        """The whole groups that none beats on both validation and this cost, cheapest first."""
        rivals, points = [], []
        for group in self.groups:
            price, merit = group.estimate(cost.name), group.merit(self.metric)
            counts = self.is_rival(group, cost.name)
            if counts and math.isfinite(merit) and price and (price.mean > 0 or not cost.unit):
                rivals.append(group)
                # Three digits, since a file's header makes equal models differ by a few bytes.
                amount = float(f"{price.mean:.3g}") if cost.unit else price.mean
                points.append((amount, round(merit, DIGITS)))
        return [rivals[place] for place in pareto_front(points)]
