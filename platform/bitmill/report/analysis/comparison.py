"""Which group wins, whether the difference is real, and what it costs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bitmill.config.errors import InputError, fold, suggest
from bitmill.report.analysis.baselines import Baselines, find_baselines, match_baselines
from bitmill.report.analysis.groups import SeedGroup, find_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.interval_notes import interval_notes, verdict_notes
from bitmill.report.analysis.label_costs import BUDGET_KEYS, label_notes, labels_differ
from bitmill.report.analysis.run_warnings import score_notices
from bitmill.report.analysis.studies import comparable_parts
from bitmill.report.analysis.sweep_state import UnstartedPoint, unstarted_points
from bitmill.report.analysis.targets import seeds_at_target, shown_target_costs
from bitmill.report.analysis.verdicts import check_within, is_in_points, verdict
from bitmill.runs.folder import COSTS, LABELS, LATENCY, TARGET_COSTS, smaller_is_better
from bitmill.runs.latency import Conditions, bench_command, common_conditions, latency_notes
from bitmill.stats.difference import Difference
from bitmill.stats.ranking import pareto_front

_PLOTTED_COSTS = {"bytes/up": "Bytes sent", "model_bytes": "Model bytes", "seconds": "Seconds"}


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
    ranks: dict[str, int] = field(default_factory=dict)
    folder: Path = Path()
    """The one that is reported on."""
    within: float | None = None
    """The points of accuracy that a group may lose, and still be "no worse"."""
    study: str = ""
    """The name of its sweep, where the folder holds other runs too."""
    unstarted: list[UnstartedPoint] = field(default_factory=list)
    undrawn_points: int = 0
    """Those that a searcher has yet to suggest."""
    _differences: dict[tuple[str, str], Difference | None] = field(default_factory=dict, init=False)
    _verdicts: dict[tuple[str, str], str] = field(default_factory=dict, init=False)

    @property
    def conditions(self) -> Conditions | None:
        """Those of its latencies. None if no run has one."""
        return self.groups[0].conditions

    @property
    def setting_count(self) -> int:
        return len(self.groups) + len(self.unstarted) + self.undrawn_points

    @cached_property
    def awaited(self) -> int:
        """How many of its sweep's settings may yet change the ranks."""
        return sum(each.is_awaited for each in self.groups) + len(self.unstarted) + self.undrawn_points

    @property
    def baseline(self) -> SeedGroup | None:
        """That of all groups. None also where each has its own."""
        return None if self.baselines.keys else self.baseline_of(self.groups[0])

    def baseline_of(self, group: SeedGroup) -> SeedGroup | None:
        return self.baselines.by_group.get(group.id)

    @cached_property
    def plotted_costs(self) -> dict[str, str]:
        """Each with its title."""
        has_labels = labels_differ(run for group in self.groups for run in group.finished.values())
        labels = {LABELS: "Labels"} if has_labels else {}
        return labels | _PLOTTED_COSTS | ({LATENCY: "Latency"} if self.conditions else {})

    @property
    def targets(self) -> list[str]:
        return sorted({group.target for group in self.groups} - {""})

    @property
    def target_costs(self) -> list[str]:
        """Those that its table shows."""
        return shown_target_costs([group.first for group in self.groups])

    @property
    def test_metric(self) -> str:
        return f"test/{self.metric.partition('/')[2]}"

    @property
    def sign(self) -> int:
        return -1 if smaller_is_better(self.metric) else 1

    @property
    def machine(self) -> str | None:
        """That on which most groups were timed."""
        counts = Counter(group.machine for group in self.groups if group.machine)
        return counts.most_common(1)[0][0] if counts else None

    def timed_elsewhere(self) -> set[str]:
        machine = self.machine
        return {
            each.id for each in self.groups if each.finished and (machine is None or each.machine != machine)
        }

    @cached_property
    def comparisons(self) -> int:
        """Unfinished groups count too: early stopping chose the others from among them."""
        started = sum(each.id != key for key, each in self.baselines.by_group.items())
        return started + (self.setting_count - len(self.groups) if self.baselines.by_group else 0)

    def difference(self, group: SeedGroup, metric: str) -> Difference | None:
        if (key := (group.id, metric)) not in self._differences:
            baseline = self.baseline_of(group)
            self._differences[key] = (
                group.against(baseline, metric) if baseline and group is not baseline else None
            )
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
            return (
                f"no baseline at its {'budget' if {*self.baselines.keys} <= {*BUDGET_KEYS} else 'settings'}"
            )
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
        metrics = self.metric, self.test_metric
        differences = (found.shown for each in metrics if (found := self.difference(group, each)))
        shown = (*map(group.shown, metrics), *differences)
        return {each.covers_images for each in shown if each and each.margin is not None}

    @cached_property
    def interval_kinds(self) -> set[bool]:
        return {kind for group in self.groups for kind in self.kinds_of(group)}

    def front(self, cost: str) -> list[SeedGroup]:
        """The whole groups that none beats on both validation and this cost, cheapest first."""
        left_out, rivals, points = self.timed_elsewhere() if cost == "seconds" else set(), [], []
        for group in self.groups:
            price, merit = group.estimate(cost), group.estimate(self.metric)
            is_priced = price and (price.mean > 0 or cost == LABELS)
            if price and is_priced and merit and group.is_whole and group.id not in left_out:
                rivals.append(group)
                # Three digits, since a file's header makes equal models differ by a few bytes.
                amount = price.mean if cost == LABELS else float(f"{price.mean:.3g}")
                points.append((amount, round(self.sign * merit.mean, 10)))
        return [rivals[place] for place in pareto_front(points)]

    def notes(self) -> list[str]:
        notes = [
            *interval_notes(self),
            f"Ranks use {self.ranked_by}, never a test score.",
            *verdict_notes(self),
            *score_notices({each.label: each.runs.values() for each in self.groups}),
        ]
        notes += label_notes(
            {each.label: list(each.finished.values()) for each in self.groups if each.finished}
        )
        if LABELS in self.plotted_costs and any(0 in each.by_seed(LABELS).values() for each in self.groups):
            notes.append("Groups without labels have no place on the chart's logarithmic axis.")
        if not all(group.is_whole for group in self.groups):
            notes.append("Unfinished runs count in no mean, and a group that has any is not ranked.")
        if any(group.score_so_far(self.metric) for group in self.groups):
            notes.append("A score 'by epoch 3' is one unfinished run's best until then.")
        if self.awaited and self.ranks:
            notes.append(
                f"Ranks in brackets are provisional: the sweep has yet to finish {self.awaited:,} of "
                f"{self.setting_count:,} settings."
            )
        notes += self._target_notes()
        if any(group.first["validation"] == "test" for group in self.groups):
            notes.append("The test images also served for validation, so the test scores are optimistic.")
        if machine := self.machine:
            notes.append(f"Timed on {machine}.")
        if self.timed_elsewhere():
            notes.append(
                "* Timed on other hardware or with other threads, and so left out of the front for time."
            )
        sent = [price.mean for group in self.groups if (price := group.estimate("bytes/up"))]
        if any(sent) and not all(sent):
            notes.append("Groups that sent no gradients are left out of the chart and front for bytes sent.")
        if self.conditions or self.ranked_by == LATENCY:
            finished = [run for group in self.groups for run in group.finished.values()]
            notes += latency_notes(finished, self.conditions, self.folder)
        return notes

    def _target_notes(self) -> list[str]:
        if not self.targets:
            return []
        shared = f"The target is {self.targets[0]}."
        notes = [
            shared if len(self.targets) == 1 else "The targets differ, so costs to them cannot be compared."
        ]
        if any(each.target and seeds_at_target(each.runs.values()) < each.seed_count for each in self.groups):
            rank = ", and is not ranked" if self.ranked_by in TARGET_COSTS else ""
            notes.append(f"Unless every seed met the target, a group has no costs to it{rank}.")
        return notes


