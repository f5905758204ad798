"""Typed settings, the components that own them, and the registries that name them."""

import copy
import hashlib
import inspect
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from bitmill.config.errors import InputError, fold, shorten, suggest
from bitmill.config.plugins import Plugin


class Incidental:
    """Annotates a setting that does not change what a run computes, and so stays out of its id."""


class Settings(BaseModel):
    """A block of an experiment file. Validators raise `InputError` with a key relative to the block."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with these values, by dotted key. Nothing is validated again."""
        copy = self
        for key, value in changes.items():
            block, _, inner = key.partition(".")
            new = getattr(copy, block).changed({inner: value}) if inner else value
            copy = copy.model_copy(update={block: new})
        return copy

    def default_of(self, key: str) -> Any:
        block, _, inner = key.partition(".")
        return getattr(self, block).default_of(inner) if inner else type(self).model_fields[key].default

    def reset(self, keys: Iterable[str]) -> Self:
        """A copy with these dotted keys at their defaults."""
        return self.changed({key: self.default_of(key) for key in keys})

    def resolved(self) -> dict[str, Any]:
        """Every setting as plain values, in a form that reads back the same."""
        return {key: _resolved(value) for key, value in self}

    def identity(self) -> dict[str, Any]:
        """The settings that decide the result.

        Those at their default are left out, so that adding a setting leaves old ids alone. Changing
        a default therefore needs a new `revision`.
        """
        identity, idle = {}, self.idle_keys()
        for key, field in type(self).model_fields.items():
            value = _identity(getattr(self, key))
            at_default = not field.is_required() and value == _identity(field.default)
            # A component counts even at its default, since its revision may be raised.
            counts = isinstance(getattr(self, key), Component) or not at_default
            if counts and Incidental not in field.metadata and not idle.get(key):
                identity[key] = value
        return identity

    def idle_keys(self) -> dict[str, Any]:
        """By key, whether its other settings leave that one without effect. It then stays out of the id.

        Such keys are allowed, so that a sweep can vary the others.
        """
        return {}

    def all_idle_keys(self) -> Iterator[str]:
        """Its own and its blocks', dotted."""
        yield from (key for key, is_idle in self.idle_keys().items() if is_idle)
        for key, value in self:
            if isinstance(value, Settings):
                yield from (f"{key}.{each}" for each in value.all_idle_keys())

    def counted(self, prefix: str = "") -> dict[str, Any]:
        """The settings that decide the result, defaults included, under dotted keys."""
        flat: dict[str, Any] = {}
        for key, value in self:
            if Incidental in type(self).model_fields[key].metadata:
                continue
            if isinstance(value, Settings):
                flat |= value.counted(f"{prefix}{key}.")
            elif not isinstance(value, Plugin):
                flat[prefix + key] = _resolved(value)
        return flat

    def explain(self, error: BaseException) -> str:
        """With the line of any plug-in that it passed through."""
        return f"{type(error).__name__}: {error}" + "".join(
            plugin.place_of(error) for plugin in self.plugins()
        )

    def plugins(self) -> Iterator[Plugin]:
        for _, value in self:
            if isinstance(value, Plugin):
                yield value
            elif isinstance(value, Settings):
                yield from value.plugins()


class Component(Settings):
    """Settings that are chosen by name. The first line of the docstring shows in `bitmill list`."""

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    """Raise it when the component's results change: its runs then get new ids."""
    shared_keys: ClassVar[tuple[str, ...]] = ()
    """Settings that it takes over from the component whose place it takes."""
    long_name_prefix: ClassVar[str] = ""
    """How the names begin that `settings_spelled_by` reads, if there are any."""

    @classmethod
    def summary(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def settings_spelled_by(cls, name: str) -> dict[str, Any] | None:
        """If this is a long name of its own, the settings that it stands for."""
        return None

    def resolved(self) -> dict[str, Any]:
        return {"name": self.name} | super().resolved()

    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision} | super().identity()

    def counted(self, prefix: str = "") -> dict[str, Any]:
        revision = {f"{prefix}revision": self.revision} if self.revision > 1 else {}
        return {prefix[:-1]: self.resolved()["name"]} | revision | super().counted(prefix)


