"""Gathering everything the user said: the file, the files it extends, and the overrides."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Mapping as AnyMapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from bitmill.config import yaml_text
from bitmill.config.errors import InputError, Origin, fold, shorten, suggest
from bitmill.config.nodes import Mapping, Node, Scalar, describe, is_null, nest

ExperimentLike: TypeAlias = "str | os.PathLike[str] | AnyMapping[str, Any] | ExperimentSource"
Overrides = Iterable[str] | AnyMapping[str, Any]

_DOTTED_KEY = re.compile(r"[\w*-]+(\.[\w*/-]+){0,20}")
_MAX_EXTENDS = 30


@dataclass(frozen=True)
class Assignment:
    """`optimizer.lr=0.1`, from the command line or a sweep."""

    path: tuple[str, ...]
    value: Node
    origin: Origin

    @property
    def target(self) -> tuple[str, ...]:
        """What it sets. `optimizer.name=adam` and `optimizer=adam` set the same thing."""
        folded = tuple(map(fold, self.path))
        return folded[:-1] if len(folded) > 1 and folded[-1] == "name" else folded

    def leaves(self) -> Iterator["Assignment"]:
        """The same, key by key: `a={b: 1, c: 2}` as `a.b=1` and `a.c=2`."""
        if isinstance(self.value, Mapping) and self.value.entries:
            for entry in self.value.entries.values():
                yield from Assignment((*self.path, entry.key), entry.value, entry.origin).leaves()
        else:
            yield self


@dataclass(frozen=True)
class ExperimentSource:
    default_name: str
    files: tuple[Mapping, ...]
    """The base first, the named file last."""
    overrides: tuple[Assignment, ...]

    def with_overrides(self, overrides: Overrides, folder: Path) -> "ExperimentSource":
        """Their relative paths start from `folder`."""
        return replace(self, overrides=self.overrides + _read_overrides(overrides, folder))

    def layers(self, point: Iterable[Assignment] = ()) -> list[Mapping]:
        """Trees in which later ones win.

        Naming another component drops the old one's settings, so outer keys are applied first:
        `optimizer.lr=0.01 optimizer=adam` keeps its rate.
        """
        assignments = sorted((*self.overrides, *point), key=lambda assignment: len(assignment.target))
        return [*self.files, *(nest(each.path, each.value, each.origin) for each in assignments)]

    def with_overrides_as_files(self) -> "ExperimentSource":
        """A point's settings then win over them, as they do over the files."""
        return replace(self, files=(*self.layers(), Mapping({}, self.files[-1].origin)), overrides=())


def read_source(
    experiment: ExperimentLike, overrides: Overrides = (), origin: Origin | None = None
) -> ExperimentSource:
    """Read a file, a shipped experiment by name, or a dictionary of settings, which came from `origin`."""
    if isinstance(experiment, ExperimentSource):
        return experiment.with_overrides(overrides, Path.cwd())
    if isinstance(experiment, AnyMapping):
        name, visited = "experiment", []
        top = _from_python(experiment, origin or Origin("settings", Path.cwd()))
    else:
        path = _find(os.fspath(experiment), Path(), None)
        name, visited, top = path.stem, [path.resolve()], yaml_text.read_file(path)
    return ExperimentSource(name, tuple(_with_bases(top, visited)), ()).with_overrides(overrides, Path.cwd())


def shipped_experiments() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "experiments"
    folder = in_wheel if in_wheel.is_dir() else package.parents[1] / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def is_literal_path(text: str, folder: Path) -> bool:
    """Whether its last `$` is part of a name that exists, such as a run's called `$HOME`."""
    start, dollar, rest = text.rpartition("$")
    name = os.path.expanduser(start + dollar + rest.partition("/")[0])  # noqa: PTH111
    return bool(dollar) and os.path.lexists(folder / name)


def expand_path(text: str, folder: Path) -> Path:
    """`~` and `$VARIABLE` filled in, and a relative path started from `folder`."""
    text = text if is_literal_path(text, folder) else os.path.expandvars(text)
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path's raises on ~nobody)


