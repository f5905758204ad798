"""Writing a graph node by node."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper

from bitmill.lowbit.layers import Levels


class Builder:
    def __init__(self, prefix: str = "#") -> None:
        """The names that it makes begin with `prefix`."""
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.levels: dict[str, Levels] = {}
        """By name, constants that are a low-bit weight's levels about zero, as float32."""
        self._names = (f"{prefix}{number}" for number in itertools.count())

    def constant(self, array: Any) -> str:
        self.constants[name := next(self._names)] = np.asarray(array)
        return name

    def centred(self, levels: Levels) -> str:
        if (name := next((key for key, each in self.levels.items() if each is levels), None)) is None:
            self.levels[name := next(self._names)] = levels
        return name

    def add(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """An input is a value's name, or a numpy constant. Returns the output's name."""
        return self.add_several(operator, inputs, [output], **attributes)[0]

    def add_several(
        self, operator: str, inputs: Iterable[Any], outputs: list[str | None], **attributes: Any
    ) -> list[str]:
        given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        names = [each or next(self._names) for each in outputs]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return names


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Those of their branches and loops."""
    for graph in (each.g for node in nodes for each in node.attribute if each.HasField("g")):
        yield from graph.node
        yield from nodes_within(graph.node)


def needed(nodes: list[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes on which these outputs depend, and the names that they read."""
    kept, read = [], set(outputs)
    for node in reversed(nodes):
        if not read.isdisjoint(filter(None, node.output)):
            kept.append(node)
            read.update(name for each in (node, *nodes_within([node])) for name in each.input)
    return kept[::-1], read
