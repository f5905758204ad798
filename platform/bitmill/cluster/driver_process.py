"""Starting and ending Ray's driver.

The driver is a child process in a session of its own. The user's process therefore keeps its
environment, output and signal handlers; a signal to its process group does not reach Ray; and when
it dies, in whatever way, the driver sees its standard input close and ends everything it started.
"""

import multiprocessing
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from bitmill.cluster import environment
from bitmill.cluster.processes import end_session


class DriverProcess:
    """It only imports until it is told to connect. Until then nothing listens on a port."""

    _spare: ClassVar[dict[bool, "DriverProcess"]] = {}

    def __init__(self, is_embedded: bool) -> None:
        self.folder = environment.make_private_folder() if is_embedded else None
        self.connection, theirs = multiprocessing.Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts until `end`)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bitmill.cluster.driver", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                env=(
                    environment.embedded_environment(self.folder)
                    if self.folder
                    else environment.driver_environment()
                ),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @classmethod
    @contextmanager
    def ahead(cls, is_embedded: bool) -> Iterator[None]:
        """Starts one for the next `take`, so that its imports run beside the command's own."""
        cls._spare[is_embedded] = cls(is_embedded)
        try:
            yield
        finally:
            if unused := cls._spare.pop(is_embedded, None):
                unused.end()

    @classmethod
    def take(cls, is_embedded: bool) -> "DriverProcess":
        return cls._spare.pop(is_embedded, None) or cls(is_embedded)

    def first_output(self) -> bytes:
        """What it wrote before it was given a log."""
        self._output.seek(0)
        return self._output.read()

    def end(self) -> None:
        """All that matters is in the run folder, so Ray needs no slow and orderly shutdown."""
        with self._process, self.connection, self._output:
            end_session(self._process.pid)
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
