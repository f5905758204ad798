"""What a comparison shows, in sentences: the best setting, and the cheapest that is shown to be as good."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bitmill import readable
from bitmill.costs import COSTS, Cost
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.section import Section
from bitmill.report.analysis.verdicts import CLOSE_POINTS, is_in_points
from bitmill.report.render.table import with_margin
from bitmill.stats.difference import Difference

_LEAST_SAVING = 1.1


@dataclass(frozen=True)
class Conclusion:
    sentences: list[str]
    cheapest: str | None = None
    """The id of the group that they recommend."""
    cost: str | None = None
    costs: list[str] = field(default_factory=list)
    """Those that some setting lowers."""
    scope: str = ""
    """What they say nothing of, although it is in the table."""

    @property
    def text(self) -> str:
        return " ".join(filter(None, [*self.sentences, self.scope]))


def describe_saving(ratio: float) -> str:
    """For a table's cell. Empty if the costs are about equal."""
    if 1 / _LEAST_SAVING < ratio < _LEAST_SAVING:
        return ""
    return f"{readable.times(ratio)} less" if ratio > 1 else f"{readable.times(1 / ratio)} more"


def conclude(section: Section, cost: str = "") -> Conclusion:
    """`cost` defaults to the one that ranks, or else to the one that some setting lowers most."""
    ranked = [group for group in section.groups if group.id in section.ranks]
    return replace(_findings(section, ranked, cost), scope=_about_strays(section, ranked))


def _findings(section: Section, ranked: list[SeedGroup], cost: str) -> Conclusion:
    if not ranked:
        if any(group.is_whole and section.competes(group) for group in section.groups):
            return Conclusion([f"No conclusion: no finished setting has a {section.ranked_by}."])
        return Conclusion(["No conclusion yet: no setting has finished all its runs."])
    best, reference = _about_best(section, ranked), _reference(section, ranked)
    # Of costs that fall alike, the first is named: fewer labels also send fewer bytes.
    named = sorted(COSTS.values(), key=lambda each: (bool(each.unit), not each.until_target))
    most = {
        each.name: max(group.saving(reference, each.name) or 0 for group in ranked)
        for each in named
        if each.less or each.name == section.ranked_by
    }
    costs = [name for name, ratio in most.items() if ratio >= _LEAST_SAVING]
    if not costs or not is_in_points(section.metric):
        return Conclusion([best])
    if cost not in costs:
        cost = section.ranked_by if section.ranked_by in costs else max(costs, key=most.__getitem__)
    cheapest, about = _about_cheapest(section, ranked, reference, COSTS[cost])
    return Conclusion([best, about], cheapest.id if cheapest else None, cost, costs)


def _reference(section: Section, ranked: list[SeedGroup]) -> SeedGroup:
    """Of several baselines the best, since it is easy to match one whose rate is too low to learn."""
    baselines = [found for group in ranked if (found := section.baseline_of(group))]
    return max(baselines or ranked, key=lambda each: (each.is_whole, each.merit(section.metric)))


def _about_strays(section: Section, ranked: list[SeedGroup]) -> str:
    if not (strays := [group for group in section.groups if group.is_stray]):
        return ""
    if section.ranks_strays:
        return "These runs are not in their folder's latest sweep."
    sentence = (
        f"This leaves out {readable.count(len(strays), 'setting')} that the latest sweep does not have."
    )
    metric, whole = section.metric, [each for each in strays if each.is_whole]
    leader = max([*ranked, *whole], key=lambda each: each.merit(metric), default=None)
    if ranked and leader and leader.is_stray:
        sentence += f" Of those, {leader.label} scores better ({_figure(leader, metric)})."
    return sentence


def _figure(group: SeedGroup, metric: str) -> str:
    return f"{metric} {with_margin(metric, group.shown(metric))}"


def _judged(section: Section, group: SeedGroup, other: SeedGroup) -> tuple[str, Difference | None]:
    """On the test split where there is one, since validation has chosen the best and flatters it."""
    if group.first["validation"] != "test" and (found := group.against(other, section.test_metric)):
        return "test", found
    return "validation", group.against(other, section.metric)


