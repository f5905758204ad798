"""The nodes that a cluster can start, as `ray up` describes them to its head."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from bitmill.cluster.capacity import Node

_MOST_NODES = 10_000


def node_with(resources: dict[str, Any]) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), resources.get("memory", math.inf))


def startable_workers() -> list[Node]:
    """None unless this machine is the head of a cluster whose node types say what they have."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        config = yaml.safe_load(Path("~/ray_bootstrap_config.yaml").expanduser().read_bytes())
        most = min(config.get("max_workers", _MOST_NODES), _MOST_NODES)
        nodes = [
            node
            for name, kind in config["available_node_types"].items()
            if name != config["head_node_type"] and (node := node_with(kind.get("resources", {}))).cpus
            for _ in range(min(kind.get("max_workers", most), most))
        ]
        return sorted(nodes, key=lambda node: (-node.gpus, -node.cpus))[:most]
    return []
