"""Numbers and values as people read them."""

import math
from typing import Any

from bitmill.costs import COSTS


def duration(seconds: float) -> str:
    if round(seconds) < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def metric(name: str, value: float | None) -> str:
    """For a table's cell, under a header with its name."""
    if value is None:
        return ""
    unit = COSTS[name].unit if name in COSTS else ""
    if name == "bytes/ratio":
        return f"{value:.1f}"
    if unit == "B" or name.startswith("bytes/"):
        return size(value)
    if unit == "s" or name.endswith("seconds"):
        return duration(value)
    if unit == "ms" or name == "latency_p95_ms":
        return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
    if "top1" in name or "top5" in name or name.endswith("/agreement"):
        return f"{value:.2f}"
    return f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.4g}"


def amount(cost: str, value: float | None) -> str:
    """A cost that stands alone, and so needs its unit."""
    unit = COSTS[cost].unit if cost in COSTS else None  # A stored search may be of a cost that is not here.
    if value is not None and unit == "":
        return f"{value:,.0f}"
    return metric(cost, value) + (" ms" if value and unit == "ms" else "")


def times(saving: float) -> str:
    """Rounded down, so that it never overstates."""
    tenths = math.floor(10 * saving + 1e-9) / 10
    return f"{tenths:g}x" if saving < 100 else f"{math.floor(tenths):,}x"


def setting(value: Any) -> str:
    """On one line, with a component's name before its settings."""
    if isinstance(value, dict):
        rest = ", ".join(f"{key}={setting(inner)}" for key, inner in value.items() if key != "name")
        return f"{value.get('name', '')}({rest})" if rest else str(value.get("name", ""))
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def images_of_groups(images: int, groups: int, split: str) -> str:
    if groups < images:
        return f"{count(images, f'{split} photo')} of {count(groups, 'group')}"
    return count(images, f"{split} image")


def points(number: float) -> str:
    return f"{number:g} point{'' if number == 1 else 's'}"


def rounded_up(loss: float) -> float:
    """To hundredths of a point, so that a bound never claims too much."""
    return math.ceil(100 * loss - 1e-9) / 100
