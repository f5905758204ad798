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
    """Those of the label budget, if it decides. Without any, one group is the baseline of all."""


def match_baselines(
    groups: list[SeedGroup], candidates: list[SeedGroup], metric: str, is_variant: bool
) -> Baselines:
    """Each group gets the strongest candidate with its label budget, since a weak one would flatter it.

    A variant never serves another budget than its own. A single row that the user names serves all.
    """
    keys = [
        key
        for key in BUDGET_KEYS
        if (is_variant and any(key in (each.point or {}) for each in candidates))
        or _varies(key, (each.settings for each in candidates))
    ]

    def budget(group: SeedGroup) -> str:
        return repr([group.settings.get(key) for key in keys])

    def merit(group: SeedGroup) -> tuple[bool, float]:
        found, sign = group.estimate(metric), -1 if smaller_is_better(metric) else 1
        return group.is_whole, sign * found.mean if found else -math.inf

    strongest: dict[str, SeedGroup] = {}
    for each in sorted(candidates, key=merit, reverse=True):
        strongest.setdefault(budget(each), each)
    return Baselines({each.id: found for each in groups if (found := strongest.get(budget(each)))}, keys)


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
