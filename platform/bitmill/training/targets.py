"""`target` and `max_bytes`: what it cost to get somewhere, and ending there."""

from typing import Literal

from bitmill.costs import smaller_is_better
from bitmill.experiment.schema import Experiment
from bitmill.runs.folder import Metrics, of_average
from bitmill.training.train_state import TrainState

_RECORDED = ("step", "round", "bytes/up", "bytes/down", "seconds")


def target_metrics(experiment: Experiment, state: TrainState, line: Metrics) -> Metrics:
    """For a new line: the costs at the first validation that met all of the target, if any has."""
    if reached := _reached(state):
        return reached
    for name, goal in experiment.target.items():
        value = line.get(of_average(name), line.get(name))
        if value is None or (value > goal if smaller_is_better(name) else value < goal):
            return {}
    return {f"target/{name}": line[name] for name in _RECORDED if name in line and experiment.target}


def _reached(state: TrainState) -> Metrics:
    latest = (lines[-1] for lines in (state.history, state.mid_epoch) if lines)
    return {name: each for line in latest for name, each in line.items() if name.startswith("target/")}


def is_out_of_bytes(experiment: Experiment, state: TrainState) -> bool:
    spent = state.traffic.get("bytes/up", 0) + state.traffic.get("bytes/down", 0)
    return experiment.max_bytes is not None and spent >= experiment.max_bytes


def ended_by(experiment: Experiment, state: TrainState) -> Literal["target", "max_bytes"] | None:
    """Once the step at which it must end has been validated."""
    if experiment.stop_at_target and _reached(state):
        return "target"
    return "max_bytes" if is_out_of_bytes(experiment, state) and state.validated_step == state.step else None
