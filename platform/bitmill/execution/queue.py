"""The candidates that can start: each once, and after its prerequisites."""

from collections.abc import Callable
from dataclasses import replace

from bitmill.config.errors import InputError
from bitmill.execution.attempts import ActiveRun
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import SweepProgress
from bitmill.planning.plan import Plan
from bitmill.runs.folder import Metrics, RunFolder, Summary
from bitmill.search.policy import Candidate, SearchPolicy


class RunQueue:
    def __init__(self, policy: SearchPolicy, progress: SweepProgress, options: LaunchOptions) -> None:
        self.policy, self.progress, self._options = policy, progress, options
        self._launch = options.launch()
        self.active: dict[RunFolder, ActiveRun] = {}
        self.is_stopping = False
        self.ray_failure: Exception | None = None
        self._failed: dict[RunFolder, Summary] = {}
        self._tried: set[tuple[RunFolder, int | None]] = set()

    def next(self, slots: int = 1, fits: Callable[[Candidate], bool] = lambda _: True) -> Candidate | None:
        """It stays in the queue until it is started."""
        for proposed in () if self.is_stopping else self.policy.propose(slots):
            if ready := next(filter(fits, self._startable(proposed)), None):
                return ready
        return None

    def _startable(self, candidate: Candidate) -> list[Candidate]:
        """The candidate itself, or those of its prerequisites that can start."""
        plan, folder = candidate.plan, candidate.plan.folder
        if (folder, candidate.until_epoch) in self._tried or folder in self.active or folder in self._failed:
            return []
        fetch_prerequisites(self._options, plan)
        if not (unfinished := plan.unfinished_prerequisites()):
            return [] if plan.is_provisional else [replace(candidate, plan=plan.with_choices())]
        ready = [each for needed in unfinished for each in self._startable(candidate.of_prerequisite(needed))]
        for needed in unfinished:
            if failed := self._failed.get(needed.plan.folder):
                self._fail(candidate, f"its {needed.label}, {failed['run_dir']}, failed: {failed['error']}")
                return []
        return ready

    def start(self, candidate: Candidate) -> ActiveRun | None:
        """None if there is nothing to train after all. One trial's refusal does not end the others."""
        folder = candidate.plan.folder
        self._tried.add((folder, candidate.until_epoch))
        try:
            run = ActiveRun(candidate.plan, candidate.until_epoch, self._options.is_in_trial, self._launch)
        except InputError as refusal:
            if candidate.config is None:
                raise
            self._fail(candidate, str(refusal))
            return None
        self.active[folder], self.progress.running[folder] = run, candidate.label
        if self.is_stopping:
            run.request_stop("interrupted")
        if self._options.mirror:
            self._options.mirror.follow(folder)
        if run.summary:
            self.end(candidate)
        return None if run.summary else run

    def report(self, candidate: Candidate, line: Metrics) -> None:
        if candidate.reports_epochs and self.policy.should_stop(candidate, line):
            self.active[candidate.plan.folder].request_stop("stopped")

    def end(self, candidate: Candidate) -> None:
        self._record(candidate, self._release(candidate.plan.folder))

    def _release(self, folder: RunFolder) -> Summary:
        del self.progress.running[folder]
        return self.active.pop(folder).close(self.ray_failure)

    def _fail(self, candidate: Candidate, error: str) -> None:
        self._record(candidate, candidate.plan.summary() | {"status": "failed", "error": error})

    def _record(self, candidate: Candidate, summary: Summary) -> None:
        if has_failed := summary["status"] == "failed":
            self._failed[candidate.plan.folder] = summary
        self.progress.ended.append((candidate.label, summary))
        if not candidate.is_prerequisite:
            self.policy.observe(candidate, has_failed)

    def stop(self) -> None:
        """May be called from a signal handler, or from another thread."""
        self.is_stopping = True
        for run in list(self.active.values()):
            run.request_stop("interrupted")

    @property
    def has_nothing_to_save(self) -> bool:
        return self.is_stopping and not any(folder.progress_file.exists() for folder in list(self.active))

    def close(self) -> None:
        for folder in list(self.active):
            self._release(folder)

    def outcome(self, plan: Plan) -> Summary:
        """Its summary, corrected by what this command knows and its folder does not."""
        summary = plan.folder.finished_summary() or self._failed.get(plan.folder) or plan.summary()
        if self.ray_failure and summary["status"] not in ("finished", "failed"):
            return summary | {"status": "failed", "error": str(self.ray_failure)}
        return summary | {"status": "interrupted"} if summary["status"] == "running" else summary


def fetch_prerequisites(options: LaunchOptions, plan: Plan) -> None:
    """They are mirrored too, since trained anew they might give other bits."""
    if (mirror := options.mirror) is None:
        return
    for each in plan.prerequisites:
        mirror.restore_once(each.plan.folder)
        fetch_prerequisites(options, each.plan)
    for place in (plan.experiment.init_from, plan.experiment.teacher):
        if place and place.parent.parent == plan.out and RunFolder(place).finished_summary():
            mirror.follow(RunFolder(place))
