"""Asking every node of a cluster the same question."""

import pickle
import socket
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def survey(question: bytes, skip_own_host: bool) -> dict[str, Any]:
    """By node: what the pickled callable returns for its resources there or, as text, why it failed."""

    # Nested, so that it travels as code: a node may have no bitmill to import it from.
    def answer(question: bytes, resources: dict[str, float]) -> Any:
        try:
            return pickle.loads(question)(resources)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    task, calls = ray.remote(answer), {}
    for node in ray.nodes():
        is_own = (
            node["NodeID"] == ray.get_runtime_context().get_node_id()
            and node["NodeManagerHostname"] == socket.gethostname()
        )
        if node["Alive"] and node["Resources"].get("CPU") and not (skip_own_host and is_own):
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, node {node['NodeID'][:6]})"
            calls[name] = task.options(num_cpus=0, scheduling_strategy=strategy, max_retries=0).remote(
                question, node["Resources"]
            )
    answers = {}
    for name, call in calls.items():
        try:
            answers[name] = ray.get(call)
        except (ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError):
            continue  # It has left, and will train nothing.
        except ray.exceptions.RayError as error:
            answers[name] = " ".join(str(error).split())[:400]
    return answers
