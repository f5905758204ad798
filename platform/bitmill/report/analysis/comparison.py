"""Dividing a folder's runs into sections that can be compared, and ranking each."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from bitmill.config.errors import InputError, fold, suggest
from bitmill.costs import COSTS, ROUNDS_TO_TARGET
from bitmill.report.analysis.baselines import find_baselines, match_baselines
from bitmill.report.analysis.groups import SeedGroup, find_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.run_costs import target_costs, usual_conditions
from bitmill.report.analysis.section import Section
from bitmill.report.analysis.studies import comparable_parts, pooled
from bitmill.report.analysis.sweep_state import unstarted_points
from bitmill.report.analysis.verdicts import check_within
from bitmill.stats.ranking import ranks

_NO_SCORES = ("seconds", "_per_s", "_ms", "count")


def compare_groups(
    index: Index, baseline: str | None = None, metric: str | None = None, within: float | None = None
) -> list[Section]:
    """Each sweep gets its own sections, and by default its own `baseline` and `metric`.

    A `baseline` that some of them lack, and that means the same runs in all others, asks for one comparison
    across them. A search has its own view. Its runs join only if nothing else has what was asked for.
    """
    check_within(within)
    parts = {name: (part, find_groups(part)) for name, part in comparable_parts(index).items()}
    found = {name: ids for name, (_, own) in parts.items() if (ids := _baseline_ids(own, baseline))}
    is_across = baseline and len({*found.values()}) < 2 and len(found) < len(parts)
    if is_across or (not parts and (baseline or metric or within)):
        whole = pooled(index, with_searches=not found)
        parts, found = {"": (whole, find_groups(whole))}, {"": frozenset()}
    groups = [group for _, own in parts.values() for group in own]
    metric = metric and _checked_metric(metric, groups, index.root)
    sections = [
        replace(section, study=name, title=f"{name}: {section.title}") if len(parts) > 1 else section
        for name, (part, own) in parts.items()
        for section in _sections(part, own, baseline, name in found, metric)
    ]
    sections = [each.with_tolerance(within) for each in sections]
    if within and sections and not any(each.within and each.baselines.by_group for each in sections):
        if not any(each.baselines.by_group for each in sections):
            labels = suggest("", [each.label for each in groups])
            raise InputError(f"needs a baseline. Name one with --baseline. {labels}", "--within")
        problem = f"is in points of accuracy, and these runs are compared by {sections[0].metric}."
        raise InputError(f"{problem} Choose an accuracy with --metric.", "--within")
    return sections


def _baseline_ids(groups: list[SeedGroup], wanted: str | None) -> frozenset[str]:
    try:
        return frozenset(each.id for each in (find_baselines(groups, wanted) if wanted else ()))
    except InputError:
        return frozenset()


def _sections(
    index: Index, groups: list[SeedGroup], chosen: str | None, has_chosen: bool, metric: str | None
) -> list[Section]:
    """Where they do not have the `chosen` baseline, they keep their sweep's."""
    baseline = chosen if has_chosen else None
    sweeps = list(index.sweeps.values())
    sweep = sweeps[0] if len(sweeps) == 1 else None
    named = [each for each in groups if sweep and sweep.baseline in each.variants]
    baselines = {each.id for each in (find_baselines(groups, baseline) if baseline else named)}
    wanted = baseline or (sweep and sweep.baseline) or ""
    # A sweep's folder may also hold the runs of an earlier sweep, with another target.
    is_by_target = not metric and sweep is not None and sweep.metric in target_costs()
    alike: dict[tuple[str, str, str], list[SeedGroup]] = defaultdict(list)
    for group in groups:
        target = group.target if is_by_target else ""
        alike[group.first["metric"], group.first["scored_on"], target].append(group)
    sections, has_points = [], not all(group.is_stray for group in groups)
    for (own_metric, _, target), found in alike.items():
        conditions = usual_conditions([run for group in found for run in group.finished.values()])
        members = [replace(group, conditions=conditions) for group in found]
        has_sweeps_metric = sweep and (target or any(group.estimate(sweep.metric) for group in members))
        ranked_by = metric or (sweep.metric if sweep and has_sweeps_metric else own_metric)
        is_descending = not members[0].smaller_is_better(ranked_by)
        if sweep and ranked_by == sweep.metric:
            is_descending = sweep.mode == "max"
        judged_by = ranked_by if ranked_by.startswith("val/") else own_metric
        candidates = [each for each in members if each.id in baselines]
        matched = match_baselines(members, candidates, judged_by, wanted)
        ranks_strays = has_points and all(each.is_stray for each in members)
        ordered, places = _ranked(members, ranked_by, is_descending, ranks_strays)
        section = Section(
            _title(members[0], target),
            judged_by,
            ranked_by,
            is_descending,
            ordered,
            matched,
            places,
            within=None,
            lacks_baseline=bool(chosen and not (baseline and candidates)),
            ranks_strays=ranks_strays,
        )
        if ranked_by in target_costs() and len(section.targets) > 1:
            problem = f"cannot rank by {ranked_by}, since the targets differ: {'; '.join(section.targets)}."
            raise InputError(f"{problem} Name a folder whose runs share one.", "--metric")
        sections.append(section)
    return sorted(_with_unstarted(index, sections), key=lambda each: (each.ranks_strays, -len(each.groups)))