class PluginComponent(Component):
    """A component that is a function in the user's file, named as `file.py:function`."""

    name: ClassVar[str] = "plug-in"
    supplied: ClassVar[tuple[str, ...]] = ()
    """Arguments that bitmill passes, if the function takes them."""
    declares_files: ClassVar[bool] = False
    """Whether the function's attribute `files` names those of its arguments that are paths."""

    plugin: Plugin

    def resolved(self) -> dict[str, Any]:
        own = {key: value for key, value in super().resolved().items() if key != "plugin"}
        return own | {"name": self.plugin.reference} | self.plugin.arguments

    def counted(self, prefix: str = "") -> dict[str, Any]:
        plugin = self.plugin
        code = hashlib.sha256(repr(plugin.identity()["sources"]).encode()).hexdigest()[:8]
        files = {
            key: " ".join(f"file {each[:8]}" for each in hashes) for key, hashes in plugin.file_hashes.items()
        }
        own = {f"{prefix}{key}": value for key, value in ({"code": code} | plugin.arguments | files).items()}
        return super().counted(prefix) | {prefix[:-1]: f"{plugin.path.name}:{plugin.function}"} | own


class FileComponent(Component):
    """A component that is the user's file, and is named by its path. Only its content counts."""

    endings: ClassVar[tuple[str, ...]]

    file: Annotated[Path, Incidental]
    digest: str

    @classmethod
    def is_named_by(cls, name: str) -> bool:
        return name.lower().endswith(cls.endings)

    @classmethod
    @abstractmethod
    def digest_of(cls, file: Path) -> str: ...

    def resolved(self) -> dict[str, Any]:
        return {"name": str(self.file)}

    def counted(self, prefix: str = "") -> dict[str, Any]:
        return super().counted(prefix) | {prefix[:-1]: self.file.name, f"{prefix}digest": self.digest[:8]}


class Family(Component):
    """Components from a library, named as `library/member`."""

    member: str

    @classmethod
    @abstractmethod
    def members(cls) -> list[str]: ...

    @classmethod
    def find(cls, member: str) -> str:
        """As the library spells it."""
        members = cls.members()
        if found := next((each for each in members if fold(each) == fold(member)), None):
            return found
        raise InputError(f"{cls.name} has no '{shorten(member)}'. {suggest(member, members)}")

    def resolved(self) -> dict[str, Any]:
        own = {key: each for key, each in super().resolved().items() if key != "member" and each is not None}
        return own | {"name": f"{self.name}/{self.member}"}

    def counted(self, prefix: str = "") -> dict[str, Any]:
        return {key: each for key, each in super().counted(prefix).items() if key != f"{prefix}member"}


class LibraryClass(Component):
    """A library's class, named as `library/Class`. The block's other keys are its arguments.

    Both are checked where it is built, so that reading a file does not import the library.
    """

    member: str
    arguments: dict[str, Any]

    def resolved(self) -> dict[str, Any]:
        return {"name": f"{self.name}/{self.member}"} | self.arguments


ComponentT = TypeVar("ComponentT", bound=Component)


class Registry(Generic[ComponentT]):
    """The components of one kind. As `Annotated` metadata, it makes a setting a choice among them."""

    def __init__(
        self,
        kind: str,
        components: list[type[ComponentT]],
        plugin: type[PluginComponent] | None = None,
        families: tuple[type[Family | LibraryClass], ...] = (),
    ) -> None:
        self.kind, self.plugin = kind, plugin
        self.families = {family.name: family for family in families}
        self.components = {component.name: component for component in components}
        self.file: type[FileComponent] | None = None

    def with_file(self, file: type[FileComponent]) -> Self:
        """For a kind of file that a higher room reads."""
        wider = copy.copy(self)
        wider.file = file
        return wider

    def find(self, name: str) -> type[ComponentT] | None:
        return next((each for key, each in self.components.items() if fold(key) == fold(name)), None)


def _resolved(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.resolved()
    if isinstance(value, tuple):
        return [_resolved(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _identity(value: Any) -> Any:
    return value.identity() if isinstance(value, Settings | Plugin) else _resolved(value)
