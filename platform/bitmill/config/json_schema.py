"""Settings as JSON Schema: what `binding` accepts, as far as an editor can tell from one file.

Pydantic gives each value's type and range. The reader's own liberties, such as a component as a bare name,
are added here. The schema is of draft 7, the newest that all common editors know.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, get_origin

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from bitmill.config.binding import registry_of
from bitmill.config.nodes import NUMBER_PATTERN
from bitmill.config.settings import Component, LibraryClass, PluginComponent, Registry, Settings
from bitmill.config.sizes import SIZE_PATTERN

Schema = dict[str, Any]

NULL: Schema = {"type": "null"}
# Editors follow YAML 1.1, where `1e-3` is text, or YAML 1.2, where `yes` is. The reader goes by the setting.
NUMBER: Schema = {"type": ["number", "string"], "pattern": f"^{NUMBER_PATTERN}$"}
_BOOLEAN: Schema = {"anyOf": [{"type": "boolean"}, {"enum": ["yes", "no", "on", "off", 0, 1]}]}
_TEXT: Schema = {"type": ["string", "number", "boolean"]}
_NAMELESS: Schema = {"type": "object", "not": {"required": ["name"]}}
_PLUGIN = "A plug-in: a function or class in your own file. The block's other keys are its arguments."


def reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def any_of(options: Iterable[Schema]) -> Schema:
    distinct: list[Schema] = []
    for option in options:
        distinct += [] if option in distinct else [option]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def closed(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


class SchemaBuilder:
    """Collects the `definitions` that its schemas refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def properties(self, settings: type[Settings], defaults: Settings | None = None) -> dict[str, Schema]:
        """`defaults` replace the class's own, as each data set's do under `augment`."""
        found = {}
        for key, field in _fields(settings):
            default = getattr(defaults, key) if defaults else field.default
            notes = {"description": _description(settings, key)}
            if not field.is_required():
                notes["default"] = _plain(default)
            found[key] = notes | self._value(key, field, default)
        return found

    def dotted(self, settings: type[Settings]) -> tuple[dict[str, Schema], list[str]]:
        """Every key as an override spells it, and patterns for those that only the user's code knows."""
        values, descriptions, patterns = defaultdict(list), dict[str, str](), []
        for path, owner, key in _dotted_fields(settings, ""):
            field = owner.model_fields[key]
            values[path].append(self._value(key, field, field.default))
            descriptions.setdefault(path, _description(owner, key))
            if registry := registry_of(field):
                values[f"{path}.name"].append(reference(f"{key}-name"))
                descriptions[f"{path}.name"] = descriptions[path]
            if (registry and registry.plugin) or get_origin(field.annotation) is dict:
                patterns.append(f"^{re.escape(path)}\\.")
        keys = {path: {"description": descriptions[path]} | any_of(each) for path, each in values.items()}
        return keys, sorted(set(patterns))

    def without_base(self, settings: type[Settings]) -> dict[str, Schema]:
        """In a file that extends no other, a block without a name is the default component's."""
        return {
            key: {
                "if": _NAMELESS,
                "then": reference(type(field.default).__name__)
                if isinstance(field.default, Component)
                else {"required": ["name"]},
            }
            for key, field in _fields(settings)
            if registry_of(field)
        }

    def _value(self, key: str, field: Any, default: Any) -> Schema:
        if registry := registry_of(field):
            options = [self._choice(key, registry)]
            if get_origin(field.annotation) is tuple:
                options += [{"type": "array", "items": options[0]}, NULL]
            # Draft 7 ignores a description that stands beside a reference.
            return {"anyOf": options + ([NULL] if default is None else [])}
        if isinstance(default, Settings):
            return {"anyOf": [self._block(default)]}
        return _as_read(TypeAdapter(field.rebuild_annotation()).json_schema())

    def _block(self, default: Settings) -> Schema:
        """Defined once for each set of defaults, since many components hold the same block."""
        name, schema = type(default).__name__, closed(self.properties(type(default), default))
        while self.definitions.setdefault(name, schema) != schema:
            name += "_"
        return reference(name)

    def _choice(self, key: str, registry: Registry[Any]) -> Schema:
        """A component's name, or a block of its settings."""
        if key in self.definitions:
            return reference(key)
        names, cases, known = [], [], defaultdict(list)
        for name, component in _named(registry):
            properties = self.properties(component)
            takes_any_key = issubclass(component, PluginComponent | LibraryClass)
            own = closed({"name": {}} | properties) | {"additionalProperties": takes_any_key}
            self.definitions[component.__name__] = own
            names.append(name)
            is_named = {"properties": {"name": name}, "required": ["name"]}
            cases.append({"if": is_named, "then": reference(component.__name__)})
            for setting, schema in properties.items():
                known[setting].append({word: each for word, each in schema.items() if word != "default"})
        # A block without a name keeps the base file's component, which may be any of them.
        of_any = closed({"name": {}} | {setting: any_of(each) for setting, each in known.items()})
        cases.append({"if": _NAMELESS, "then": of_any | {"additionalProperties": bool(registry.plugin)}})
        self.definitions[f"{key}-name"] = {"anyOf": names}
        self.definitions[key] = {
            "if": {"type": "object"},
            "then": {"properties": {"name": reference(f"{key}-name")}, "allOf": cases},
            "else": reference(f"{key}-name"),
        }
        return reference(key)


