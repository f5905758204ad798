"""What a run can cost: one record for each cost, and their registry.

Sweeps rank by any cost that is registered here, and reports show it. With a ladder, `minimize` lowers it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

from bitmill.runs import latency
from bitmill.runs.folder import RunFolder, Summary, has_exchanged, machine_of, target_of

Figures = Mapping[RunFolder, float]


class Bench(Protocol):
    """What a command lends to a cost that it measures. Runs that cannot be exported are left out."""

    def export(self, runs: list[RunFolder], name: str) -> Mapping[RunFolder, Path]:
        """Each as a temporary file of this name."""

    def time(self, runs: list[RunFolder], beside: list[RunFolder]) -> Figures:
        """All of them side by side, in milliseconds."""


@dataclass(frozen=True, kw_only=True)
class Cost:
    name: str
    """As users type it, and as files and tables have it."""
    title: str
    """Of its chart, whose file is named after it."""
    heading: str = ""
    """Of its column on a web page, if not its name."""
    unit: Literal["B", "s", "ms", ""] = ""
    """Without one it is a count, which is exact, and may be 0."""
    less: str = ""
    """The words for having less of it. Without them, no conclusion recommends a setting for it."""
    saving: str = ""
    """The words after a ratio, such as "4x"."""
    column: Literal["always", "if it differs", "if it ranks"] = "if it differs"
    """When a report's table shows it."""
    until_target: bool = False
    """Whether it is counted until a run first met its `target`. A run that never did has no figure."""

    read: Callable[[Summary], float | None] | None = None
    """The default looks for its name in the summary, and in the last epoch's metrics."""
    conditions: Callable[[Summary], Hashable | None] = lambda run: True
    """Two figures can be compared where these are equal, and not None."""
    notes: Callable[[list[Summary], Any, Path], list[str]] = lambda finished, conditions, folder: []
    """Sentences on the figures of a folder's finished runs, given their usual conditions."""

    measure: Callable[[Bench, list[RunFolder], list[RunFolder]], Figures] | None = None
    """Where training does not give it. It gets the runs that lack a figure, and those that have one.

    Unless the cost has its own `read`, what it returns is kept in each run's summary, under the cost's name.
    """
    hardware: Callable[[Summary], str | None] | None = None
    """Where a measured figure depends on the machine: the one that a run was measured on."""

    def of(self, run: Summary) -> float | None:
        """None is unknown, which is not to say 0: runs of earlier releases have not counted their labels."""
        return self.read(run) if self.read else run.get(self.name, run.get("metrics", {}).get(self.name))

    def usual_conditions(self, runs: Iterable[Summary]) -> Hashable | None:
        """Those of the most runs. A tie does not depend on the order of the runs."""
        counts = Counter(each for each in map(self.conditions, runs) if each is not None)
        return min(counts, key=lambda each: (-counts[each], str(each)), default=None)

    def under(self, run: Summary, conditions: Hashable | None) -> float | None:
        """Its figure, unless that was measured in another way: it can be measured again."""
        is_unlike = self.measure and (conditions is None or self.conditions(run) != conditions)
        return None if is_unlike else self.of(run)


COSTS: dict[str, Cost] = {}
"""By name, in the order of a report's CSV."""


def register(cost: Cost) -> Cost:
    if COSTS.setdefault(cost.name, cost) is not cost:
        raise ValueError(f"there is a cost named {cost.name} already.")
    return cost


def smaller_is_better(metric: str) -> bool:
    return metric in COSTS or metric.endswith("/loss") or metric.startswith(("target/", "labels/"))


def _until_target(cost: Cost) -> Cost:
    def conditions(run: Summary) -> Hashable | None:
        return cost.conditions(run) and (frozenset(target_of(run).items()) or None)

    return replace(
        cost,
        name=f"target/{cost.name}",
        title=f"{cost.title} until the target",
        heading="",
        less=cost.less and f"{cost.less} until the target",
        saving=cost.saving and f"{cost.saving} until the target",
        column="if it ranks",
        until_target=True,
        conditions=conditions,
    )


def _both_ways(prefix: str = "") -> Callable[[Summary], float | None]:
    """No run stores the sum, so those of every release have it."""

    def read(run: Summary) -> float | None:
        parts = [COSTS[f"{prefix}bytes/{way}"].of(run) for way in ("up", "down")]
        numbers = [each for each in parts if isinstance(each, int | float)]  # A damaged file may hold text.
        return sum(numbers) if numbers == parts else None

    return read


def _has_sent(run: Summary) -> bool | None:
    return has_exchanged(run) or None


BYTES_UP = register(
    Cost(
        name="bytes/up",
        title="Bytes sent",
        heading="uploaded",
        unit="B",
        less="a smaller upload",
        saving="fewer bytes uploaded",
        column="always",
        conditions=_has_sent,
    )
)
BYTES_DOWN = register(
    Cost(
        name="bytes/down",
        title="Bytes received",
        heading="downloaded",
        unit="B",
        less="fewer bytes downloaded",
        saving="fewer bytes downloaded",
        conditions=_has_sent,
    )
)
BYTES = register(
    Cost(
        name="bytes",
        title="Bytes both ways",
        heading="both ways",
        unit="B",
        less="fewer bytes in all",
        saving="fewer bytes in all",
        read=_both_ways(),
        conditions=_has_sent,
    )
)
MODEL_BYTES = register(
    Cost(
        name="model_bytes",
        title="Model bytes",
        heading="model size",
        unit="B",
        less="a smaller model",
        saving="smaller",
        column="always",
    )
)
DOWNLOAD_BYTES = register(
    Cost(
        name="download_bytes",
        title="Download bytes",
        heading="download",
        unit="B",
        less="a smaller download",
        saving="smaller to download",
        measure=lambda bench, runs, beside: {
            run: file.stat().st_size for run, file in bench.export(runs, "model.onnx.gz").items()
        },
    )
)
"""The length of its gzipped ONNX file."""
LABELS = register(Cost(name="labels", title="Labels", less="fewer labels", saving="fewer labels"))
"""All that shaped a run's weights."""
SECONDS = register(
    Cost(name="seconds", title="Seconds", heading="time", unit="s", column="always", conditions=machine_of)
)
LATENCY = register(
    Cost(
        name=latency.MILLISECONDS,
        title="Latency",
        heading="latency, ms",
        unit="ms",
        less="a lower latency",
        saving="as fast",
        column="always",
        read=lambda run: latency.recorded(run, latency.MILLISECONDS),
        conditions=latency.conditions_of,
        notes=latency.latency_notes,
        measure=lambda bench, runs, beside: bench.time(runs, beside),
        hardware=lambda run: latency.recorded(run, "hardware"),
    )
)
ROUNDS_TO_TARGET = register(_until_target(Cost(name="round", title="Rounds")))
STEPS_TO_TARGET = register(_until_target(Cost(name="step", title="Steps")))
register(_until_target(BYTES_UP))
register(_until_target(BYTES_DOWN))
register(replace(_until_target(BYTES), read=_both_ways("target/")))
