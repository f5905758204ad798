"""Settings laid out by two keys. A cell is one group's seeds, and never a mean over settings."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from bitmill.config.errors import InputError
from bitmill.costs import COSTS
from bitmill.report.analysis.grid_keys import (
    NAME,
    Setting,
    by_values,
    differing_settings,
    find_key,
    in_order,
    is_inside,
    is_tuned,
    settings_of,
    swept_keys,
    unknown_key,
    varies,
)
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.section import Section
from bitmill.runs.folder import machine_of
from bitmill.stats.ranking import ranks

_MOST_GRIDS = 12
_OPTIONS = ("--rows", "--columns")

Place = tuple[str, str]
"""A row's value and a column's, as texts. Empty along a side that has no key."""


def is_mixed(group: SeedGroup) -> bool:
    """Whether its seeds were scored on different images or labels, so that they have no mean."""
    return len({run["scored_on"] for run in group.finished.values()}) > 1


def _is_ranked(setting: Setting) -> bool:
    """An earlier sweep's group is too, since it is in a grid only if it was asked for."""
    group, section = setting.group, setting.section
    if not (group and group.is_whole and group.estimate(section.ranked_by)) or is_mixed(group):
        return False
    return not section.is_timed_elsewhere(group, section.ranked_by)


def _merit(setting: Setting, metric: str) -> float:
    section = setting.section
    if not (setting.group and (found := setting.group.estimate(metric))):
        return float("-inf")
    if metric == section.ranked_by:
        return found.mean if section.is_descending else -found.mean
    return setting.group.merit(metric)


def chosen_by(section: Section) -> str:
    """What decides a tuned key. A plain cost would not do: the fastest rate may learn nothing."""
    cost = COSTS.get(section.ranked_by)
    return section.metric if cost and not cost.until_target else section.ranked_by


def _choose(candidates: list[Setting]) -> Setting:
    """The seeds that happened to finish may flatter a setting, so a whole one comes first."""

    def claim(each: Setting) -> tuple[bool, int, float, bool]:
        if not (group := each.group) or is_mixed(group):
            return False, -1, 0, False
        finished = 0 if group.is_whole else len(group.finished)
        return group.is_whole, finished, _merit(each, chosen_by(each.section)), group.is_awaited

    return max(candidates, key=claim)


def _measure(setting: Setting) -> Hashable:
    return setting.section.metric, setting.section.ranked_by, setting.section.is_descending


def _basis(setting: Setting) -> Hashable:
    """Figures of one measure can be compared where this is equal."""
    section = setting.section
    first, cost = section.groups[0], COSTS.get(section.ranked_by)
    machine = cost and cost.conditions is machine_of and section.machine
    target = cost and cost.until_target and first.target
    return first.first["scored_on"], target, machine, section.conditions.get(section.ranked_by)


@dataclass(frozen=True)
class Grid:
    keys: tuple[str, str]
    """Of the rows and the columns. One may be empty."""
    settings: list[Setting]
    fixed: dict[str, str]
    """The values that set it apart from the other grids of its study."""
    tuned: list[str]
    details: list[str]
    """Settings of a key's component that tell its values apart, as in hsq(segment=8)."""
    is_by_points: bool
    """Whether its settings are told apart by their sweep's points alone."""

    def place(self, setting: Setting) -> Place:
        row, column = (setting.text(key, self.details) if key else "" for key in self.keys)
        return row, column

    @cached_property
    def sides(self) -> list[list[str]]:
        """The rows and the columns, in order."""
        return [in_order(self.settings, key, self.details) if key else [""] for key in self.keys]

    @cached_property
    def started(self) -> list[Setting]:
        return [each for each in self.settings if each.group]

    @property
    def section(self) -> Section:
        """One that is measured as all of them are."""
        return (self.started or self.settings)[0].section

    @cached_property
    def candidates(self) -> dict[Place, list[Setting]]:
        found = defaultdict(list)
        for each in self.settings:
            found[self.place(each)].append(each)
        return dict(found)

    @cached_property
    def cells(self) -> dict[Place, Setting]:
        return {place: _choose(own) for place, own in self.candidates.items()}

    @cached_property
    def is_of_one_basis(self) -> bool:
        return len(set(map(_basis, self.started))) < 2

    @cached_property
    def compared_in(self) -> Literal["column", "row"] | None:
        """The lines whose cells are rivals. None if neither kind was scored alike throughout."""

        def is_alike(side: int) -> bool:
            lines = {(self.place(each)[side], _basis(each)) for each in self.started}
            return len(lines) == len(dict(lines))

        if is_alike(1) and not (len(self.sides[0]) == 1 and is_alike(0)):
            return "column"
        return "row" if is_alike(0) else None

    @cached_property
    def best(self) -> set[Place]:
        """In each line that has rivals, the cells that the report would rank first."""
        lines: dict[str, dict[Place, float]] = defaultdict(dict)
        for place, each in self.cells.items():
            if _is_ranked(each):
                lines[place[self.compared_in == "column"]][place] = _merit(each, each.section.ranked_by)
        found = (ranks(line, is_descending=True) for line in lines.values() if len(line) > 1)
        return {place for line in found for place, rank in line.items() if rank == 1}

    @cached_property
    def confounded(self) -> list[str]:
        """The other keys in which cells differ, unless the value of a row or column stands for them."""
        shown = [each for each in self.cells.values() if each.group]

        def is_implied(key: str, by: str) -> bool:
            stands_for_it = by == NAME or is_inside(key, by) or all(by in each.point for each in shown)
            lines = by_values(shown, [by, *self.details]).values()
            return stands_for_it and not any(varies(key, line) for line in lines)

        named = [*self.keys, *self.tuned, *self.details]
        if self.is_by_points:
            return [key for key in swept_keys(shown) if key not in named]
        others = (key for key in differing_settings(shown) if key not in named)
        return [key for key in others if not any(is_implied(key, by) for by in self.keys if by)]