def split_key(key: str, origin: Origin) -> tuple[str, ...]:
    if not _DOTTED_KEY.fullmatch(key.strip()):
        raise InputError(f"'{shorten(key)}' is not a key such as optimizer.lr.", origin=origin)
    return tuple(key.strip().split("."))


def _find(name: str, folder: Path, origin: Origin | None, itself: Sequence[Path] = ()) -> Path:
    """A file called like the shipped experiment that it extends is not `itself` meant."""
    path, key = expand_path(name, folder), "extends" if origin else ""
    try:
        for candidate in (path, Path(f"{path}.yaml"), Path(f"{path}.yml"), path / "experiment.yaml"):
            if (
                candidate.exists()
                and not candidate.is_dir()
                and (candidate == path or candidate.resolve() not in itself)
            ):
                return candidate
    except OSError as error:
        raise InputError(f"cannot look for '{shorten(name)}': {error.strerror}.", key, origin) from None
    shipped = shipped_experiments()
    for shipped_name, shipped_path in shipped.items():
        if fold(shipped_name) == fold(name):
            return shipped_path
    hint = "" if path.suffix else f" Nor is it a shipped experiment. {suggest(name, shipped)}"
    raise InputError(f"there is no experiment file '{path}'.{hint}", key, origin)


def _with_bases(top: Node, visited: list[Path]) -> list[Mapping]:
    if not isinstance(top, Mapping):
        raise InputError(f"expected settings such as 'data: digits', got {describe(top)}.", "", top.origin)
    entry = top.entries.get("extends")
    if entry is None:
        return [top]
    if not isinstance(entry.value, Scalar) or is_null(entry.value):
        raise InputError(f"expected one file, got {describe(entry.value)}.", "extends", entry.origin)
    path = _find(entry.value.text, entry.origin.folder, entry.origin, visited[-1:])
    if path.resolve() in visited or len(visited) > _MAX_EXTENDS:
        raise InputError(f"'{path}' ends up extending itself.", "extends", entry.origin)
    bases = _with_bases(yaml_text.read_file(path), [*visited, path.resolve()])
    # A variant is its own experiment, so it does not take its base's name.
    return [*(base.without("name") for base in bases), top.without("extends")]


def _read_overrides(overrides: Overrides, folder: Path) -> tuple[Assignment, ...]:
    assignments = []
    if isinstance(overrides, AnyMapping):
        for key, value in overrides.items():
            origin = Origin(f"override '{key}'", folder)
            assignments.append(Assignment(split_key(key, origin), _from_python(value, origin), origin))
    else:
        for text in [overrides] if isinstance(overrides, str) else overrides:
            assignments.append(_read_override(text, folder))
    assignments = [leaf for each in assignments for leaf in each.leaves()]
    seen = set()
    for each in assignments:
        if each.target in seen:
            raise InputError("is overridden twice. Keep one.", ".".join(each.path), each.origin)
        if each.target == ("extends",):
            raise InputError("can only be set in a file.", "extends", each.origin)
        seen.add(each.target)
    return tuple(assignments)


def _read_override(text: str, folder: Path) -> Assignment:
    origin = Origin(f"override '{shorten(text)}'", folder)
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError("expected key=value, such as optimizer.lr=0.01.", origin=origin)
    # Anything else is taken whole, so that ' #' or ': ' in a path is not read as YAML.
    structured = value.lstrip().startswith(("[", "{", '"', "'"))
    node = yaml_text.parse(value, origin) if structured else Scalar(value.strip(), origin)
    return Assignment(split_key(key, origin), node, origin)


def _from_python(value: Any, origin: Origin) -> Node:
    def simplified(item: Any) -> Any:
        if isinstance(item, AnyMapping):
            return {
                key if isinstance(key, int) else str(key): simplified(inner) for key, inner in item.items()
            }
        if isinstance(item, list | tuple | range):
            return [simplified(inner) for inner in item]
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist"):  # NumPy's and torch's numbers
            return item.tolist()
        if item is None or isinstance(item, str | int | float):
            return item
        raise InputError(f"a {type(item).__name__} cannot be a setting.", origin=origin)

    return yaml_text.parse(yaml_text.to_yaml(simplified(value), one_line=True), origin)