def compare_groups(
    index: Index, baseline: str | None = None, metric: str | None = None, within: float | None = None
) -> list[Section]:
    """Each sweep gets its own sections, and by default its own `baseline` and `metric`.

    A `baseline` that only one of them has asks for a comparison across them.
    """
    check_within(within)
    parts = {name: (part, find_groups(part)) for name, part in comparable_parts(index).items()}
    if not parts and (metric or within):  # Only searches, whose ladders take no options.
        parts = {"": (index, find_groups(index))}
    wanted = {name: baseline for name, (_, own) in parts.items() if baseline and _has_baseline(own, baseline)}
    if baseline and len(wanted) < 2:
        if len(parts) > 1 or index.searches:
            parts = {"": (index, find_groups(index))}
        wanted = dict.fromkeys(parts, baseline)
    groups = [group for _, own in parts.values() for group in own]
    metric = metric and _checked_metric(metric, groups, index.root)
    sections = [
        replace(section, study=name, title=f"{name}: {section.title}") if len(parts) > 1 else section
        for name, (part, own) in parts.items()
        for section in _sections(part, own, wanted.get(name), metric, within)
    ]
    if within and sections and not any(each.within for each in sections):
        if not any(each.baselines.by_group for each in sections):
            labels = suggest("", [each.label for each in groups])
            raise InputError(f"needs a baseline. Name one with --baseline. {labels}", "--within")
        problem = f"is in points of accuracy, and these runs are compared by {sections[0].metric}."
        raise InputError(f"{problem} Choose an accuracy with --metric.", "--within")
    return sections


def _has_baseline(groups: list[SeedGroup], wanted: str) -> bool:
    try:
        return bool(find_baselines(groups, wanted))
    except InputError:
        return False


