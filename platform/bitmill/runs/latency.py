"""The latency that `bitmill bench` records in a run's summary, and which records can be compared."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_type_hints

from bitmill.runs.folder import Summary

MILLISECONDS = "latency_ms"
"""The median of one call."""


@dataclass(frozen=True)
class Conditions:
    """Latencies are compared only where these are equal."""

    hardware: str
    batch: int = 1
    threads: int = 1
    requested_engine: str | None = None
    """None if each model ran in the engine that it would be shipped with."""

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'' if self.threads == 1 else 's'}"
        engine = f", --engine {self.requested_engine}" if self.requested_engine else ""
        return f"batch {self.batch}, {threads}{engine}, on {self.hardware}"


_KINDS = {MILLISECONDS: float, "engine": str, "busy": bool, "measured": str} | get_type_hints(Conditions)


def recorded(summary: Summary, key: str) -> Any:
    """None if the run was never measured, or its record is damaged."""
    record: Any = summary.get("latency")
    is_sound = isinstance(record, dict) and all(
        each in record and isinstance(record[each], kind) for each, kind in _KINDS.items()
    )
    return record[key] if is_sound and 0 < record[MILLISECONDS] < 1e100 else None


def conditions_of(summary: Summary) -> Conditions | None:
    if recorded(summary, MILLISECONDS) is None:
        return None
    return Conditions(**{each.name: summary["latency"][each.name] for each in fields(Conditions)})


def _bench_command(folder: Path, conditions: Conditions | None) -> str:
    """The command that measures all runs under a folder alike."""
    with suppress(ValueError):
        folder = folder.relative_to(Path.cwd())
    words = ["bitmill", "bench", f"./{folder}" if str(folder).startswith("-") else str(folder)]
    if conditions:
        words += ["--batch", str(conditions.batch)] * (conditions.batch != 1)
        words += ["--threads", str(conditions.threads)] * (conditions.threads != 1)
        words += ["--engine", conditions.requested_engine] if conditions.requested_engine else []
    return shlex.join(words)


def latency_notes(finished: list[Summary], conditions: Conditions | None, folder: Path) -> list[str]:
    """Sentences on how these runs were measured, and on those whose latency is left out."""
    notes, found = [], [conditions_of(each) for each in finished]
    if conditions:
        records = [each["latency"] for each in finished if conditions_of(each) == conditions]
        engines = " or ".join(sorted({record["engine"] for record in records}))
        notes.append(f"{MILLISECONDS} is the median of one call in {engines}, at {conditions}.")
        if any(record["busy"] for record in records):
            notes.append("The machine was busy during the measurement, so latencies may be too high.")
        if (occasions := len({record["measured"] for record in records})) > 1:
            notes.append(
                f"Latencies are from {occasions} occasions, between which the machine may have drifted."
            )
    if others := [each for each in found if each and each != conditions]:
        notes.append(
            f"Not comparable, and left out: the latency of {len(others)} of {len(found)} runs, "
            f"measured at {' or at '.join(sorted(set(map(str, others))))}."
        )
    if absent := found.count(None):
        notes.append(f"No latency is recorded for {absent} of {len(found)} runs.")
    if len(notes) > bool(conditions):
        notes.append(f"To measure all runs side by side: {_bench_command(folder, conditions)}")
    return notes
