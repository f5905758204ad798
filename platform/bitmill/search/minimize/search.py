"""What the command asks of a search, whichever claim it makes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from bitmill.config.minimize_settings import BASELINE, Setting
from bitmill.config.yaml_text import to_yaml
from bitmill.experiment.schema import Experiment
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.minimize_file import MinimizeRecord
from bitmill.search.minimize.request import Request
from bitmill.search.policy import SearchPolicy

EXPERIMENT_FILES = ("answer.yaml", "baseline.yaml", "student.yaml", "larger-student.yaml")
"""The answer's, and those of the runs that it needs."""


class Trainer(Protocol):
    @property
    def is_stopped(self) -> bool:
        """By a signal, or by `max_minutes`."""

    def train(self, policy: SearchPolicy) -> None:
        """Raises `RunFailed` with the first summary of the policy's result."""

    def end_ray(self) -> None:
        """Its processes would slow a measurement."""

    def upload(self, runs: Iterable[RunFolder]) -> None:
        """To the mirror, since their summaries have changed."""


class Search(ABC):
    def __init__(self, request: Request) -> None:
        self.request, self.record = request, MinimizeRecord()
        """The command reads the stored record, once it has the folder's lock."""

    @abstractmethod
    def describe_plan(self) -> dict[str, Any]:
        """For `check`."""

    @abstractmethod
    def run(self, trainer: Trainer) -> bool:
        """Whether it came to its end."""

    @abstractmethod
    def describe(self, status: str) -> dict[str, Any]:
        """The command's result, without its files."""

    @abstractmethod
    def write_answer(self, folder: Path, result: dict[str, Any]) -> dict[str, str]:
        """The names of the files, by their kind."""

    def write_others(self, folder: Path) -> dict[str, str]:
        """As `write_answer`, for files that it leaves with or without an answer."""
        return {}

    def keep(self, result: dict[str, Any]) -> dict[str, Any]:
        """For the dashboard and for reports."""
        self.record.result = result
        self.record.write(self.request.home)
        return result


def write_experiments(
    folder: Path, answer: str, heading: str, run_of: Callable[[str], tuple[Setting, Experiment, RunFolder]]
) -> None:
    """`answer.yaml`, and a file for each setting whose run it needs."""
    files = {BASELINE: EXPERIMENT_FILES[1]} | {answer: EXPERIMENT_FILES[0]}
    spare = iter(EXPERIMENT_FILES[2:])

    def write(name: str, heading: str) -> None:
        setting, experiment, run = run_of(name)
        settings = experiment.for_run_folder(f"{run.id}/")
        for key, needed in setting.named_settings.items():
            settings[key] = files[needed] = files.get(needed) or next(spare)
            write(needed, "A run that answer.yaml needs.")
        comment = "".join(each if each.isprintable() else " " for each in heading)
        (folder / files[name]).write_bytes(f"# {comment}\n{to_yaml(settings)}".encode())

    write(answer, heading)


def notices(request: Request, runs: Mapping[str, Iterable[Summary]]) -> list[str]:
    """Of these settings' runs, each once. One run speaks for a setting: its other seeds say the same."""
    found = [each.sentence() for each in request.baseline.data.left_out]
    known = set(found)
    for name, summaries in runs.items():
        said = ([*each.get("notices", ()), *each.get("warnings", ())] for each in summaries)
        own = [
            each
            for each in next(filter(None, said), [])
            if each not in known and not each.startswith("Of the run that it starts")
        ]
        known.update(own)
        found += [f"Of {'the baseline' if name == BASELINE else name}: {each}" for each in own]
    return found
