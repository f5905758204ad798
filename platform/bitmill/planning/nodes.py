"""Making sure, before any training, that every node of a cluster can take part."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

from bitmill.cluster.session import RaySession
from bitmill.config.errors import InputError
from bitmill.planning.plan import Plan
from bitmill.runs.node_facts import node_facts, software
from bitmill.training.starting_weights import read_starting_weights


def check_nodes(ray: RaySession, plans: list[Plan], folder: Path) -> None:
    """`folder` is where runs will be written. Each node also prepares its data here, once."""
    try:
        with tempfile.NamedTemporaryFile(prefix=".seen-", dir=folder) as marker:
            facts = ray.survey(pickle.dumps(partial(node_facts, Path(marker.name))), skip_own_host=False)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.", "--out") from None
    _refuse({node: _unfitness(each, plans[0].out) for node, each in facts.items()})
    distinct = {
        repr((each.data.resolved(), each.recipe.data_settings(), each.init_from)): plan
        for plan in plans
        if (each := plan.experiment) and not plan.waits_for
    }
    # The launch has just read the data on its own node.
    _refuse(ray.survey(pickle.dumps(partial(_data_problem, list(distinct.values()))), skip_own_host=True))


def _unfitness(facts: dict | str, out: Path) -> str | None:
    if isinstance(facts, str):
        return f"cannot run bitmill ({facts}). Install the same bitmill on every node."
    for name, ours in software().items():
        if (theirs := facts["software"].get(name)) != ours:
            return f"has {name} {theirs}, and this command {ours}. Install the same on every node."
    if not facts["sees"]:
        return f"does not share {out} with this command. --out must be a folder that every node mounts."
    return None if facts["writes"] else f"may not write to {out}."


def _data_problem(plans: list[Plan]) -> str | None:
    for plan in plans:
        try:
            data, start = plan.experiment.load_data(), read_starting_weights(plan.experiment.init_from)
        except InputError as error:
            return f"cannot read what the run needs: {error}"
        if data.fingerprint != plan.data_fingerprint:
            return "has other images or labels than this command under the same data settings."
        if (start.fingerprint if start else None) != plan.start_fingerprint:
            return f"has other weights than this command at {plan.experiment.init_from}."
    return None


def _refuse(problems: dict[str, str | None]) -> None:
    if lines := [f"The node {node} {problem}" for node, problem in problems.items() if problem]:
        raise InputError("\n".join(lines), "--address")
