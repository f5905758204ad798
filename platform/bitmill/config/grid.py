"""The `sweep` block: a grid over any keys, times seeds."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt, field_validator

from bitmill.config.binding import bind
from bitmill.config.errors import InputError, Origin, fold, suggest
from bitmill.config.nodes import Entry, Mapping, Node, Scalar, Sequence, describe, is_null
from bitmill.config.settings import Settings
from bitmill.config.sources import Assignment, Source, split_key

MAX_TRIALS = 10_000
_VARIANT = "variant"


@dataclass(frozen=True)
class Choice:
    """One value of an axis, and what it sets."""

    key: str
    value: Node
    assignments: tuple[Assignment, ...]


Axis = tuple[Choice, ...]
Target = tuple[str, ...]


def assignments_of(choices: Iterable[Choice]) -> list[Assignment]:
    return [assignment for choice in choices for assignment in choice.assignments]


class SweepSettings(Settings):
    seeds: int | tuple[NonNegativeInt, ...] = 1
    """How many seeds, counted up from the experiment's `seed`, or a list of them."""
    metric: str | None = None
    """What ranks the grid's points. The default is the recipe's validation metric."""
    mode: Literal["max", "min"] | None = None
    """The default is `min` for losses, bytes and seconds, and otherwise `max`."""

    @field_validator("seeds")
    @classmethod
    def _has_distinct_seeds(cls, seeds: int | tuple[int, ...]) -> int | tuple[int, ...]:
        if seeds < 1 if isinstance(seeds, int) else not seeds or len(set(seeds)) < len(seeds):
            raise ValueError("must be a count of at least 1, or a list of different seeds")
        return seeds


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...]
    settings: SweepSettings
    origins: dict[str, Origin]

    def points(self) -> Iterator[tuple[Choice, ...]]:
        return itertools.product(*self.axes)

    def seeds(self, first: int) -> tuple[int, ...]:
        seeds = self.settings.seeds
        return tuple(range(first, first + seeds)) if isinstance(seeds, int) else seeds


def read_grid(source: Source) -> Grid | None:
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

    axes: dict[Target, Axis] = {}
    for space in (block.entries["space"] for block in blocks if "space" in block.entries):
        axes |= _read_space(space.value, space.origin, earlier=axes)
    fixed = {override.target for override in source.overrides}
    if ("seed",) in fixed and not isinstance(settings.seeds, int):
        settings = settings.model_copy(update={"seeds": 1})
    free = [axis for key, axis in axes.items() if axis and not (key in fixed and key in _keys_set_by(axis))]
    if variants := _read_variants(
        block.entries["variants"] for block in blocks if "variants" in block.entries
    ):
        free.insert(0, variants)
    _refuse_overlaps(free, fixed)
    grid = Grid(tuple(free), settings, origins)

    seeds = settings.seeds if isinstance(settings.seeds, int) else len(settings.seeds)
    if (trials := seeds * math.prod(map(len, grid.axes))) > MAX_TRIALS:
        count = f"{trials:,}" if trials < 10**12 else "over a trillion"
        problem = f"the grid has {count} trials, and the limit is {MAX_TRIALS:,}."
        raise InputError(problem, "sweep", origins["sweep"])
    return grid


def _keys_set_by(axis: Axis) -> set[Target]:
    return {leaf.target for assignment in assignments_of(axis) for leaf in assignment.leaves()}


def _refuse_overlaps(axes: list[Axis], fixed: set[Target]) -> None:
    """One of two settings of a key would lose without a word, and its rows would be mislabelled."""
    taken = set(fixed)
    for axis in axes:
        if both := sorted(_keys_set_by(axis) & taken):
            rival = "an override" if both[0] in fixed else "another axis"
            problem = f"sets {'.'.join(both[0])}, and so does {rival}."
            key = "sweep.variants" if axis[0].key == _VARIANT else f"sweep.space.{axis[0].key}"
            raise InputError(f"{problem} Keep one.", key, assignments_of(axis)[0].origin)
        taken |= _keys_set_by(axis)


def _read_space(space: Node, origin: Origin, earlier: Collection[Target]) -> dict[Target, Axis]:
    if not isinstance(space, Mapping):
        problem = f"expected keys with lists, such as 'optimizer.lr: [0.1, 0.01]', got {describe(space)}."
        raise InputError(problem, "sweep.space", origin)
    axes = {}
    for axis in _leaves(space, ()):
        key, values = ".".join(("sweep.space", *axis.path)), axis.value
        if axis.target in axes:
            raise InputError("is given twice. Keep one.", key, axis.origin)
        _require_sweepable(axis, key)
        if not is_null(values) and not (isinstance(values, Sequence) and values.items):
            raise InputError(f"expected a list of values, got {describe(values)}.", key, axis.origin)
        if is_null(values) and axis.target not in earlier:
            known = suggest(".".join(axis.path), map(".".join, earlier))
            raise InputError(
                f"has no values, and is no axis of a base that could be removed. {known}", key, axis.origin
            )
        items = values.items if isinstance(values, Sequence) else ()
        axes[axis.target] = tuple(
            Choice(".".join(map(fold, axis.path)), item, (Assignment(axis.path, item, axis.origin),))
            for item in items
        )
    return axes


def _read_variants(blocks: Iterable[Entry]) -> Axis:
    """Named sets of settings, for those that must change together. A null removes an earlier one."""
    variants: dict[str, tuple[Entry, dict[Target, Assignment]]] = {}
    for block in blocks:
        if not isinstance(block.value, Mapping):
            problem = (
                f"expected names with settings, such as 'slow: {{epochs: 20}}', got {describe(block.value)}."
            )
            raise InputError(problem, "sweep.variants", block.origin)
        for name, entry in block.value.entries.items():
            key = f"sweep.variants.{entry.key}"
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
        Choice(_VARIANT, Scalar(entry.key, entry.origin, quoted=True), tuple(settings.values()))
        for entry, settings in variants.values()
    )


def _require_sweepable(assignment: Assignment, key: str) -> None:
    if assignment.target == ("seed",):
        raise InputError("seeds go in sweep.seeds, as a count or a list.", key, assignment.origin)
    if assignment.target[0] in ("name", "sweep", "extends"):
        raise InputError("cannot be swept.", key, assignment.origin)


def _leaves(block: Mapping, parent: tuple[str, ...]) -> Iterator[Assignment]:
    """Keys may be dotted or nested."""
    for entry in block.entries.values():
        path = parent + split_key(entry.key, entry.origin)
        if isinstance(entry.value, Mapping) and entry.value.entries:
            yield from _leaves(entry.value, path)
        else:
            yield Assignment(path, entry.value, entry.origin)


def require_grid(source: Source) -> Grid:
    grid = read_grid(source)
    if grid is None:
        problem = "is missing. Add, say, 'sweep: {space: {optimizer.lr: [0.1, 0.01]}}', or use bitmill run."
        raise InputError(problem, "sweep", source.files[-1].origin)
    return grid
