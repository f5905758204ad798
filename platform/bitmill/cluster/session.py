"""A command's connection to Ray."""

import os
import re
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self
from urllib.parse import urlsplit

from bitmill.cluster import environment
from bitmill.cluster.capacity import Capacity, this_machine
from bitmill.cluster.driver_process import DriverProcess
from bitmill.config.errors import InputError
from bitmill.runs.errors import LostContact, RayFailed
from bitmill.runs.folder import Metrics
from bitmill.runs.placement import Placement

if TYPE_CHECKING:
    from bitmill.cluster.tune.callbacks import CallbackSettings
    from bitmill.training.job import Job

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.1
# After a stop, for callbacks to hear of the end, and for Tune to collect their files.
_CALLBACK_SECONDS = 30


@dataclass(frozen=True)
class TrialRequest:
    """What Tune is told of a trial. The trial reads its job, and `reports_epochs`, from `job_file`."""

    run_id: str
    config: dict[str, Any]
    reports_epochs: bool = False
    is_prerequisite: bool = False


def job_file(scratch: Path, trial_id: str) -> Path:
    return scratch / f"{trial_id}.job"


class TrialSource(Protocol):
    """What a Tuner asks of the command."""

    def next_trial(self, trial_id: str) -> TrialRequest | None: ...

    def report(self, trial_id: str, line: Metrics) -> None:
        """An epoch of a trial that `reports_epochs`. With one worker, it waits until this returns."""

    def end_trial(self, trial_id: str, failure: Exception | None) -> None: ...

    def warn(self, text: str) -> None: ...


class RaySession:
    """Connects to the Ray at `address`, or without one starts a private Ray and later ends it."""

    capacity: Capacity
    address: str
    dashboard: str | None

    def __init__(
        self,
        address: str | None,
        log_file: Path,
        abandon: Callable[[], bool] = lambda: False,
        capacity: Capacity | None = None,
    ) -> None:
        """A call raises KeyboardInterrupt once `abandon` is true. An embedded Ray offers `capacity`."""
        self.log_file, self._abandon = log_file, abandon
        self._start = (address, None if address else capacity or this_machine())

    def __enter__(self) -> Self:
        self._driver = DriverProcess.take(is_embedded=self._start[0] is None)
        self.folder = self._driver.folder
        try:
            try:
                self._call("log_to", self.log_file)
            finally:
                with self.log_file.open("ab") as log:
                    log.write(self._driver.first_output())
            self.capacity, self.address, self.dashboard = self._call("connect", *self._start)
        except BaseException as error:
            self.__exit__()
            if isinstance(error, RayFailed) and self._start[0]:
                raise InputError(f"cannot join the Ray at '{self._start[0]}': {error}", "--address") from None
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._driver.end()

    def log_to(self, file: Path) -> None:
        if file != self.log_file:
            self._call("log_to", file)
            self.log_file = file

    def train(self, job: "Job") -> tuple[()]:
        """Run the job on Ray Train's workers. Its epochs are only in the run folder."""
        self._call("train", job)
        return ()

    def tune(
        self, source: TrialSource, placement: Placement, scratch: Path, callbacks: "CallbackSettings | None"
    ) -> None:
        """Run trials of one shape, until none is running and the source has no more."""
        self._call(
            "tune", placement, scratch, callbacks, source=source, grace=_CALLBACK_SECONDS if callbacks else 0
        )

    def survey(self, question: bytes, skip_own_host: bool) -> dict[str, Any]:
        """By node: what a pickled callable returns there."""
        return self._call("survey", question, skip_own_host)

    def _call(self, verb: str, *arguments: Any, source: TrialSource | None = None, grace: float = 0) -> Any:
        """It is abandoned only after `grace` seconds without a word."""
        kind, content = self._exchange((verb, arguments), grace)
        while kind == "ask":
            kind, content = self._exchange(getattr(source, content[0])(*content[1:]), grace)
        if kind == "lost":
            raise LostContact(content)
        if kind == "error":
            raise RayFailed(f"{content} See {self.log_file}.")
        return content

    def _exchange(self, message: Any, grace: float) -> tuple[str, Any]:
        deadline = time.monotonic() + grace
        try:
            self._driver.connection.send(message)
            while not self._driver.connection.poll(_POLL_SECONDS):
                if not self._abandon():
                    deadline = time.monotonic() + grace
                elif time.monotonic() >= deadline:
                    raise KeyboardInterrupt
            return self._driver.connection.recv()
        except (EOFError, OSError):
            return "error", "Ray's driver ended unexpectedly."


def check_address(address: str) -> None:
    """Refuse at once what Ray would retry for minutes."""
    if not re.fullmatch(r"[1-9]\d{0,5}", os.environ.get(environment.WAIT_MINUTES, "1")):
        raise InputError("must be a whole number of minutes, from 1.", environment.WAIT_MINUTES)
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if "://" in address or not host or not port:
        problem = f"'{address}' is not 'auto' or a head node's HOST:PORT, such as 10.0.0.1:6379."
        raise InputError(f"{problem} Run bitmill on a node of the cluster.", "--address")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"nothing answers at {address}: {error.strerror or error}.", "--address") from None
