"""Which groups are baselines, and which of them each group is compared with."""

from dataclasses import dataclass, field

from bitmill import readable
from bitmill.config.errors import InputError, fold, suggest
from bitmill.config.grid import VARIANT
from bitmill.config.nodes import interpret
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.names import Flat
from bitmill.report.analysis.run_costs import BUDGET_KEYS


@dataclass(frozen=True)
class Baselines:
    by_group: dict[str, SeedGroup] = field(default_factory=dict)
    """By id. A group is missing if no baseline has its values of `keys`."""
    keys: list[str] = field(default_factory=list)
    """Those in which a group and its baseline agree. Without any, one group is the baseline of all."""
    has_stand_ins: bool = False
    """Whether some groups of a search have a baseline that agrees only in its label budget."""


def match_baselines(
    groups: list[SeedGroup], candidates: list[SeedGroup], metric: str, wanted: str
) -> Baselines:
    """Each group gets the candidate at its own label budget and its own values of the other swept keys.

    Of several such, it gets the strongest, since a weak one would flatter it. A single row that the user
    names serves all.
    """
    if not candidates:
        return Baselines()
    candidates = sorted(candidates, key=lambda each: (each.is_whole, each.merit(metric)), reverse=True)
    keys = [key for key in _open_keys(candidates, wanted) if _varies(key, groups)]
    matched = _matches(groups, candidates, keys)
    # A search never meant to finish every point, so there the best baseline that it found stands in.
    served = {key for key, baseline in matched.items() if baseline.is_whole}
    lacking = [each for each in groups if each.id not in served and each.is_searched]
    stand_ins = _matches(lacking, candidates, [key for key in keys if key in BUDGET_KEYS])
    stand_ins = {key: each for key, each in stand_ins.items() if each.is_whole}
    return Baselines(matched | stand_ins, keys, bool(stand_ins))


def _open_keys(candidates: list[SeedGroup], wanted: str) -> list[str]:
    """The swept keys and those of the label budget, as far as `wanted` does not settle them."""
    points = [point for each in candidates for point in each.points]
    swept = list(dict.fromkeys(key for point in points for key in point))
    if any(wanted in each.variants for each in candidates):
        unnamed = [key for key in swept if key != VARIANT]
    elif any(_fits(point, wanted) for point in points) and all(each.label != wanted for each in candidates):
        names = [pair.partition("=")[0] for pair in wanted.split()]
        unnamed = [key for key in swept if not any(_is_called(key, name) for name in names)]
    else:
        unnamed = [key for key in swept if len(candidates) > 1 and _varies(key, candidates)]
    return list(dict.fromkeys([*unnamed, *(key for key in BUDGET_KEYS if _varies(key, candidates))]))


def _varies(key: str, groups: list[SeedGroup]) -> bool:
    """Runs that are no points of a sweep over this key are told apart by their settings."""
    if key in BUDGET_KEYS or not all(key in (each.point or {}) for each in groups):
        return len({_in_settings(each, [key]) for each in groups}) > 1
    return len({repr(point.get(key)) for each in groups for point in each.points}) > 1


def _in_settings(group: SeedGroup, keys: list[str]) -> str:
    settings = group.settings | {VARIANT: (group.point or {}).get(VARIANT)}
    inner = tuple(f"{key}." for key in keys)
    names = sorted(name for name in settings if name in keys or name.startswith(inner))
    return repr([(name, settings[name]) for name in names if settings[name] is not None])


def _places(group: SeedGroup, keys: list[str]) -> list[str]:
    """Its values of the keys at each of its points."""
    budget = {key: group.settings.get(key) for key in BUDGET_KEYS}
    points = (point | budget for point in group.points)
    return [repr([point[key] for key in keys]) for point in points if point.keys() >= {*keys}]


def _matches(groups: list[SeedGroup], candidates: list[SeedGroup], keys: list[str]) -> dict[str, SeedGroup]:
    """Each group's first candidate that agrees in the keys: by their points, or else by their settings."""
    by_point: dict[str, SeedGroup] = {}
    by_settings: dict[str, SeedGroup] = {}
    for each in candidates:
        by_settings.setdefault(_in_settings(each, keys), each)
        for place in _places(each, keys):
            by_point.setdefault(place, each)

    def match(group: SeedGroup) -> SeedGroup | None:
        found = next((by_point[place] for place in _places(group, keys) if place in by_point), None)
        return found or by_settings.get(_in_settings(group, keys))

    return {each.id: found for each in groups if (found := match(each))}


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
            hint = suggest("", [each.label for each in found])
            raise InputError(f"'{wanted}' fits several groups. {hint}", "--baseline")
    problem = f"'{wanted}' is no label, variant, run id or key=value of these runs."
    raise InputError(f"{problem} {suggest(wanted, [group.label for group in groups])}", "--baseline")


def _fits(settings: Flat, wanted: str) -> bool:
    pairs = [pair.partition("=") for pair in wanted.split()]
    return bool(pairs) and all(
        any(_is_called(key, name) and _is_spelled(value, text) for key, value in settings.items())
        for name, _, text in pairs
    )


def _is_called(key: str, name: str) -> bool:
    return f".{key}".endswith(f".{fold(name)}")


def _is_spelled(value: object, text: str) -> bool:
    return fold(readable.setting(value)) == fold(text) or (
        isinstance(value, int | float) and value == interpret(text)
    )
