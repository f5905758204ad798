"""Making sure, before any training, that every machine can take part."""

import pickle
import tempfile
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from pathlib import Path

from bitmill.cluster.capacity import this_machine
from bitmill.cluster.session import RaySession, check_address
from bitmill.config.errors import InputError
from bitmill.data.tables.page_saves import no_saves_taken
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.planning.plan import Plan, with_pretraining
from bitmill.runs.node_facts import node_facts, software
from bitmill.weights.reader import read_starting_weights
from bitmill.weights.seen_images import seen_by
from bitmill.weights.teacher import read_teacher


def check_host(plans: Iterable[Plan], local: bool, address: str | None) -> None:
    """Refuse, before Ray starts, what can be seen not to work. A cluster's size is known only later."""
    if local and address:
        raise InputError("--local uses no Ray, so it cannot be given with --address.")
    if address:
        check_address(address)
    else:
        capacity = this_machine()
        for plan in with_pretraining(plans):
            plan.place(capacity, local=local)


def check_nodes(ray: RaySession, plans: list[Plan], folder: Path) -> None:
    """`folder` is where runs will be written. Each node also prepares its data here, once."""
    plans = list(with_pretraining(plans))
    uses_gpus = "cuda" in {plan.place(ray.capacity).device for plan in plans}
    try:
        with tempfile.NamedTemporaryFile(prefix=".seen-", dir=folder) as marker:
            facts = ray.survey(
                pickle.dumps(partial(node_facts, Path(marker.name), uses_gpus)), skip_own_host=False
            )
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.", "--out") from None
    _refuse({node: unfitness(each, plans[0].out) for node, each in facts.items()})
    inputs = attrgetter("data", "recipe", "init_from", "teacher")
    distinct = {repr(inputs(plan.experiment)): plan for plan in plans if not plan.is_provisional}
    # The command has just read the data on its own node.
    _refuse(ray.survey(pickle.dumps(partial(_data_problem, list(distinct.values()))), skip_own_host=True))


def unfitness(facts: dict | str, out: Path) -> str | None:
    if isinstance(facts, str):
        return f"cannot run bitmill ({facts}). Install the same bitmill on every node."
    for name, ours in software().items():
        if (theirs := facts["software"].get(name)) != ours:
            return f"has {name} {theirs}, and this command {ours}. Install the same on every node."
    if cause := facts["cannot_use_its_gpus"]:
        remedy = "Install a build that fits the card and its driver, or set device=cpu."
        return f"has a GPU that its torch cannot use: {cause}. {remedy}"
    if not facts["sees"]:
        return f"does not share {out} with this command. --out must be a folder that every node mounts."
    return None if facts["writes"] else f"may not write to {out}."


@no_saves_taken()
def _data_problem(plans: list[Plan], resources: dict[str, float]) -> str | None:
    for plan in plans:
        try:
            data = plan.experiment.load_data(seen_by(plan.experiment, plan.out))
            start = read_starting_weights(plan.experiment.init_from)
            teacher = read_teacher(plan.experiment.teacher)
            for plugin in plan.experiment.plugins():
                plugin.verify_files()
            if isinstance(plan.experiment.model, OnnxModel):
                plan.experiment.model.content()
        except InputError as error:
            return f"cannot read what the run needs: {error}"
        if data.fingerprint != plan.data.fingerprint:
            return "has other images or labels than this command under the same data settings."
        if start and start.fingerprint != plan.start_fingerprint:
            return f"has other weights than this command at {plan.experiment.init_from}."
        if teacher and teacher.fingerprint != plan.teacher_fingerprint:
            return f"has other weights than this command at {plan.experiment.teacher}."
    return None


def _refuse(problems: dict[str, str | None]) -> None:
    if lines := [f"The node {node} {problem}" for node, problem in problems.items() if problem]:
        raise InputError("\n".join(lines), "--address")
