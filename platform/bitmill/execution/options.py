"""Where a command trains, and who is told of it."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bitmill.cluster.environment import token_file
from bitmill.cluster.session import RaySession
from bitmill.execution.progress import ProgressDisplay
from bitmill.planning.nodes import check_nodes
from bitmill.planning.plan import Plan
from bitmill.runs.folder import RunFolder
from bitmill.runs.mirror import Mirror

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LaunchOptions:
    out: str | os.PathLike[str]
    local: bool
    address: str | None
    mirror: Mirror | None
    watch: ProgressDisplay

    def follow(self, folder: RunFolder) -> None:
        if self.mirror:
            self.mirror.follow(folder)

    def mirror_prerequisites(self, plans: list[Plan]) -> None:
        """Their probes, and the runs that they start from: trained anew, those might give other bits."""
        if self.mirror is None:
            return
        for home in {probe.folder.path.parent for plan in plans for probe in plan.probe_plans().values()}:
            self.mirror.restore_all(home)
        for start in {plan.experiment.init_from for plan in plans}:
            if start and start.parent.parent == plans[0].out and RunFolder(start).finished_summary():
                self.mirror.follow(RunFolder(start))

    @contextmanager
    def ray(
        self,
        plans: list[Plan],
        log_file: Path,
        scratch: Path,
        abandon: Callable[[], bool],
        will_train: bool = False,
    ) -> Iterator[RaySession]:
        """A session whose nodes are known to be able to train these. It gives up once `abandon` is true."""
        log_file.parent.mkdir(parents=True, exist_ok=True)
        with RaySession(self.address, log_file, abandon, will_train=will_train) as ray:
            if ray.dashboard:
                token = f" (token in {token_file(ray.folder)})" if ray.folder else ""
                log.info("Ray's dashboard: http://%s%s", ray.dashboard, token)
            if self.address:
                check_nodes(ray, plans, scratch)
            yield ray
