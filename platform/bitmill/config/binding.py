"""Turning layers of YAML into typed settings, with errors that name the file, line and key."""

import inspect
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from bitmill.config.errors import InputError, Origin, fold, located, shorten, suggest
from bitmill.config.nodes import Entry, Mapping, Node, Scalar, Sequence, describe, interpret, is_null, plain
from bitmill.config.plugin_arguments import plugin_arguments
from bitmill.config.plugins import Plugin, hash_files, names_plugin
from bitmill.config.settings import Component, LibraryClass, PluginComponent, Registry, Settings
from bitmill.config.sizes import Bytes, read_size
from bitmill.config.sources import expand_path, is_literal_path

SettingsT = TypeVar("SettingsT", bound=Settings)

log = logging.getLogger(__name__)

_EXPECTED = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Path: "a path",
    Bytes: "a whole number of bytes, or a size such as 300kB or 1.5MB",
}


def bind(
    schema: type[SettingsT], layers: list[Mapping], key: str = "", other_keys: Iterable[str] = ()
) -> tuple[SettingsT, dict[str, Origin]]:
    """The settings, where later layers win, and the origin of each key that was given.

    `other_keys` are valid beside the schema's, and left to the caller.
    """
    binder = _Binder()
    binder.origins[key] = layers[0].origin
    return binder.block(schema, layers, key, tuple(other_keys)), binder.origins


def _join(parent: str, key: str) -> str:
    return ".".join(part for part in (parent, shorten(key)) if part)


def _by_key(layers: list[Mapping]) -> dict[str, list[Entry]]:
    given: dict[str, list[Entry]] = {}
    for layer in layers:
        for folded, entry in layer.entries.items():
            given.setdefault(folded, []).append(entry)
    return given


def registry_of(field: FieldInfo) -> Registry[Any] | None:
    return next((each for each in field.metadata if isinstance(each, Registry)), None)


class _Binder:
    def __init__(self) -> None:
        self.origins: dict[str, Origin] = {}

    def block(
        self,
        schema: type[SettingsT],
        layers: list[Mapping],
        path: str,
        other_keys: tuple[str, ...] = (),
        registry: Registry[Any] | None = None,
        preset: dict[str, Any] | None = None,
    ) -> SettingsT:
        given = {key: entries for key, entries in _by_key(layers).items() if key not in other_keys}
        for key, entries in given.items():
            if key not in schema.model_fields:
                problem = _unknown_key(schema, entries[-1].key, other_keys, registry)
                raise InputError(problem, _join(path, entries[-1].key), entries[-1].origin)
            self.origins[_join(path, key)] = entries[-1].origin
        values = {
            key: self._field(schema.model_fields[key], entries, _join(path, key))
            for key, entries in given.items()
        }
        try:
            return schema(**(preset or {}) | values)
        except InputError as error:
            problem, key = error.problem, error.key
        except ValidationError as error:
            problem, key = _explain(schema, error, given)
        key = _join(path, key)
        raise InputError(problem, key, self.origins.get(key, self.origins[path]))

    def _field(self, field: FieldInfo, entries: list[Entry], path: str) -> Any:
        if registry := registry_of(field):
            is_list = get_origin(field.annotation) is tuple
            return (self._components if is_list else self._component)(registry, field, entries, path)
        if inspect.isclass(field.annotation) and issubclass(field.annotation, Settings):
            blocks = []
            for entry in entries:
                if not isinstance(entry.value, Mapping):
                    keys = ", ".join(field.annotation.model_fields)
                    problem = f"expected a block with some of {keys}, got {describe(entry.value)}."
                    raise InputError(problem, path, entry.origin)
                blocks.append(entry.value)
            return self.block(field.annotation, blocks, path, preset=dict(field.default))
        if get_origin(field.annotation) is dict:
            leaves = dict(leaf for entry in entries for leaf in _dotted_leaves(entry.value, path))
            kind = get_args(field.annotation)[1]
            return {
                key: _convert(kind, node, _join(path, key))
                for key, node in leaves.items()
                if not is_null(node)
            }
        return _convert(field.annotation, entries[-1].value, path)

    def _components(self, registry: Registry[Any], field: FieldInfo, entries: list[Entry], path: str) -> Any:
        """The last list wins whole. A single component needs no list around it."""
        single: list[Entry] = []
        for entry in entries:
            single = [] if isinstance(entry.value, Sequence) or is_null(entry.value) else [*single, entry]
        if single:
            return (self._component(registry, field, single, path),)
        last = entries[-1]
        return tuple(
            self._component(registry, field, [replace(last, value=item)], f"{path}.{place}")
            for place, item in enumerate(last.value.items if isinstance(last.value, Sequence) else (), 1)
        )

    def _component(self, registry: Registry[Any], field: FieldInfo, entries: list[Entry], path: str) -> Any:
        if field.default is None:  # A null removes an optional one.
            nulls = [place for place, entry in enumerate(entries) if is_null(entry.value)]
            if not (entries := entries[max(nulls, default=-1) + 1 :]):
                return None
        name, layers = _last_choice(registry, entries, path)
        if name is None and not isinstance(field.default, Component):
            raise InputError(f"needs a name. {suggest('', registry.components)}", path, entries[-1].origin)
        name = name or Scalar(field.default.name, entries[0].origin)
        self.origins[path] = name.origin
        if registry.plugin and names_plugin(name.text):
            return self._plugin(registry.plugin, name, layers, path)
        if registry.file and registry.file.is_named_by(name.text):
            with _of_name(path, name):
                read = {
                    "file": (file := _absolute(name.text, name.origin)),
                    "digest": registry.file.digest_of(file),
                }
            return self.block(registry.file, layers, path, ("name",), preset=read)
        library, slash, member = name.text.partition("/")
        if slash and (family := registry.families.get(fold(library))):
            if issubclass(family, LibraryClass):
                given = {key: plain(each[-1].value) for key, each in _by_key(layers).items()}
                return family(member=member, arguments=given)
            with _of_name(path, name):
                preset = {"member": family.find(member)}
            return self.block(family, layers, path, ("name",), preset=preset)
        component = registry.find(name.text)
        if component is None:
            for each in registry.components.values():
                with _of_name(path, name):
                    spelled = each.settings_spelled_by(name.text)
                if spelled is not None:
                    return self.block(each, layers, path, ("name",), registry, spelled)
            others = [f"{each}/NAME" for each in registry.families]
            others += ["file.py:function"] if registry.plugin else []
            others += [f"file{registry.file.endings[0]}"] if registry.file else []
            also = f" Also: {', '.join(others)}." if others else ""
            problem = f"unknown {registry.kind} {describe(name)}. {suggest(name.text, registry.components)}"
            raise InputError(problem + also, path, name.origin)
        return self.block(component, layers, path, ("name",), registry)

    def _plugin(self, schema: type[PluginComponent], name: Scalar, layers: list[Mapping], path: str) -> Any:
        with _of_name(path, name):
            plugin = Plugin.read(path, *_plugin_reference(name))
        own_keys = schema.model_fields.keys() - {"plugin"}
        given = {key: entries for key, entries in _by_key(layers).items() if key not in own_keys}
        plugin = replace(plugin, arguments=plugin_arguments(plugin, schema.supplied, given, name.origin))
        if schema.declares_files:
            plugin = _with_declared_files(plugin, given, name.origin)
        return self.block(schema, layers, path, tuple(given), preset={"plugin": plugin})


