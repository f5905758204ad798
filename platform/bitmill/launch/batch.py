"""Training many runs: as Ray Tune's trials, or in turn."""

import pickle
from dataclasses import dataclass, field
from functools import partial

from bitmill.cluster.capacity import Capacity, this_machine
from bitmill.config.errors import InputError
from bitmill.launch.execute import Watch, ray_session, train_locally
from bitmill.launch.plan import Plan
from bitmill.launch.stopping import StopRequest
from bitmill.launch.trial import run_trial, train_under_tune
from bitmill.runs.folder import RunFolder
from bitmill.runs.placement import Placement


@dataclass(frozen=True)
class Batch:
    stop: StopRequest
    local: bool
    address: str | None
    watch: Watch
    errors: dict[RunFolder, str] = field(default_factory=dict)
    """The failures that a run's own folder may not tell of."""

    def train(self, pending: list[Plan], runs: int) -> None:
        """`runs` counts the finished ones too, so that a resumed batch keeps its threads, and so its bits."""
        if pending:
            with self.watch([plan.folder for plan in pending], True):
                if self.local:
                    self._train_in_turn(pending)
                else:
                    self._train_on_ray(pending, runs)

    def _train_in_turn(self, pending: list[Plan]) -> None:
        capacity = this_machine()
        for plan in pending:
            try:
                run_trial(plan, plan.place(capacity, local=True), self.stop.file, train_locally)
            except InputError as error:
                self.errors[plan.folder] = str(error)

    def _train_on_ray(self, pending: list[Plan], runs: int) -> None:
        stop, log_file = self.stop, pending[0].folder.path.with_name("ray.log")
        log_file.parent.mkdir(parents=True, exist_ok=True)
        with ray_session(self.address, log_file, stop, [plan.folder for plan in pending]) as ray:
            # One shape at a time, so that no trial holds CPUs that another's workers wait for.
            for placement, group in _by_placement(pending, ray.capacity, runs).items():
                calls = (partial(run_trial, plan, placement, stop.file, train_under_tune) for plan in group)
                causes = ray.tune([pickle.dumps(call) for call in calls], placement, stop.file.parent)
                self.errors.update(
                    {plan.folder: cause for plan, cause in zip(group, causes, strict=True) if cause}
                )


def _by_placement(plans: list[Plan], capacity: Capacity, runs: int) -> dict[Placement, list[Plan]]:
    groups: dict[Placement, list[Plan]] = {}
    for plan in plans:
        groups.setdefault(plan.place(capacity, runs), []).append(plan)
    return groups
