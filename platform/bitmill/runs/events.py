"""TensorBoard events."""

import io
import json
import textwrap
import time
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from bitmill.runs.attempt import Attempt


class Events:
    """Every scalar is plotted against the optimizer step.

    `SummaryWriter` is not used: its thread takes the interpreter's lock from a small model's steps,
    and it puts hparams in a subfolder, which TensorBoard shows as a second run.
    """

    def __init__(self, attempt: Attempt, resumed_step: int, settings: dict[str, Any]) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        file = (
            attempt.folder.path
            / "tensorboard"
            / f"events.out.tfevents.{int(time.time())}.{attempt.number:06}"
        )
        file.parent.mkdir(exist_ok=True)
        self._attempt, self._file, self._unwritten = attempt, file, io.BytesIO()
        self._records = RecordWriter(self._unwritten)
        self._write(0, file_version="brain.Event:2")
        # This hides what a crashed attempt logged after its last checkpoint.
        self._write(resumed_step + 1, session_log=SessionLog(status=SessionLog.START))
        # Without a declared experiment, the HParams tab shows the keys of all runs, not only the first's.
        values = {
            key: each if isinstance(each, str | int | float) else json.dumps(each)
            for key, each in settings.items()
        }
        self._write(0, summary=hparams_pb(values, trial_id=attempt.folder.id))

    def _write(self, step: int, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(step, summary=Summary(value=values))

    def add_series(self, tag: str, first_step: int, values: list[float]) -> None:
        for step, value in enumerate(values, first_step):
            self.add(step, {tag: value})
        self.flush()

    def add_text(self, step: int, **texts: str) -> None:
        for tag, content in texts.items():
            printable = content.encode(errors="backslashreplace").decode()
            self._write(
                step, summary=text_pb(tag, textwrap.indent(printable, "    "))
            )  # Markdown for "as it is".

    def flush(self) -> None:
        self._attempt.verify()
        with self._file.open("ab") as file:
            file.write(self._unwritten.getvalue())
        self._unwritten.seek(0)
        self._unwritten.truncate()
