"""Checking a file for `ray up`, without reaching any cloud."""

import copy
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from bitmill.config.errors import InputError, shorten
from bitmill.config.nodes import Mapping, Node, Scalar
from bitmill.config.yaml_text import read_file

_PLACEHOLDER = re.compile(r"CHANGE[-_ ]?ME|YOUR_[A-Z_]+|WORKER_NODE_\w+|<[A-Za-z][\w -]*>")
_COMMAND_LISTS = ("setup_commands", "head_start_ray_commands", "worker_start_ray_commands")


def describes_cluster(top: Mapping) -> bool:
    return bool({"cluster_name", "provider"} & top.entries.keys()) and "model" not in top.entries


def _scalars(node: Node, key: str) -> Iterator[tuple[str, Scalar]]:
    if isinstance(node, Scalar):
        yield key, node
    elif isinstance(node, Mapping):
        for entry in node.entries.values():
            yield from _scalars(entry.value, f"{key}.{entry.key}".lstrip("."))
    else:
        for item in node.items:
            yield from _scalars(item, key)


def check_launcher_file(file: Path) -> dict[str, Any]:
    """Returns what it would start."""
    unfilled = {
        (each.origin, found[0]): key
        for key, each in reversed(list(_scalars(read_file(file), "")))  # So an anchor's own key wins.
        if (found := _PLACEHOLDER.search(each.text))
    }
    problems = [
        f"{origin}: {key}: fill in '{text}'."
        for (origin, text), key in sorted(unfilled.items(), key=lambda each: each[0][0].line or 0)
    ]
    try:
        written = yaml.safe_load(file.read_bytes())
        prepared = _as_ray_reads_it(copy.deepcopy(written))
    except Exception as error:  # Ray's checks raise many kinds.
        place = ".".join(map(str, getattr(error, "absolute_path", ())))
        cause = shorten(" ".join(str(getattr(error, "message", None) or error).split()), 300)
        problems.append(": ".join(filter(None, (str(file), place, f"Ray refuses it: {cause}"))))
    if problems:
        raise InputError("\n".join(problems))
    return {
        "cluster": prepared["cluster_name"],
        "provider": prepared["provider"]["type"],
        "node_types": {
            name: {key: kind.get(key) for key in ("min_workers", "max_workers", "resources")}
            for name, kind in prepared["available_node_types"].items()
        },
        "warnings": list(_doubts(written, prepared)),
    }


def _as_ray_reads_it(config: dict[str, Any]) -> dict[str, Any]:
    from ray.autoscaler._private.util import prepare_config, validate_config  # Ray has no public check.

    logging.getLogger("ray.autoscaler._private.util").setLevel(logging.ERROR)
    prepared = prepare_config(config)
    validate_config(prepared)
    return prepared


def _doubts(written: dict[str, Any], prepared: dict[str, Any]) -> Iterator[str]:
    for key in (key for key in _COMMAND_LISTS if key not in written):
        yield f"{key} is left to Ray's defaults, which may install a nightly Ray and open the dashboard."
    if prepared.get("auth_mode") == "disabled":
        yield "auth_mode is disabled: whoever can reach the cluster can run code on it."
    if re.search(
        r"--dashboard-host[= ]+(?!127\.0\.0\.1|localhost)", " ".join(prepared["head_start_ray_commands"])
    ):
        yield "The dashboard listens beyond 127.0.0.1. `ray dashboard` reaches it through ssh without that."