def _sections(
    index: Index, groups: list[SeedGroup], baseline: str | None, metric: str | None, within: float | None
) -> list[Section]:
    sweeps = list(index.sweeps.values())
    sweep = sweeps[0] if len(sweeps) == 1 else None
    named = [each for each in groups if sweep and sweep.baseline in each.variants]
    baselines = {each.id for each in (find_baselines(groups, baseline) if baseline else named)}
    wanted = baseline or (sweep and sweep.baseline) or ""
    # A sweep's folder may also hold the runs of an earlier sweep, with another target.
    is_by_target = not metric and sweep is not None and sweep.metric in TARGET_COSTS
    alike: dict[tuple[str, str, str], list[SeedGroup]] = defaultdict(list)
    for group in groups:
        alike[group.first["metric"], group.first["scored_on"], group.target if is_by_target else ""].append(
            group
        )
    sections = []
    for (own_metric, _, target), found in alike.items():
        conditions = common_conditions(run for group in found for run in group.finished.values())
        members = [replace(group, conditions=conditions) for group in found]
        has_sweeps_metric = sweep and (target or any(group.estimate(sweep.metric) for group in members))
        ranked_by = metric or (sweep.metric if sweep and has_sweeps_metric else own_metric)
        is_descending = (
            sweep.mode == "max" if sweep and ranked_by == sweep.metric else not smaller_is_better(ranked_by)
        )
        candidates = [each for each in members if each.id in baselines]
        section = _ranked(members, own_metric, ranked_by, is_descending, candidates, wanted)
        if ranked_by in TARGET_COSTS and len(section.targets) > 1:
            problem = f"cannot rank by {ranked_by}, since the targets differ: {'; '.join(section.targets)}."
            raise InputError(f"{problem} Name a folder whose runs share one.", "--metric")
        title = f"{section.title}, target {target}" if target else section.title
        tolerance = within if is_in_points(section.metric) and candidates else None
        sections.append(replace(section, title=title, folder=index.root, within=tolerance))
    return sorted(_with_unstarted(index, sections), key=lambda section: -len(section.groups))


def _with_unstarted(index: Index, sections: list[Section]) -> list[Section]:
    """A sweep's points without a run join the section that has most of its others."""
    for home, sweep in index.sweeps.items() if sections else ():
        counts = [
            sum(run["id"] in sweep.members for group in each.groups for run in group.runs.values())
            for each in sections
        ]
        section = sections[place := counts.index(max(counts))]
        started = {run["id"] for each in sections for group in each.groups for run in group.runs.values()}
        sections[place] = replace(
            section,
            unstarted=[*section.unstarted, *unstarted_points(index, home, started)],
            undrawn_points=section.undrawn_points + sweep.undrawn_points,
        )
    return sections


def _ranked(
    groups: list[SeedGroup],
    own_metric: str,
    ranked_by: str,
    is_descending: bool,
    baselines: list[SeedGroup],
    wanted: str,
) -> Section:
    keys = {}
    for group in groups:
        if group.is_whole and (found := group.estimate(ranked_by)):
            keys[group.id] = round(-found.mean if is_descending else found.mean, 10)

    def order(group: SeedGroup) -> tuple[bool, float, float, str]:
        """Unranked groups come last, by how far they came and then by their score so far."""
        so_far = (group.score_so_far(ranked_by) or (0, 0))[0] * (-1 if is_descending else 1)
        return group.id not in keys, keys.get(group.id, -group.first["epochs"]), so_far, group.label

    ordered = sorted(groups, key=order)
    places: dict[float, int] = {}
    ranks = {
        each.id: places.setdefault(keys[each.id], place)
        for place, each in enumerate(ordered, 1)
        if each.id in keys
    }
    settings, count = groups[0].first["settings"], (groups[0].first["best"] or {}).get("val/count")
    title = str(settings.get("recipe.knn_data") or settings.get("data"))
    title += f", {count:,} validation images" if count else ""
    metric = ranked_by if ranked_by.startswith("val/") else own_metric
    matched = match_baselines(groups, baselines, metric, wanted)
    return Section(title, metric, ranked_by, is_descending, ordered, matched, ranks)


def _checked_metric(metric: str, groups: list[SeedGroup], folder: Path) -> str:
    found = {key for group in groups for run in group.runs.values() for key in run["best"] or ()}
    # SimSiam's training loss is best when it has collapsed, so no training loss is offered.
    scores = sorted(
        key
        for key in found
        if key.startswith("val/") and not key.endswith(("seconds", "_per_s", "_ms", "count"))
    )
    aiming = [group.first["settings"].get("exchange") for group in groups if group.target]
    if fold(metric) in TARGET_COSTS and not aiming:
        raise InputError(f"cannot rank by {fold(metric)}, since no run has a target.", "--metric")
    if fold(metric) == "target/round" and set(aiming) != {"federated"}:
        raise InputError("only federated runs have rounds. Rank by target/step.", "--metric")
    if fold(metric) not in (valid := [*scores, *COSTS, *(TARGET_COSTS if aiming else ())]):
        reason = " Choosing by test scores would inflate them." if fold(metric).startswith("test/") else ""
        raise InputError(f"cannot rank by '{metric}'.{reason} {suggest(metric, valid)}", "--metric")
    if fold(metric) == LABELS and not any(group.estimate(LABELS) for group in groups):
        raise InputError("cannot rank by labels, since no finished run has counted them.", "--metric")
    runs = (run for group in groups for run in group.finished.values())
    if fold(metric) == LATENCY and not common_conditions(runs):
        raise InputError(f"no run has a latency yet. To measure them: {bench_command(folder)}", "--metric")
    return fold(metric)
