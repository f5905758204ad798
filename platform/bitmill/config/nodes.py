"""A YAML tree that remembers how and where each value was typed.

Scalars stay text until a setting's type says what they are, so `lr: 1e-4` is a number and
`name: 1e4` is not.
"""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from bitmill.config.errors import Origin, fold, shorten

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
NUMBER_PATTERN = rf"[-+]?(?:{_DIGITS}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FLOAT = re.compile(NUMBER_PATTERN)
_LONGEST_NUMBER = 100
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def interpret(text: str) -> Any:
    """What an unquoted scalar means. Unlike in YAML 1.1, `010` is ten and `1:30` is text."""
    word = text.strip().lower()
    if word in ("", "~", "null"):
        return None
    if len(word) <= _LONGEST_NUMBER:
        if _INTEGER.fullmatch(word):
            return int(word)
        if _FLOAT.fullmatch(word):
            return float(word)
    return _BOOLEANS.get(word, text)


@dataclass(frozen=True)
class Scalar:
    text: str
    origin: Origin
    quoted: bool = False


@dataclass(frozen=True)
class Sequence:
    items: tuple["Node", ...]
    origin: Origin


@dataclass(frozen=True)
class Entry:
    key: str
    origin: Origin
    value: "Node"


@dataclass(frozen=True)
class Mapping:
    entries: dict[str, Entry]
    """By folded key."""
    origin: Origin

    def without(self, *keys: str) -> "Mapping":
        return Mapping({key: entry for key, entry in self.entries.items() if key not in keys}, self.origin)


Node: TypeAlias = Scalar | Sequence | Mapping


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and not node.quoted and interpret(node.text) is None


def plain(node: Node) -> Any:
    """The node as ordinary Python values, for places where no setting's type says more."""
    if isinstance(node, Scalar):
        return node.text if node.quoted else interpret(node.text)
    if isinstance(node, Sequence):
        return [plain(item) for item in node.items]
    return {_plain_key(entry.key): plain(entry.value) for entry in node.entries.values()}


def _plain_key(key: str) -> str | int:
    number = interpret(key)
    return number if type(number) is int else key


def render(node: Node) -> str:
    """The node on one line, as it was typed."""
    if isinstance(node, Scalar):
        return node.text
    if isinstance(node, Sequence):
        return "[" + ", ".join(map(render, node.items)) + "]"
    return "{" + ", ".join(f"{entry.key}: {render(entry.value)}" for entry in node.entries.values()) + "}"


def describe(node: Node) -> str:
    """The node in an error message."""
    return "nothing" if is_null(node) else f"'{shorten(render(node))}'"


def nest(path: tuple[str, ...], value: Node, origin: Origin) -> Mapping:
    """`a.b=value` as the tree `{a: {b: value}}`."""
    inner = nest(path[1:], value, origin) if len(path) > 1 else value
    return Mapping({fold(path[0]): Entry(path[0], origin, inner)}, origin)
