"""A search for a claim about a method, as the command sees it."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from bitmill.config.minimize_settings import Setting
from bitmill.deployment.measuring import is_exported, measure
from bitmill.experiment.schema import Experiment
from bitmill.runs.folder import RunFolder
from bitmill.search.minimize.method.plan import MethodPlan
from bitmill.search.minimize.method.policy import MethodPolicy
from bitmill.search.minimize.method.procedure import Trial
from bitmill.search.minimize.method.result import describe_plan, describe_result
from bitmill.search.minimize.search import Search, Trainer, write_experiments

log = logging.getLogger(__name__)


class MethodSearch(Search):
    def __init__(self, planned: MethodPlan) -> None:
        super().__init__(planned.request)
        self.planned = planned

    @cached_property
    def _policy(self) -> MethodPolicy:
        return MethodPolicy(self.planned, self.record)

    def describe_plan(self) -> dict[str, Any]:
        return describe_plan(self.planned)

    def describe(self, status: str) -> dict[str, Any]:
        return describe_result(self._policy, status)

    def run(self, trainer: Trainer) -> bool:
        if (policy := self._policy).is_finished:
            log.info("All runs of this search are finished already.")
            return True

        def show_step() -> None:
            if policy.step:
                self.keep(self.describe("running"))

        policy.on_step = show_step
        show_step()
        while True:
            trainer.train(policy)
            if trainer.is_stopped or policy.is_finished or not (runs := policy.unmeasured()):
                return policy.is_finished
            trainer.end_ray()
            policy.keep_figures(runs, measure(self.planned.cost, runs, []))
            trainer.upload(runs)

    def write_answer(self, folder: Path, result: dict[str, Any]) -> dict[str, str]:
        """The first fresh seed's, since picking the best by its test score would flatter it."""
        planned, name, seed = self.planned, result["answer"]["name"], self._policy.procedure.fresh_seeds[0]

        def run_of(name: str) -> tuple[Setting, Experiment, RunFolder]:
            plan = planned.plan(Trial(name, seed))
            return planned.settings[name].setting, plan.experiment, plan.folder

        write_experiments(folder, name, result["sentence"], run_of)
        if planned.ladder.exports:
            plan = planned.plan(Trial(name, seed))
            if is_exported(plan.folder, folder / (model := f"answer{planned.ladder.ending(plan.summary())}")):
                return {"answer": "answer.yaml", "model": model}
        return {"answer": "answer.yaml"}