def _with_declared_files(plugin: Plugin, given: dict[str, list[Entry]], origin: Origin) -> Plugin:
    """Their paths become absolute: from where they were typed or, for a default, from the plug-in's file."""
    declared, parameters = getattr(plugin.load(), "files", ()), plugin.parameters()
    names = [declared] if isinstance(declared, str) else declared
    if not isinstance(names, list | tuple) or not all(
        isinstance(each, str) and each in parameters for each in names
    ):
        problem = f"{plugin.function}.files must name those of its arguments that are paths."
        raise InputError(f"{problem} {suggest('', parameters)}", plugin.role, origin)
    arguments, hashes = dict(plugin.arguments), {}
    for name in names:
        key, value = f"{plugin.role}.{name}", arguments.get(name, parameters[name].default)
        where = (
            given[fold(name)][-1].origin if name in arguments else replace(origin, folder=plugin.path.parent)
        )
        is_list = isinstance(value, list | tuple)
        paths = [
            str(_absolute(str(each), where)) for each in (value if is_list else [value]) if each is not None
        ]
        arguments[name] = paths if is_list else next(iter(paths), None)
        with located({key: where}):
            hashes[name] = hash_files(arguments[name], key)
    return replace(plugin, arguments=arguments, file_hashes=hashes)


def _dotted_leaves(block: Node, path: str) -> Iterator[tuple[str, Node]]:
    """Of a block whose keys are the user's own. An override has cut those with dots into nested ones."""
    if not isinstance(block, Mapping):
        raise InputError(f"expected a block of names and values, got {describe(block)}.", path, block.origin)
    for entry in block.entries.values():
        if isinstance(entry.value, Mapping):
            yield from ((f"{entry.key}.{key}", node) for key, node in _dotted_leaves(entry.value, path))
        else:
            yield entry.key, entry.value


def _last_choice(
    registry: Registry[Any], entries: list[Entry], path: str
) -> tuple[Scalar | None, list[Mapping]]:
    """The component that was named last, and the blocks of settings that are meant for it."""
    name: Scalar | None = None
    layers: list[Mapping] = []
    for entry in entries:
        node: Node | None = entry.value
        if isinstance(entry.value, Mapping):
            node = entry.value.entries["name"].value if "name" in entry.value.entries else None
        if node is not None:
            if not isinstance(node, Scalar) or is_null(node):
                problem = f"expected the name of a {registry.kind}, got {describe(node)}."
                raise InputError(f"{problem} {suggest('', registry.components)}", path, node.origin)
            if name is not None and _choice(name) != _choice(node):
                family = registry.families.get(fold(node.text.partition("/")[0]))
                shared = (registry.find(node.text) or family or Component).shared_keys
                if dropped := [key for key in _by_key(layers) if key not in shared]:
                    log.info(
                        "%s=%s drops the settings of %s: %s.", path, node.text, name.text, ", ".join(dropped)
                    )
                layers = [layer.without(*dropped) for layer in layers]
            name = node
        if isinstance(entry.value, Mapping):
            layers.append(entry.value.without("name"))
    return name, layers


