"""The `sweep` block: a grid over any keys, times samples of distributions, times seeds."""

import hashlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from bitmill.config.binding import bind
from bitmill.config.distributions import Distribution, names_distribution, read_distribution
from bitmill.config.errors import InputError, Origin, fold, located, suggest
from bitmill.config.nodes import Entry, Mapping, Node, Scalar, Sequence, describe, is_null, plain, render
from bitmill.config.sources import Assignment, ExperimentSource, split_key
from bitmill.config.sweep_components import RandomSearch
from bitmill.config.sweep_settings import SweepSettings

MAX_TRIALS = 10_000
VARIANT = "variant"
_DEFAULT_SAMPLES = 10

Target = tuple[str, ...]


@dataclass(frozen=True)
class Choice:
    """One value of an axis, and what it sets."""

    key: str
    value: Node
    assignments: tuple[Assignment, ...]


Point = tuple[Choice, ...]
Coordinates = dict[str, float]
"""For each axis, a number in its range or else a place among its choices."""


def assignments_of(choices: Iterable[Choice]) -> list[Assignment]:
    return [assignment for choice in choices for assignment in choice.assignments]


def spelled(point: Point) -> str:
    return " ".join(f"{each.key}={render(each.value)}" for each in point)


@dataclass(frozen=True)
class Axis:
    choices: tuple[Choice, ...]
    """Of a range of numbers, its two ends."""
    distribution: Distribution | None = None

    @property
    def key(self) -> str:
        return self.choices[0].key

    @property
    def range(self) -> Distribution | None:
        return self.distribution if self.distribution and self.distribution.kind != "choice" else None

    def options(self) -> list[Any]:
        return [plain(each.value) for each in self.choices]

    def at(self, value: float) -> Choice:
        """For a number in its range, or else for a place among its choices."""
        if not self.range:
            return self.choices[int(value)]
        [assignment] = self.choices[0].assignments
        number = Scalar(repr(self.range.tidy(value)), assignment.origin)
        return Choice(self.key, number, (replace(assignment, value=number),))


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...]
    settings: SweepSettings
    origins: dict[str, Origin]

    @property
    def is_adaptive(self) -> bool:
        return not isinstance(self.settings.search, RandomSearch)

    @property
    def _listed_points(self) -> int:
        return math.prod(len(axis.choices) for axis in self.axes if not axis.distribution)

    @property
    def _affordable_points(self) -> int:
        return (self.settings.max_trials or MAX_TRIALS) // self.settings.seed_count

    @property
    def samples(self) -> int:
        if not (self.is_adaptive or any(axis.distribution for axis in self.axes)):
            return 1
        affordable = max(1, self._affordable_points // (1 if self.is_adaptive else self._listed_points))
        wanted = self.settings.samples or (affordable if self.settings.max_trials else _DEFAULT_SAMPLES)
        return min(wanted, affordable) if self.settings.max_trials else wanted

    @property
    def point_count(self) -> int:
        """Before `max_trials` leaves any out."""
        return self.samples * (1 if self.is_adaptive else self._listed_points)

    def points(self) -> list[Point]:
        """Each sample goes with every listed combination, so that those are compared on equal terms.

        Of an adaptive search, these are only the corners of its space, to be validated.
        """
        if self.is_adaptive:
            return list(self._corners())
        points = [point for sample in range(self.samples) for point in self._points_of(sample)]
        if not self.settings.max_trials:
            return points
        # By lot, since the first ones would all share the first axis's first value.
        by_lot = sorted(
            points,
            key=lambda each: hashlib.sha256(
                f"{self.settings.search_seed} {spelled(each)}".encode(errors="replace")
            ).digest(),
        )
        baseline = f"{VARIANT}={self.settings.baseline}"
        first = next((each for each in by_lot if spelled(each[:1]) == baseline), by_lot[0])
        by_lot.insert(0, by_lot.pop(by_lot.index(first)))
        kept = set(map(spelled, by_lot[: self._affordable_points]))
        return [point for point in points if spelled(point) in kept]

    def point_at(self, coordinates: Coordinates) -> Point:
        return tuple(axis.at(coordinates[axis.key]) for axis in self.axes)

    def coordinates_of(
        self, values: dict[str, Any], options_of: Callable[[Axis], list[Any]] = Axis.options
    ) -> Coordinates | None:
        """None if these values are no point of the space."""
        found: Coordinates = {}
        for axis in (each for each in self.axes if each.key in values):
            value = values[axis.key]
            if not axis.range and value in options_of(axis):
                found[axis.key] = options_of(axis).index(value)
            elif axis.range and isinstance(value, int | float) and axis.range.low <= value <= axis.range.high:
                found[axis.key] = value
        return found if len(found) == len(values) == len(self.axes) else None

    def _points_of(self, sample: int) -> Iterator[Point]:
        def options(axis: Axis) -> tuple[Choice, ...]:
            if not axis.distribution:
                return axis.choices
            return (axis.at(axis.distribution.draw(self.settings.search_seed, axis.key, sample)),)

        return itertools.product(*map(options, self.axes))

    def _corners(self) -> Iterator[Point]:
        for end in (0, 1):
            yield from itertools.product(
                *([each.choices[end]] if each.range else each.choices for each in self.axes)
            )

    def seeds(self, first: int) -> tuple[int, ...]:
        seeds = self.settings.seeds
        return tuple(range(first, first + seeds)) if isinstance(seeds, int) else seeds


def read_grid(source: ExperimentSource) -> Grid | None:
    """The source's sweep, if it has one. An override of a swept key holds that key fixed."""
    blocks = []
    for entry in (layer.entries["sweep"] for layer in source.layers() if "sweep" in layer.entries):
        if not isinstance(entry.value, Mapping):
            problem = f"expected a block with space, variants, seeds or metric, got {describe(entry.value)}."
            raise InputError(problem, "sweep", entry.origin)
        blocks.append(entry.value)
    if not blocks:
        return None
    settings, origins = bind(SweepSettings, blocks, "sweep", other_keys=["space", "variants"])

    axes = read_spaces(blocks, "sweep")
    fixed = {override.target for override in source.overrides}
    if ("seed",) in fixed and not isinstance(settings.seeds, int):
        settings = settings.model_copy(update={"seeds": 1})
    free = [
        axis
        for key, axis in axes.items()
        if axis.choices and not (key in fixed and key in _keys_set_by(axis))
    ]
    given = (block.entries["variants"] for block in blocks if "variants" in block.entries)
    if variants := read_variants(given, "sweep.variants"):
        free.insert(0, Axis(variants))
    _refuse_overlaps(free, fixed)
    grid = Grid(tuple(free), settings, origins)
    with located(origins):
        _check_size(grid)
        _refuse_ignored_settings(
            grid, is_narrowed=len(free) - bool(variants) < sum(bool(each.choices) for each in axes.values())
        )
    return grid


def _check_size(grid: Grid) -> None:
    settings = grid.settings
    corners = math.prod(len(axis.choices) for axis in grid.axes if not axis.range) * grid.is_adaptive
    if (trials := max(settings.seed_count * grid.point_count, corners)) > MAX_TRIALS:
        count = f"{trials:,}" if trials < 10**12 else "over a trillion"
        raise InputError(f"the grid has {count} trials, and the limit is {MAX_TRIALS:,}.", "sweep")
    if settings.max_trials and settings.max_trials < settings.seed_count:
        raise InputError(f"is less than the {settings.seed_count} seeds of one point.", "sweep.max_trials")


def _refuse_ignored_settings(grid: Grid, is_narrowed: bool) -> None:
    """An override that holds an axis fixed may leave nothing to sample, and that is no mistake."""
    settings, is_sampled = grid.settings, any(axis.distribution for axis in grid.axes)
    if grid.is_adaptive and not grid.axes:
        raise InputError("has no space or variants to search.", "sweep.search")
    if settings.samples and not (is_sampled or grid.is_adaptive or is_narrowed):
        problem = "has no effect without a distribution, such as 'optimizer.lr: {log_uniform: [1e-4, 0.1]}'."
        raise InputError(problem, "sweep.samples")
    variants = [render(each.value) for axis in grid.axes for each in axis.choices if each.key == VARIANT]
    if settings.baseline is not None and settings.baseline not in variants:
        raise InputError(f"must name a variant. {suggest(settings.baseline, variants)}", "sweep.baseline")


def _keys_set_by(axis: Axis) -> set[Target]:
    return {leaf.target for assignment in assignments_of(axis.choices) for leaf in assignment.leaves()}


def _refuse_overlaps(axes: list[Axis], fixed: set[Target]) -> None:
    """One of two settings of a key would lose without a word, and its rows would be mislabelled."""
    taken = set(fixed)
    for axis in axes:
        if both := sorted(_keys_set_by(axis) & taken):
            rival = "an override" if both[0] in fixed else "another axis"
            problem = f"sets {'.'.join(both[0])}, and so does {rival}."
            key = "sweep.variants" if axis.key == VARIANT else f"sweep.space.{axis.key}"
            raise InputError(f"{problem} Keep one.", key, assignments_of(axis.choices)[0].origin)
        taken |= _keys_set_by(axis)


def read_spaces(blocks: Iterable[Mapping], parent: str) -> dict[Target, Axis]:
    """Of the blocks under the key `parent`. A later axis replaces an earlier one, and a null empties it."""
    axes: dict[Target, Axis] = {}
    for space in (block.entries["space"] for block in blocks if "space" in block.entries):
        axes |= _read_space(space.value, f"{parent}.space", space.origin, earlier=axes)
    return axes


def _read_space(space: Node, parent: str, origin: Origin, earlier: Collection[Target]) -> dict[Target, Axis]:
    if not isinstance(space, Mapping):
        problem = f"expected keys with lists, such as 'optimizer.lr: [0.1, 0.01]', got {describe(space)}."
        raise InputError(problem, parent, origin)
    axes = {}
    for axis in _leaves(space, ()):
        key, values = ".".join((parent, *axis.path)), axis.value
        if axis.target in axes:
            raise InputError("is given twice. Keep one.", key, axis.origin)
        _require_sweepable(axis, key)
        distribution, items = None, values.items if isinstance(values, Sequence) else ()
        if isinstance(values, Mapping) and values.entries:
            distribution, items = read_distribution(values, key)
        if not is_null(values) and not items:
            problem = f"expected a list of values or a distribution, got {describe(values)}."
            raise InputError(problem, key, axis.origin)
        if is_null(values) and axis.target not in earlier:
            known = suggest(".".join(axis.path), map(".".join, earlier))
            raise InputError(
                f"has no values, and is no axis of a base that could be removed. {known}", key, axis.origin
            )
        name = ".".join(map(fold, axis.path))
        choices = (Choice(name, item, (Assignment(axis.path, item, axis.origin),)) for item in items)
        axes[axis.target] = Axis(tuple(choices), distribution)
    return axes


def read_variants(blocks: Iterable[Entry], parent: str) -> tuple[Choice, ...]:
    """Named sets of settings, for those that must change together. A null removes an earlier one."""
    variants: dict[str, tuple[Entry, dict[Target, Assignment]]] = {}
    for block in blocks:
        if not isinstance(block.value, Mapping):
            problem = (
                f"expected names with settings, such as 'slow: {{epochs: 20}}', got {describe(block.value)}."
            )
            raise InputError(problem, parent, block.origin)
        for name, entry in block.value.entries.items():
            key = f"{parent}.{entry.key}"
            if is_null(entry.value) and name in variants:
                del variants[name]
                continue
            if not isinstance(entry.value, Mapping):
                problem = f"expected a block of settings, or {{}} for none, got {describe(entry.value)}."
                raise InputError(problem, key, entry.origin)
            leaves = list(_leaves(entry.value, ()))
            for place, leaf in enumerate(leaves):
                _require_sweepable(leaf, ".".join((key, *leaf.path)))
                if any(leaf.target == earlier.target for earlier in leaves[:place]):
                    raise InputError("is given twice. Keep one.", ".".join((key, *leaf.path)), leaf.origin)
            variants.setdefault(name, (entry, {}))[1].update({leaf.target: leaf for leaf in leaves})
    return tuple(
        Choice(VARIANT, Scalar(entry.key, entry.origin, quoted=True), tuple(settings.values()))
        for entry, settings in variants.values()
    )


def _require_sweepable(assignment: Assignment, key: str) -> None:
    if assignment.target == ("seed",):
        where = (
            "sweep.seeds, as a count or a list" if key.startswith("sweep") else "minimize.seeds, as a count"
        )
        raise InputError(f"seeds go in {where}.", key, assignment.origin)
    if assignment.target[0] in ("name", "sweep", "minimize", "extends"):
        raise InputError("cannot be swept.", key, assignment.origin)


def _leaves(block: Mapping, parent: tuple[str, ...]) -> Iterator[Assignment]:
    """Keys may be dotted or nested."""
    for entry in block.entries.values():
        path = parent + split_key(entry.key, entry.origin)
        if isinstance(entry.value, Mapping) and entry.value.entries and not names_distribution(entry.value):
            yield from _leaves(entry.value, path)
        else:
            yield Assignment(path, entry.value, entry.origin)


def require_grid(source: ExperimentSource) -> Grid:
    grid = read_grid(source)
    if grid is None:
        problem = "is missing. Add, say, 'sweep: {space: {optimizer.lr: [0.1, 0.01]}}', or use bitmill run."
        raise InputError(problem, "sweep", source.files[-1].origin)
    return grid