@dataclass(frozen=True)
class Grids:
    grids: list[Grid]
    left_out: dict[str, int]
    """By experiment name, the runs that are in none of them."""


def find_grids(sections: list[Section], rows: str | None, columns: str | None) -> Grids:
    """Each study in which the keys vary gets its own. If none does, the studies are laid side by side."""
    by_study = defaultdict(list)
    for section in sections:
        by_study[section.study].append(section)
    studies = list(map(settings_of, by_study.values()))
    # A sweep's folder also holds the runs of earlier sweeps, which count only if nothing else varies.
    latest = [[each for each in own if each.point] or own for own in studies]
    everything, together = ([each for own in kind for each in own] for kind in (studies, latest))
    for scopes in (latest, studies, [together], [everything]):
        keyed = [(own, keys) for own in scopes if (keys := _find_keys(own, (rows, columns)))]
        if keyed:
            grids = [grid for own, keys in keyed for grid in _grids(own, keys)]
            return Grids(grids, _left_out(everything, grids))
    asked = zip((rows, columns), _OPTIONS, strict=True)
    name, option = next(
        (name, option) for name, option in asked if name and not find_key(name, everything, option)
    )
    raise unknown_key(name, everything, option)


def _find_keys(settings: list[Setting], names: tuple[str | None, str | None]) -> tuple[str, str] | None:
    row, column = (
        find_key(name, settings, option) if name else "" for name, option in zip(names, _OPTIONS, strict=True)
    )
    if row and row == column:
        raise InputError(f"{row} is the key of the rows too. Name another, or leave it out.", _OPTIONS[1])
    return None if row is None or column is None else (row, column)


def _left_out(settings: list[Setting], grids: list[Grid]) -> dict[str, int]:
    def runs(own: list[Setting]) -> dict[str, str]:
        return {run["id"]: run["name"] for each in own if each.group for run in each.group.runs.values()}

    shown, counts = runs([each for grid in grids for each in grid.settings]), defaultdict[str, int](int)
    for run_id, name in runs(settings).items():
        counts[name] += run_id not in shown
    return {name: count for name, count in counts.items() if count}


def _grids(settings: list[Setting], keys: tuple[str, str]) -> list[Grid]:
    given = list(filter(None, keys))
    # Only a study in which both keys occur takes part.
    taking_part = [{each.section.study for each in settings if key in each.values} for key in given]
    settings = [each for each in settings if all(each.section.study in own for own in taking_part)]
    if not settings:
        raise InputError(f"no study has both {' and '.join(given)}.", _OPTIONS[1])
    is_of_one_study = len({each.section.study for each in settings}) == 1
    is_by_points = is_of_one_study and all(key in each.point for each in settings for key in given)
    if not is_by_points:  # A point without a run has no settings to place it by.
        settings = [each for each in settings if each.group]
    differing = swept_keys if is_by_points else differing_settings
    others = list(dict.fromkeys(key for own in by_values(settings, given).values() for key in differing(own)))
    tuned = [key for key in others if is_tuned(key, settings)]
    unswept = [key for key in given if not any(key in each.point for each in settings)]
    details = [key for key in others if key not in tuned and any(is_inside(key, each) for each in unswept)]
    dividing = [key for key in others if key not in (*tuned, *details)]
    if len(given) == len(dividing) == 1:
        keys, dividing = (keys[0] or dividing[0], keys[1] or dividing[0]), []
    parts = by_values(settings, dividing)
    if len(parts) > _MOST_GRIDS:
        problem = (
            f"the runs of a cell also differ in {', '.join(dividing)}, which would take {len(parts):,} grids."
        )
        advice = "Name such a key with --rows or --columns, or name a folder in which fewer keys vary."
        raise InputError(f"{problem} {advice}", _OPTIONS[not keys[0]])
    orders = [in_order(settings, key) for key in dividing]

    def comparable(own: list[Setting], fixed: dict[str, str]) -> Iterator[Grid]:
        for alike in _divided(own, _measure):
            whole = Grid(keys, alike, fixed, tuned, details, is_by_points)
            for part in [alike] if whole.compared_in else _divided(alike, _basis):
                yield _checked(Grid(keys, part, fixed, tuned, details, is_by_points))

    return [
        grid
        for values in sorted(parts, key=lambda own: list(map(list.index, orders, own)))
        for grid in comparable(parts[values], dict(zip(dividing, values, strict=True)))
    ]


def _divided(settings: list[Setting], kind_of: Callable[[Setting], Hashable]) -> list[list[Setting]]:
    """Points without a run go with the first that has one."""
    first, parts = next((each for each in settings if each.group), settings[0]), defaultdict(list)
    for each in settings:
        parts[kind_of(each if each.group else first)].append(each)
    return list(parts.values())


def _checked(grid: Grid) -> Grid:
    """Refuses to choose between groups that no key tells apart."""
    for own in grid.candidates.values():
        for alike in by_values(own, grid.tuned).values():
            groups = {each.group.id: each.group for each in alike if each.group}
            if len(groups) > 1:
                runs = " and ".join(group.first["id"] for group in groups.values())
                problem = f"the runs {runs} have the same settings, but other data, weights or code."
                advice = "Move those that should not count out of the folder."
                raise InputError(f"{problem} {advice}", _OPTIONS[not grid.keys[0]])
    return grid