def _about_best(section: Section, ranked: list[SeedGroup]) -> str:
    best, count, cost = ranked[0], section.setting_count, COSTS.get(section.ranked_by)
    shown = section.ranked_by, *[section.metric] * bool(cost), section.test_metric
    figures = ", ".join(_figure(best, each) for each in shown if best.shown(each))
    if count == 1:
        return f"{best.label} scores {figures}."
    if len(ranked) == 1:
        if section.awaited:
            return f"No conclusion yet: of {count:,} settings, only {best.label} has finished ({figures})."
        if (ended := sum(each.is_eliminated for each in section.groups)) == count - 1:
            others = readable.count(ended, "other setting")
            return f"{best.label} is best ({figures}). Early stopping ended {others}."
        return f"Of {count:,} settings, only {best.label} has a result to rank ({figures})."
    ties = sum(section.ranks[each.id] == 1 for each in ranked) - 1
    extreme = "highest" if section.is_descending else "lowest"
    top = f"{extreme} in {cost.title.lower()}" if cost else "best"
    place = f"ties for {top} with {readable.count(ties, 'other setting')}" if ties else f"is {top}"
    sentence = f"{best.label} {place} ({figures})"
    if section.awaited:
        sentence = f"So far, after {count - section.awaited:,} of {count:,} settings, {sentence}"
    if cost:
        return f"{sentence}{_shortfall(section, best, ranked)}."
    if section.awaited or section.ranked_by != section.metric:
        return f"{sentence}."
    rival, baseline = None if ties else ranked[1], section.baseline_of(best)
    if rival:
        is_ahead, lead = _lead(section, best, rival, rival.label)
        sentence += f", {'and' if is_ahead else 'but'} {lead}"
    if baseline and baseline.is_whole and baseline.id not in (best.id, rival and rival.id):
        sentence += f". It is {_lead(section, best, baseline, f'its baseline, {baseline.label},')[1]}"
    return f"{sentence}."


def _shortfall(section: Section, cheapest: SeedGroup, ranked: list[SeedGroup]) -> str:
    """The cheapest setting may have learned nothing."""
    leader = max(ranked, key=lambda each: each.merit(section.metric))
    gap = leader.merit(section.metric) - cheapest.merit(section.metric)
    if not gap > (section.within or CLOSE_POINTS) * is_in_points(section.metric):
        return ""
    return f", but scores worse than {leader.label} ({_figure(leader, section.metric)})"


def _lead(section: Section, best: SeedGroup, other: SeedGroup, name: str) -> tuple[bool, str]:
    """Whether it is shown to be ahead, and the words for it. A pair of the table is judged as there."""
    (split, lead), count = _judged(section, best, other), section.setting_count
    # On validation, these two were picked out of all pairs.
    comparisons = count - 1 if split == "test" else count * (count - 1) // 2
    if section.baseline_of(best) is other or section.baseline_of(other) is best:
        comparisons = section.comparisons
    if not (lead and lead.is_significant(comparisons)):
        return False, f"not shown to be better than {name} on {split}"
    if lead.is_gain:
        return True, f"ahead of {name} by more than luck"
    return False, f"behind {name} on {split} by more than luck"


def _with_corrections(
    section: Section, groups: list[SeedGroup], reference: SeedGroup
) -> Iterator[tuple[SeedGroup, float]]:
    """Each with what divides the 5% for it.

    Those that the table compares with `reference` are judged as there. The others, such as cheaper
    baselines, share what is left of the 5%.
    """
    of_table = section.comparisons or section.setting_count - 1
    tabled = sum(section.baseline_of(each) is reference for each in groups)
    for group in groups:
        if section.baseline_of(group) is reference:
            yield group, of_table
        elif tabled < of_table:
            yield group, of_table * max(1, (len(groups) - tabled) / (of_table - tabled))


def _about_cheapest(
    section: Section, ranked: list[SeedGroup], reference: SeedGroup, cost: Cost
) -> tuple[SeedGroup | None, str]:
    """The bounds of all settings hold together, so the cheapest that passes may be picked from them."""
    within, fewer = section.within or CLOSE_POINTS, f"fewer {cost.title.lower()}"
    savings = {each.id: each.saving(reference, cost.name) or 0 for each in ranked}
    cheaper = sorted(
        (each for each in ranked if savings[each.id] >= _LEAST_SAVING), key=lambda each: -savings[each.id]
    )
    is_one_of_several = section.baselines.keys and section.baseline_of(reference) is reference
    claim = f"shown to be within {readable.points(within)} of {reference.label}"
    claim += " (the best baseline)" * bool(is_one_of_several)
    judged = []
    for group, comparisons in _with_corrections(section, cheaper, reference):
        split, found = _judged(section, group, reference)
        if found is None or (bound := found.lower_bound(comparisons)) is None:
            continue
        loss = readable.points(readable.rounded_up(-bound))
        covers = "seeds and images" if found.with_images else "seeds only"
        if (paired := found.with_images) and paired.groups < paired.images:
            covers = f"seeds and {readable.count(paired.groups, 'group')} of photos"
        basis = f"on {split} for a typical seed (95% confidence, over {covers})"
        saved = f"{readable.times(savings[group.id])} {cost.saving or fewer}"
        if found.is_no_worse(comparisons, within):
            worse = "no worse" if bound >= 0 else f"at most {loss} worse"
            which = "The cheapest setting" + " so far" * bool(section.awaited)
            return group, f"{which} {claim} is {group.label}: {saved}, and {worse} {basis}."
        judged.append(
            (bound, f"The closest is {group.label}: {saved}, but it may be up to {loss} worse {basis}.")
        )
    why = max(judged)[1] if judged else "That takes more seeds."
    return None, f"No setting with {cost.less or fewer} is {claim}. {why}"
