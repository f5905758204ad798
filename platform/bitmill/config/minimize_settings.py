"""The `minimize` block: what to lower, what may be lost for it, and the settings to try."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from bitmill.config.binding import bind
from bitmill.config.errors import InputError, Origin, fold
from bitmill.config.grid import VARIANT, Choice, Point, assignments_of, read_spaces, read_variants
from bitmill.config.limits import read_limits
from bitmill.config.nodes import Entry, Mapping, Scalar, Sequence, describe, is_null, plain, render
from bitmill.config.settings import Settings
from bitmill.config.sources import Assignment, ExperimentSource

BASELINE = "baseline"
"""The name of the experiment as written. Under `init_from` or `teacher`, its run with the same seed."""
MOST_SETTINGS, MOST_SEEDS = 256, 1000


class MinimizeSettings(Settings):
    cost: str | None = None
    """What to lower. The default is `model_bytes`, unless `under` stands alone."""
    within: Annotated[float, Field(gt=0, lt=100)] | None = None
    """The points of accuracy that the answer may lose. By default, the fewest that a test can show."""
    under: tuple[str, ...] = ()
    """Limits that the answer's file must fit, such as `500kB`, `2ms` or `download_bytes=250kB`."""
    metric: Literal["top1", "balanced_top1"] = "top1"
    """The accuracy that is compared. `balanced_top1` is the mean of the classes' recalls."""
    students: bool | None = None
    """Whether small pretrained architectures are taught by the baseline. By default, where they may pay."""
    confidence: float = 0.95
    """The share of searches that end without a false claim, as 0.95 or as 95."""
    seeds: Annotated[int, Field(ge=2, le=MOST_SEEDS)] | None = None
    """Ask for a claim about the method, confirmed with so many fresh seeds, in place of one about a file."""
    search_seeds: Annotated[int, Field(ge=2, le=MOST_SEEDS)] = 3
    """For a claim about the method, the seeds with which each setting is tried on validation."""
    max_runs: PositiveInt | None = None
    """The search ends early enough to leave runs for the confirmation."""
    max_minutes: Annotated[PositiveFloat, Field(le=1e7)] | None = None
    """After this long, the command checkpoints its trials and ends."""
    concurrency: PositiveInt | None = None
    """The most trials at once. The default is as many as fit."""

    @field_validator("confidence")
    @classmethod
    def _is_share(cls, confidence: float) -> float:
        share = round(confidence / 100, 12) if confidence > 1 else confidence
        if not 0.5 < share < 1:
            raise ValueError("must lie between 0.5 and 1, or between 50 and 100 as per cent")
        return share

    @field_validator("under")
    @classmethod
    def _are_limits(cls, under: tuple[str, ...]) -> tuple[str, ...]:
        read_limits(under)
        return under

    @property
    def alpha(self) -> float:
        return 1 - self.confidence

    @property
    def limits(self) -> dict[str, float]:
        return read_limits(self.under)

    @property
    def seeks_accuracy(self) -> bool:
        """Whether it asks for the most accurate file that fits, and not for the cheapest that holds."""
        return bool(self.under) and self.cost is None and self.within is None

    @property
    def fresh_seeds(self) -> int:
        """Of a claim about the method."""
        return self.seeds or 5

    @property
    def tolerance(self) -> float:
        """Of a claim about the method."""
        return self.within or 1.0


@dataclass(frozen=True)
class Setting:
    """One way to lower the cost: its changes to the baseline."""

    name: str
    changes: tuple[Assignment, ...]
    starts_from: str | None = None
    """Another setting, which its `init_from` names."""

    @property
    def plain_changes(self) -> dict[str, Any]:
        return {".".join(leaf.target): plain(leaf.value) for each in self.changes for leaf in each.leaves()}

    @property
    def keys_naming_baseline(self) -> list[str]:
        return [each.target[0] for each in self.changes if names_baseline(each)]

    @property
    def named_settings(self) -> dict[str, str]:
        """By the key that names them, those whose runs it needs."""
        other = {"init_from": self.starts_from} if self.starts_from else {}
        return dict.fromkeys(self.keys_naming_baseline, BASELINE) | other


def names_baseline(change: Assignment) -> bool:
    is_word = isinstance(change.value, Scalar) and fold(change.value.text) == BASELINE
    return is_word and change.target in (("init_from",), ("teacher",))


