"""`--under`: limits on the costs of a file, as people write them."""

import re
from collections.abc import Iterable

from bitmill.config.errors import InputError, fold, shorten, suggest
from bitmill.config.sizes import read_size

_SIZES, _TIME = ("model_bytes", "download_bytes"), "latency_ms"
_DURATION = re.compile(r"(\d{1,9}(?:\.\d*)?|\.\d+)\s*(s|ms|[u\u00b5\u03bc]s)?", re.IGNORECASE)
_MILLISECONDS = {"s": 1000, "ms": 1, "": 1}
_EXAMPLES = "Write a size such as 500kB, a time such as 2ms, or a cost's own, such as download_bytes=250kB."


def read_limits(texts: Iterable[str]) -> dict[str, float]:
    """By the cost's name, in bytes or milliseconds."""
    limits: dict[str, float] = {}
    for cost, limit in map(_read_limit, texts):
        if limits.setdefault(cost, limit) != limit:
            raise InputError(f"has two limits on {cost}. Keep one.", "under")
    return limits


def _read_limit(text: str) -> tuple[str, float]:
    name, _, amount = (each.strip() for each in text.rpartition("="))
    costs = {fold(each): each for each in (*_SIZES, _TIME)}
    if name and fold(name) not in costs:
        problem = f"limits the costs of a file, and '{shorten(name)}' is none."
        raise InputError(f"{problem} {suggest(name, costs.values())}", "under")
    cost, time = costs.get(fold(name)), _DURATION.fullmatch(amount)
    if cost is None and time and not time[2]:
        raise InputError(f"'{amount}' needs a unit. {_EXAMPLES}", "under")
    if cost not in _SIZES and time and float(time[1]):
        return _TIME, float(time[1]) * _MILLISECONDS.get((time[2] or "").lower(), 0.001)
    if cost != _TIME and (size := read_size(amount)):
        return cost or _SIZES[0], size
    raise InputError(f"'{shorten(text)}' is no limit. {_EXAMPLES}", "under")
