"""TensorBoard events."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams


class Events:
    """Every scalar is plotted against the optimizer step."""

    def __init__(self, folder: Path, resumed_step: int, settings: dict[str, Any], metrics: list[str]) -> None:
        # Purging hides what a crashed attempt logged after its last checkpoint.
        self._writer = SummaryWriter(str(folder), purge_step=resumed_step + 1)
        # `add_hparams` would put these in a subfolder, which TensorBoard shows as a second run.
        for summary in hparams(dict(_flattened(settings)), dict.fromkeys(metrics, 0.0))[:2]:
            self._writer._get_file_writer().add_summary(summary, 0)

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, step)

    def add_series(self, tag: str, first_step: int, values: list[float]) -> None:
        for step, value in enumerate(values, first_step):
            self._writer.add_scalar(tag, value, step)

    def add_text(self, step: int, **texts: str) -> None:
        for tag, text in texts.items():
            printable = text.encode(errors="backslashreplace").decode()
            self._writer.add_text(tag, textwrap.indent(printable, "    "), step)  # Markdown for "as it is".

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str | int | float) else json.dumps(value)
