"""Which groups are baselines, and which of them each group is compared with."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from bitmill.config.errors import InputError, fold, suggest
from bitmill.config.nodes import interpret
from bitmill.report import formats
from bitmill.report.groups import SeedGroup
from bitmill.report.label_costs import BUDGET_KEYS
from bitmill.report.labels import Flat
from bitmill.runs.folder import smaller_is_better


@dataclass(frozen=True)
class Baselines:
    by_group: dict[str, SeedGroup] = field(default_factory=dict)
    """By id. A group is missing if no baseline has its label budget."""
    keys: list[str] = field(default_factory=list)
    """Those that the baseline leaves open. Without any, one group is the baseline of all."""
    outdone: bool = False
    """Whether some group is compared with a baseline that another with the same budget beats."""


def match_baselines(groups: list[SeedGroup], candidates: list[SeedGroup], metric: str) -> Baselines:
    """Each group gets the candidate that has its values of the other swept keys.

    A search or early stopping may leave no such one. The strongest then stands in, since a weak one would
    flatter the group. It never has another label budget.
    """
    points = [each.point or {} for each in candidates]
    budget_keys = [
        key
        for key in BUDGET_KEYS
        if any(key in point for point in points) or _varies(key, (each.settings for each in candidates))
    ]
    swept = dict.fromkeys(key for point in points for key in point if key not in ("variant", *BUDGET_KEYS))
    open_keys = [key for key in swept if _varies(key, points)]

    def budget(group: SeedGroup) -> str:
        return repr([group.settings.get(key) for key in budget_keys])

    def place(group: SeedGroup) -> tuple[str, str]:
        return budget(group), repr([(group.point or {}).get(key) for key in open_keys])

    def merit(group: SeedGroup) -> tuple[bool, float]:
        found, sign = group.estimate(metric), -1 if smaller_is_better(metric) else 1
        return group.is_whole, sign * found.mean if found else -math.inf

    ascending = sorted(candidates, key=merit, reverse=True)[::-1]  # A dictionary keeps the last.
    at_budget = {budget(each): each for each in ascending}
    at_place = {place(each): each for each in ascending}
    by_group, outdone = {}, False
    for group in groups:
        if strongest := at_budget.get(budget(group)):
            own = at_place.get(place(group))
            by_group[group.id] = chosen = own if own and (own.is_whole or own is group) else strongest
            outdone |= chosen is not group and merit(chosen) < merit(strongest)
    return Baselines(by_group, [*budget_keys, *open_keys], outdone)


def _varies(key: str, settings: Iterable[Flat]) -> bool:
    return len({repr(each.get(key)) for each in settings}) > 1


def find_baselines(groups: list[SeedGroup], wanted: str) -> list[SeedGroup]:
    """Several fit only a variant, values of swept keys, or one method at several label budgets."""
    if variant := [group for group in groups if wanted in group.variants]:
        return variant

    def is_named(group: SeedGroup) -> bool:
        ids = (group.id, *(run["id"] for run in group.runs.values()))
        return wanted == group.first["name"] or (
            len(wanted) >= 6 and any(each.startswith(wanted) for each in ids)
        )

    def has_settings(group: SeedGroup) -> bool:
        return _fits(group.settings | (group.point or {}), wanted)

    for matches in (lambda group: group.label == wanted, is_named, has_settings):
        found = [group for group in groups if matches(group)]
        is_one_method = len({group.method for group in found}) == 1
        if is_one_method or (found and all(_fits(group.point or {}, wanted) for group in found)):
            return found
        if found:
            raise InputError(
                f"'{wanted}' fits several groups. {suggest('', [each.label for each in found])}", "--baseline"
            )
    hint = suggest(wanted, [group.label for group in groups])
    raise InputError(
        f"'{wanted}' is no label, variant, run id or key=value of these runs. {hint}", "--baseline"
    )


def _fits(settings: Flat, wanted: str) -> bool:
    pairs = [pair.partition("=") for pair in wanted.split()]
    return bool(pairs) and all(
        any(
            f".{key}".endswith(f".{fold(name)}") and _is_spelled(value, text)
            for key, value in settings.items()
        )
        for name, _, text in pairs
    )


def _is_spelled(value: object, text: str) -> bool:
    return fold(formats.setting(value)) == fold(text) or (
        isinstance(value, int | float) and value == interpret(text)
    )
