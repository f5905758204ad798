"""The keys by which a grid's settings differ: their names, their values, and the order of those."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bitmill import readable
from bitmill.config.errors import InputError, fold, suggest
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.index import Sweep, is_number
from bitmill.report.analysis.names import differing_keys
from bitmill.report.analysis.run_costs import BUDGET_KEYS
from bitmill.report.analysis.section import Section

NAME = "name"
_TUNED = re.compile(r"(^|[._])(optimizer|schedule)(\.|$)|(^|\.)(lr|batch_size)$")


@dataclass(frozen=True, eq=False)
class Setting:
    """A group at one of its sweep's points, a group without a point, or a point without a run."""

    section: Section
    group: SeedGroup | None
    point: dict[str, Any]
    values: dict[str, Any]
    """By every key that may be asked for."""

    def text(self, key: str, details: Iterable[str] = ()) -> str:
        """With those of the `details` that are settings of the component that the key names."""
        if key not in self.values:
            return "not set"
        own = {
            each.removeprefix(f"{key}."): self.values[each]
            for each in details
            if is_inside(each, key) and self.values.get(each) is not None
        }
        return readable.setting({"name": self.values[key]} | own if own else self.values[key])


def settings_of(sections: list[Section]) -> list[Setting]:
    """Of one study's sections, in the order of its sweep."""
    found = [
        Setting(section, group, point, group.settings | {NAME: group.first["name"]} | point)
        for section in sections
        for group in section.groups
        for point in group.points or [{}]
    ]
    members = (member for sweep in sections[0].index.sweeps.values() for member in sweep.members.values())
    points = {repr(point): point for member in members for point in member["points"]}
    started = {repr(each.point) for each in found}
    found += [Setting(sections[0], None, each, each) for text, each in points.items() if text not in started]
    places = {text: place for place, text in enumerate(points)}
    return sorted(found, key=lambda each: places.get(repr(each.point), len(places)))


def is_inside(key: str, parent: str) -> bool:
    return key.startswith(f"{parent}.")


def varies(key: str, settings: Iterable[Setting]) -> bool:
    return len({each.text(key) for each in settings}) > 1


def swept_keys(settings: list[Setting]) -> list[str]:
    """Those that vary."""
    keys = dict.fromkeys(key for each in settings for key in each.point)
    return [key for key in keys if varies(key, (each for each in settings if key in each.values))]


def differing_settings(settings: list[Setting]) -> list[str]:
    """As the runs have them, whatever their sweep calls them."""
    return differing_keys([each.group.settings for each in settings if each.group])


def varying_keys(settings: list[Setting]) -> list[str]:
    names = [NAME] * varies(NAME, (each for each in settings if each.group))
    return list(dict.fromkeys([*swept_keys(settings), *names, *differing_settings(settings)]))


def _called(name: str, keys: Iterable[str]) -> list[str]:
    found = [key for key in keys if f".{fold(key)}".endswith(f".{fold(name)}")]
    return [key for key in found if fold(key) == fold(name)] or found


def find_key(name: str, settings: list[Setting], option: str) -> str | None:
    """By its full name or its last parts, among those that vary. A swept key wins."""
    found = _called(name, swept_keys(settings)) or _called(name, varying_keys(settings))
    if len(found) > 1:
        raise InputError(f"'{name}' fits {' and '.join(found)}. Name one in full.", option)
    return found[0] if found else None


def unknown_key(name: str, settings: list[Setting], option: str) -> InputError:
    """For a name that is none of the keys that vary."""
    known = _called(name, dict.fromkeys(key for each in settings for key in each.values))
    if fold(name) in ("seed", "seeds"):
        problem = "each cell is a mean over the seeds, so they are no key of a grid."
    elif known:
        value = next(each.text(known[0]) for each in settings if known[0] in each.values)
        problem = f"{known[0]} does not vary: it is {value}."
    else:
        problem = f"'{name}' is no key of these runs."
    if not (keys := varying_keys(settings)):
        return InputError(f"{problem} No key varies among them.", option)
    listed = suggest("" if known else name, keys).replace("Valid:", "These keys vary:")
    return InputError(f"{problem} {listed}", option)


def is_tuned(key: str, settings: list[Setting]) -> bool:
    """Whether its best value may stand for all. Any other key changes what is compared."""
    if _TUNED.search(key):
        return True
    if key in BUDGET_KEYS or not all(is_number(each.point.get(key)) for each in settings):
        return False
    return all(sweep.is_search or key in sweep.sampled for sweep in _sweeps(settings))


def _sweeps(settings: list[Setting]) -> Iterator[Sweep]:
    return (sweep for each in settings for sweep in each.section.index.sweeps.values())


def by_values(settings: list[Setting], keys: list[str]) -> dict[tuple[str, ...], list[Setting]]:
    found = defaultdict(list)
    for each in settings:
        found[tuple(each.text(key) for key in keys)].append(each)
    return found


def in_order(settings: list[Setting], key: str, details: Iterable[str] = ()) -> list[str]:
    """The key's values as texts. Numbers rise. Others come as their sweep lists them, or else by name."""
    values = {each.text(key, details): each.values.get(key) for each in settings}
    if all(each is None or is_number(each) for each in values.values()):
        return sorted(values, key=lambda text: (values[text] is None, values[text] or 0))
    # A searcher suggests its points in no order.
    is_listed = all(each.stops_early or not each.is_search for each in _sweeps(settings))
    if is_listed and all(each.point for each in settings):
        return list(values)
    return sorted(values, key=_as_people_sort)


def _as_people_sort(text: str) -> tuple[bool, list[Any]]:
    """None comes first, and resnet50 before resnet101."""
    parts = re.split(r"(\d+(?:\.\d+)?)", text.casefold().rstrip("])"))
    is_something = text not in ("none", "null", "not set")
    return is_something, [float(part) if place % 2 else part for place, part in enumerate(parts)]