def _named(registry: Registry[Any]) -> Iterator[tuple[Schema, type[Component]]]:
    """Each way to name a component, with its class."""

    def by_pattern(pattern: str, description: str) -> Schema:
        return {"type": "string", "pattern": pattern, "description": description}

    for name, component in registry.components.items():
        yield {"const": name, "description": component.summary()}, component
        if component.long_name_prefix:
            yield by_pattern(f"^{component.long_name_prefix}", component.summary()), component
    for name, family in registry.families.items():
        yield by_pattern(f"^{name}/[^:]+$", family.summary()) | {"examples": [f"{name}/NAME"]}, family
    if registry.plugin:
        yield by_pattern(r"\.py:", _PLUGIN) | {"examples": ["file.py:function"]}, registry.plugin
    if file := registry.file:
        pattern = f"({'|'.join(map(re.escape, file.endings))})$"
        yield by_pattern(pattern, file.summary()) | {"examples": [f"file{file.endings[0]}"]}, file


def _fields(settings: type[Settings]) -> Iterator[tuple[str, Any]]:
    """Without those that the reader fills in from a component's name."""
    filled = ("plugin", "member", "arguments", "file", "digest") if issubclass(settings, Component) else ()
    return ((key, field) for key, field in settings.model_fields.items() if key not in filled)


def _dotted_fields(settings: type[Settings], prefix: str) -> Iterator[tuple[str, type[Settings], str]]:
    for key, field in _fields(settings):
        yield prefix + key, settings, key
        if registry := registry_of(field):
            for _, component in _named(registry):
                yield from _dotted_fields(component, f"{prefix}{key}.")
        elif isinstance(field.default, Settings):
            yield from _dotted_fields(type(field.default), f"{prefix}{key}.")


def _description(settings: type[Settings], key: str) -> str:
    """A subclass that only changes a default keeps its parent's docstring. A shorthand has its parts'."""
    owners = (each for kind in getattr(settings, "kinds", [settings]) for each in kind.__mro__)
    texts = (_docstrings(each).get(key) for each in owners if issubclass(each, Settings))
    return " ".join(next(filter(None, texts), "").split())


@cache
def _docstrings(owner: type) -> dict[str, str]:
    """Of its own fields. pydantic could read them, but would do so at every command's start."""
    found = {}
    for pair in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):  # type: ignore[attr-defined]
        match pair:
            case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                found[key] = text
    return found


def _plain(default: Any) -> Any:
    if isinstance(default, Component):
        return default.name
    return to_jsonable_python(default.resolved() if isinstance(default, Settings) else default)


def _as_read(schema: Schema) -> Schema:
    """Pydantic's schema of a plain value, widened to all that the reader turns into such a value."""
    if "anyOf" in schema:
        return {"anyOf": [_as_read(each) for each in schema["anyOf"]]}
    if "enum" in schema or "const" in schema:
        return schema
    match schema["type"]:
        case "integer" if schema.pop("is_size", False):
            return schema | {"type": ["integer", "string"], "pattern": f"^({NUMBER_PATTERN}|{SIZE_PATTERN})$"}
        case "integer" | "number":
            return schema | NUMBER | {"type": [schema["type"], "string"]}
        case "boolean":
            return _BOOLEAN
        case "null":
            return {"enum": [None, "none"]}
        case "array":
            item = _as_read(schema["items"])
            return {"anyOf": [schema | {"items": item}, item]}
        case "object":  # A null removes a base's entry, and a name with dots may be written as blocks.
            value = _as_read(schema["additionalProperties"])
            return {"type": "object", "additionalProperties": {"anyOf": [value, NULL, {"type": "object"}]}}
    return _TEXT
