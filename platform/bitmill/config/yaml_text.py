"""Reading and writing YAML text, within limits that a hostile or mistaken file cannot get round."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from bitmill.config.errors import InputError, Origin, fold, shorten
from bitmill.config.nodes import Entry, Mapping, Node, Scalar, Sequence, interpret

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 50_000
"""Counted with every alias written out."""
MAX_DEPTH = 30

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG_PREFIX = "tag:yaml.org,2002:"
_TAGS = {None, *(_TAG_PREFIX + kind for kind in ("str", "int", "float", "bool", "null", "seq", "map"))}
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]")
# YAML reads these as part of the key, which would move the key to another block.
_FALSE_INDENT = re.compile("^ *[\u00a0\u2000-\u200b\u202f\u3000]", re.MULTILINE)
_FALSE_GAP = re.compile(r"(^[ -]*|^[^#\n'\"]*[{,] *)[\w.-]+:[\u00a0\u2000-\u200b\u202f\u3000]", re.MULTILINE)


def read_file(path: Path) -> Node:
    origin = Origin(str(path), path.absolute().parent)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", origin=origin) from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError("is larger than 1 MB, too large for an experiment file.", origin=origin)
    return parse(decode_text(content, origin), replace(origin, line=1))


def decode_text(content: bytes, origin: Origin) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError("is not UTF-8 text. Save it as UTF-8.", origin=replace(origin, line=line)) from None


def parse(text: str, origin: Origin) -> Node:
    """The tree of one YAML document. Nodes get line numbers if `origin` has one."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    builder = _TreeBuilder(text, origin)
    for pattern, problem in (
        (_CONTROL_CHARACTER, "holds a control character. Save it as plain UTF-8 text."),
        (_FALSE_INDENT, "is indented with a no-break or other special space. Use ordinary spaces."),
        (_FALSE_GAP, "has a no-break or other special space after a key. Use an ordinary space."),
    ):
        if found := pattern.search(text):
            raise InputError(problem, origin=builder.at(text.count("\n", 0, found.start())))
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = f"is not valid YAML: {error.problem}"
        if error.context and error.context_mark and origin.line:
            problem += f" ({error.context} on line {error.context_mark.line + 1})"
        if re.match(r" *\t", "".join(text.split("\n")[line : line + 1])):
            problem += ". Indent with spaces, not tabs"
        raise InputError(problem + ".", origin=builder.at(line)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"is not valid YAML: {error}", origin=origin) from None


class _TreeBuilder:
    """Builds the tree from parser events, so that it can give up before the rest is even read."""

    def __init__(self, text: str, origin: Origin) -> None:
        self._text, self._origin = text, origin
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def at(self, line_index: int) -> Origin:
        return replace(self._origin, line=line_index + 1) if self._origin.line else self._origin

    def document(self) -> Node:
        self._events: Any = yaml.parse(self._text, Loader=_LOADER)
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), "", 0)
                if not (isinstance(node, Scalar) and not node.text and not node.quoted):
                    documents.append(node)
            if len(documents) > 1:
                raise InputError("starts a second YAML document. Remove the '---'.", "", documents[1].origin)
        return documents[0] if documents else Scalar("", self._origin)

    def _node(self, event: Any, key: str, depth: int) -> Node:
        origin = self.at(event.start_mark.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"the alias *{event.anchor} has no finished anchor above it.", key, origin)
            node, values, height = self._anchors[str(event.anchor)]
            self._count(values, depth + height, origin)
            return node
        if event.tag not in _TAGS:
            raise InputError(f"the YAML tag '{shorten(event.tag)}' is not supported.", key, origin)
        values_before, deepest_before, self._deepest = self._values, self._deepest, depth
        self._count(1, depth, origin)
        if isinstance(event, yaml.ScalarEvent):
            quoted = event.tag == _TAG_PREFIX + "str" if event.tag else bool(event.style)
            node = Scalar(event.value, origin, quoted)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                items.append(self._node(item, key, depth + 1))
            node = Sequence(tuple(items), origin)
        else:
            node = self._mapping(key, depth, origin)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._values - values_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _mapping(self, parent: str, depth: int, origin: Origin) -> Mapping:
        entries: dict[str, Entry] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, parent, depth + 1)
            if not isinstance(key, Scalar):
                raise InputError("a key must be a word, not a list or a block.", parent, key.origin)
            path = f"{parent}.{shorten(key.text)}".lstrip(".")
            if first := entries.get(fold(key.text)):
                where = f", first on line {first.origin.line}" if first.origin.line else ""
                raise InputError(f"is given twice{where}. Keep one.", path, key.origin)
            value = self._node(next(self._events), path, depth + 1)
            entries[fold(key.text)] = Entry(key.text, key.origin, value)
        if merge := entries.pop("<<", None):
            for source in merge.value.items if isinstance(merge.value, Sequence) else (merge.value,):
                if not isinstance(source, Mapping):
                    raise InputError("'<<' can only merge blocks of settings.", parent, merge.origin)
                entries = source.entries | entries
        return Mapping(entries, origin)

    def _count(self, values: int, depth: int, origin: Origin) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if self._values > MAX_VALUES:
            raise InputError(f"holds more than {MAX_VALUES:,} values once aliases are expanded.", "", origin)
        if depth > MAX_DEPTH:
            raise InputError(f"is nested more than {MAX_DEPTH} levels deep.", origin=origin)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML would leave "1e4" bare, and it would come back as a number.
        return self.represent_scalar(_TAG_PREFIX + "str", text, None if interpret(text) == text else "'")


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(values: Any, one_line: bool = False) -> str:
    """Text that `parse` reads back as these values."""
    style = True if one_line else None
    return yaml.dump(
        values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=style, width=10_000
    )