@dataclass(frozen=True)
class Goal:
    settings: MinimizeSettings
    origins: dict[str, Origin]
    own: list[Setting]
    """The user's, in the order in which they were written. Without any, the cost's own ladder serves."""
    axes: int


def with_goal(
    source: ExperimentSource, cost: str | None, within: float | None, under: str | Iterable[str] | None = None
) -> ExperimentSource:
    """With a command's options, which win over the file's block."""
    limits = [under] if isinstance(under, str | int) else list(under or ())
    options = []
    for key, value in (("cost", cost), ("within", within), ("under", limits or None)):
        if value is not None:
            origin = Origin(f"--{key}", Path.cwd())
            if any(each.target == ("minimize", key) for each in source.overrides):
                raise InputError(f"is also given as minimize.{key}. Keep one.", f"--{key}")
            listed = Sequence(tuple(Scalar(str(each), origin) for each in limits), origin)
            node = listed if key == "under" else Scalar(str(value), origin)
            options.append(Assignment(("minimize", key), node, origin))
    return replace(source, overrides=(*source.overrides, *options))


def has_goal(source: ExperimentSource) -> bool:
    return any("minimize" in layer.entries for layer in source.layers())


def read_goal(source: ExperimentSource) -> Goal:
    blocks = [Mapping({}, source.files[-1].origin)]
    for entry in (layer.entries["minimize"] for layer in source.layers() if "minimize" in layer.entries):
        if isinstance(entry.value, Mapping):
            blocks.append(entry.value)
        elif not is_null(entry.value):
            problem = f"expected a block such as {{cost: labels, within: 1}}, got {describe(entry.value)}."
            raise InputError(problem, "minimize", entry.origin)
    settings, origins = bind(MinimizeSettings, blocks, "minimize", other_keys=["ladder", "space"])
    axes = []
    if ladders := [block.entries["ladder"] for block in blocks if "ladder" in block.entries]:
        axes += [ladder] if (ladder := _read_ladder(ladders[-1])) else []
    for axis in read_spaces(blocks, "minimize").values():
        if axis.range:
            key, origin = f"minimize.space.{axis.key}", axis.choices[0].value.origin
            raise InputError("needs a list of values, not a range to draw from.", key, origin)
        axes += [axis.choices] if axis.choices else []
    if math.prod(map(len, axes)) > MOST_SETTINGS:
        raise InputError(f"has more than {MOST_SETTINGS} settings to try.", "minimize", blocks[-1].origin)
    by_name = {each.name: each for each in map(_setting, itertools.product(*axes) if axes else ())}
    return Goal(settings, origins, list(by_name.values()), sum(len(each) > 1 for each in axes))


def _read_ladder(entry: Entry) -> tuple[Choice, ...]:
    """Names with their settings, or a list of settings, which then name themselves."""
    key, ladder = "minimize.ladder", entry.value
    if is_null(ladder):
        return ()
    if isinstance(ladder, Sequence):
        rungs = [
            Entry(render(each).removeprefix("{").removesuffix("}"), each.origin, each)
            for each in ladder.items
        ]
        ladder = Mapping({each.key: each for each in rungs if each.key}, ladder.origin)
    choices = read_variants([Entry(entry.key, entry.origin, ladder)], key)
    if not choices:
        raise InputError("is empty. List settings, or remove it to use the built-in one.", key, entry.origin)
    for each in choices:
        if fold(render(each.value)) == BASELINE and each.assignments:
            problem = "is the name of the experiment as written. Give this setting another."
            raise InputError(problem, f"{key}.{BASELINE}", each.value.origin)
    return tuple(each for each in choices if each.assignments)


def _setting(point: Point) -> Setting:
    changes = assignments_of(point)
    targets = [leaf.target for each in changes for leaf in each.leaves()]
    if twice := next((each for each in targets if targets.count(each) > 1), None):
        problem = f"sets {'.'.join(twice)}, and so does the ladder or another axis. Keep one."
        raise InputError(problem, "minimize.space", changes[-1].origin)
    words = (
        render(each.value) if each.key == VARIANT else f"{each.key}={render(each.value)}" for each in point
    )
    return Setting(" ".join(words), tuple(changes))