@contextmanager
def _of_name(path: str, name: Scalar) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.problem, path, name.origin) from None


def _plugin_reference(name: Scalar) -> tuple[Path, str]:
    file, _, function = name.text.rpartition(":")
    return _absolute(file, name.origin), function.strip()


def _choice(name: Scalar) -> object:
    return _plugin_reference(name) if names_plugin(name.text) else fold(name.text)


def _absolute(text: str, origin: Origin) -> Path:
    if "\0" in text:
        raise InputError("a path cannot hold a NUL character.", origin=origin)
    for variable in re.findall(r"(?:^|/)\$\{?(\w+)", text):
        if variable not in os.environ and not is_literal_path(text, origin.folder):
            raise InputError(f"the path '{shorten(text)}' uses ${variable}, which is not set.", origin=origin)
    path = expand_path(text, origin.folder)
    return Path(os.path.realpath(path.parent), path.name) if path.name != ".." else path.resolve()


def _unknown_key(
    schema: type[Settings], key: str, other_keys: tuple[str, ...], siblings: Registry[Any] | None
) -> str:
    def owners(registry: Registry[Any] | None) -> list[str]:
        components = registry.components if registry else {}
        families = {f"{name}/NAME": each for name, each in registry.families.items()} if registry else {}
        return [name for name, each in (components | families).items() if fold(key) in each.model_fields]

    problem = f"unknown key for '{schema.name}'." if issubclass(schema, Component) else "unknown key."
    if blocks := [parent for parent, field in schema.model_fields.items() if owners(registry_of(field))]:
        problem += f" It belongs under {' or '.join(blocks)}."
    elif others := owners(siblings):
        problem += f" It is a setting of {' and '.join(others)}."
    return f"{problem} {suggest(key, [*schema.model_fields, *other_keys])}"


def _explain(
    schema: type[Settings], error: ValidationError, given: dict[str, list[Entry]]
) -> tuple[str, str]:
    first = error.errors()[0]
    key = str(first["loc"][0])
    if first["type"] == "missing":
        registry = registry_of(schema.model_fields[key])
        return "is required." + (f" {suggest('', registry.components)}" if registry else ""), key
    rule = first["msg"].replace("Input should", "must").replace("Value error, ", "")
    return f"{rule}, got {describe(given[key][-1].value)}.", key


def _convert(annotation: Any, node: Node, path: str) -> Any:
    """The node as the annotated type. Ranges and other rules are left to pydantic."""
    kind, arguments = get_origin(annotation), get_args(annotation)
    if kind is Annotated:
        return _convert(arguments[0], node, path)
    if kind in (Union, UnionType):
        is_home = Path in arguments and isinstance(node, Scalar) and node.text == "~"
        is_none = (
            isinstance(node, Scalar)
            and not node.quoted
            and fold(node.text) == "none"
            and str not in arguments
        )
        if NoneType in arguments and (is_null(node) or is_none) and not is_home:
            return None
        errors = []
        for option in (each for each in arguments if each is not NoneType):
            try:
                return _convert(option, node, path)
            except InputError as error:
                errors.append(error)
        raise errors[-1]
    if kind is tuple and not isinstance(node, Mapping):
        items = node.items if isinstance(node, Sequence) else (node,)
        return tuple(_convert(arguments[0], item, path) for item in items)
    if kind is Literal:
        text = node.text if isinstance(node, Scalar) else ""
        for option in arguments:
            if fold(option) == fold(text):
                return option
        raise InputError(f"cannot be {describe(node)}. {suggest(text, arguments)}", path, node.origin)
    if isinstance(node, Scalar) and (value := _scalar(annotation, node)) is not None:
        return value
    hint = " To try several values, list them under sweep.space." if isinstance(node, Sequence) else ""
    problem = f"expected {_EXPECTED.get(annotation, 'a list')}, got {describe(node)}.{hint}"
    raise InputError(problem, path, node.origin)


def _scalar(annotation: Any, node: Scalar) -> Any:
    if annotation is Path and (node.text == "~" or not is_null(node)):
        return _absolute(node.text, node.origin)
    if annotation is str:
        return None if is_null(node) else node.text
    if annotation is Bytes:
        return _scalar(int, node) if (size := read_size(node.text)) is None else size
    value = interpret(node.text)
    if annotation is float and type(value) is int:
        return float(value)
    if annotation is int and type(value) is float and value.is_integer():
        return int(value)
    if annotation is bool and node.text in ("0", "1"):
        return bool(value)
    return value if type(value) is annotation else None
