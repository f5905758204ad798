"""What a comparison shows, in sentences: the best setting, and the cheapest that is shown to be as good."""

import math
from dataclasses import dataclass, field

from bitmill import readable
from bitmill.costs import COSTS, Cost
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.section import Section
from bitmill.report.analysis.verdicts import CLOSE_POINTS, is_in_points, verdict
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

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


def describe_saving(ratio: float) -> str:
    """For a table's cell. Empty if the costs are about equal."""
    if 1 / _LEAST_SAVING < ratio < _LEAST_SAVING:
        return ""
    return f"{readable.times(ratio)} less" if ratio > 1 else f"{readable.times(1 / ratio)} more"


def conclude(section: Section, cost: str = "") -> Conclusion:
    """`cost` defaults to the one that ranks, or else to the one that some setting lowers most."""
    ranked = [group for group in section.groups if group.id in section.ranks]
    if not ranked:
        if any(group.is_whole for group in section.groups):
            return Conclusion([f"No conclusion: no finished setting has a {section.ranked_by}."])
        return Conclusion(["No conclusion yet: no setting has finished all its runs."])
    best = _about_best(section, ranked)
    baseline = None if section.baselines.keys else section.baseline_of(ranked[0])  # If all have the same.
    reference = baseline or max(ranked, key=lambda each: each.merit(section.metric))
    # Of costs that fall alike, the first is named: fewer labels also send fewer bytes.
    named = sorted(COSTS.values(), key=lambda each: (bool(each.unit), not each.until_target))
    most = {
        each.name: max(group.saving(reference, each.name) or 0 for group in ranked)
        for each in named
        if each.less
    }
    costs = [name for name, ratio in most.items() if ratio >= _LEAST_SAVING]
    if not costs or not is_in_points(section.metric):
        return Conclusion([best])
    if cost not in costs:
        cost = section.ranked_by if section.ranked_by in costs else max(costs, key=most.__getitem__)
    cheapest, about = _about_cheapest(section, ranked, reference, COSTS[cost])
    return Conclusion([best, about], cheapest.id if cheapest else None, cost, costs)


def _judged(section: Section, group: SeedGroup, other: SeedGroup) -> tuple[str, Difference | None]:
    """On the test split where there is one, since validation has chosen the best and flatters it."""
    if group.first["validation"] != "test" and (found := group.against(other, section.test_metric)):
        return "test", found
    return "validation", group.against(other, section.metric)


def _about_best(section: Section, ranked: list[SeedGroup]) -> str:
    best, metric, count = ranked[0], section.ranked_by, section.setting_count
    figures = f"{metric} {with_margin(metric, best.shown(metric))}"
    if test := best.shown(section.test_metric):
        figures += f", {section.test_metric} {with_margin(section.test_metric, test)}"
    ties = sum(section.ranks[each.id] == 1 for each in ranked) - 1
    if count == 1:
        return f"{best.label} scores {figures}."
    if len(ranked) == 1:
        if section.awaited:
            return f"No conclusion yet: of {count:,} settings, only {best.label} has finished ({figures})."
        return f"Of {count:,} settings, only {best.label} has a result to rank ({figures})."
    place = f"ties for best with {readable.count(ties, 'other setting')}" if ties else "is best"
    if section.awaited:
        ended = f"{count - section.awaited:,} of {count:,}"
        return f"So far, after {ended} settings, {best.label} {place} ({figures})."
    sentence = f"{best.label} {place} ({figures})"
    if ties or metric != section.metric:
        return f"{sentence}."
    split, lead = _judged(section, best, ranked[1])
    # On validation, these two were picked out of all pairs.
    comparisons = count - 1 if split == "test" else count * (count - 1) // 2
    if lead and verdict(lead, metric, comparisons) == "better":
        return f"{sentence}, and ahead of {ranked[1].label} by more than luck."
    return f"{sentence}, but not shown to be better than {ranked[1].label}."


def _about_cheapest(
    section: Section, ranked: list[SeedGroup], reference: SeedGroup, cost: Cost
) -> tuple[SeedGroup | None, str]:
    """The bounds of all settings hold together, so the cheapest that passes may be picked from them."""
    within, comparisons = section.within or CLOSE_POINTS, section.setting_count - 1
    savings = {each.id: each.saving(reference, cost.name) or 0 for each in ranked}
    cheaper = sorted(
        (each for each in ranked if savings[each.id] >= _LEAST_SAVING), key=lambda each: -savings[each.id]
    )
    claim = f"shown to be within {readable.points(within)} of {reference.label}"
    judged = []
    for group in cheaper:
        split, found = _judged(section, group, reference)
        if found is None or (bound := found.lower_bound(comparisons)) is None:
            continue
        # Rounded up, so that it never understates.
        loss = readable.points(math.ceil(-100 * bound) / 100)
        covers = "seeds and images" if found.with_images else "seeds only"
        if (paired := found.with_images) and paired.groups < paired.images:
            covers = f"seeds and {readable.count(paired.groups, 'group')} of photos"
        basis = f"on {split} for a typical seed (95% confidence, over {covers})"
        saved = f"{readable.times(savings[group.id])} {cost.saving}"
        if found.is_no_worse(comparisons, within):
            worse = "no worse" if bound >= 0 else f"at most {loss} worse"
            which = "The cheapest setting" + " so far" * bool(section.awaited)
            return group, f"{which} {claim} is {group.label}: {saved}, and {worse} {basis}."
        judged.append(
            (bound, f"The closest is {group.label}: {saved}, but it may be up to {loss} worse {basis}.")
        )
    why = max(judged)[1] if judged else "That takes more seeds."
    return None, f"No setting with {cost.less} is {claim}. {why}"