def _with_unstarted(index: Index, sections: list[Section]) -> list[Section]:
    """A sweep's points without a run join the section that has most of its others."""
    ids = [{run["id"] for group in each.groups for run in group.runs.values()} for each in sections]
    for home, sweep in index.sweeps.items() if sections else ():
        counts = [len(own & sweep.members.keys()) for own in ids]
        section = sections[place := counts.index(max(counts))]
        unstarted = section.unstarted + unstarted_points(index, home, set().union(*ids))
        undrawn = section.undrawn_points + sweep.undrawn_points
        sections[place] = replace(section, unstarted=unstarted, undrawn_points=undrawn)
    return sections


def _title(group: SeedGroup, target: str) -> str:
    title = str(group.settings.get("recipe.knn_data") or group.settings.get("data"))
    if count := (group.first["best"] or {}).get("val/count"):
        title += f", {count:,} validation images"
    return f"{title}, target {target}" if target else title


def _ranked(
    groups: list[SeedGroup], by: str, is_descending: bool, ranks_strays: bool
) -> tuple[list[SeedGroup], dict[str, int]]:
    """The groups in order, and the ranks by id."""
    means = {each.id: found.mean for each in groups if each.is_whole and (found := each.estimate(by))}
    rivals = (each.id for each in groups if ranks_strays or not each.is_stray)
    places = ranks({key: means[key] for key in rivals if key in means}, is_descending)

    def order(group: SeedGroup) -> tuple[bool, bool, float, float, str]:
        """Unranked groups come last, by how far they came and then by their score so far."""
        so_far = means.get(group.id, (group.score_so_far(by) or (0, 0))[0]) * (-1 if is_descending else 1)
        place = places.get(group.id, -group.first["epochs"])
        return group.is_stray, group.id not in places, place, so_far, group.label

    return sorted(groups, key=order), places


def _checked_metric(asked: str, groups: list[SeedGroup], folder: Path) -> str:
    metric, finished = fold(asked), [run for group in groups for run in group.finished.values()]
    found = {key for group in groups for run in group.runs.values() for key in run["best"] or ()}
    # SimSiam's training loss is best when it has collapsed, so no training loss is offered.
    scores = sorted(key for key in found if key.startswith("val/") and not key.endswith(_NO_SCORES))
    aiming = {group.settings.get("exchange") for group in groups if group.target}
    valid = [*scores, *(name for name, each in COSTS.items() if aiming or not each.until_target)]
    cost = COSTS.get(metric)
    if cost and cost.until_target and not aiming:
        problem = f"cannot rank by {metric}, since no run has a target."
    elif cost is ROUNDS_TO_TARGET and aiming != {"federated"}:
        problem = "only federated runs have rounds. Rank by target/step."
    elif metric not in valid:
        reason = " Choosing by test scores would inflate them." if metric.startswith("test/") else ""
        problem = f"cannot rank by '{asked}'.{reason} {suggest(asked, valid)}"
    elif cost and cost.measure and metric not in usual_conditions(finished):
        how = cost.notes(finished, None, folder)[-1:]
        problem = " ".join([f"no run has a {cost.title.lower()} yet.", *how])
    elif cost and cost.column == "if it differs" and all(cost.of(run) is None for run in finished):
        problem = f"cannot rank by {metric}, since no finished run has counted them."
    else:
        return metric
    raise InputError(problem, "--metric")
