"""Naming some of a model's layers."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from bitmill.config.errors import fold, suggest
from bitmill.lowbit.tracing import Trace

ROLES = ("first", "last", "shortcuts")


def matching(pattern: str, names: Collection[str], trace: Trace | None) -> list[str]:
    """The layers of that name, with `*` for any text, or within a module of that name; or those of a role."""
    found = [name for name in names if fnmatchcase(f"{name}.", f"{pattern}.*")]
    if found:
        return found
    if fold(pattern) not in ROLES:
        raise ValueError(
            f"'{pattern}' names no convolution or linear layer. {suggest(pattern, [*ROLES, *names])}"
        )
    if trace is None:
        raise ValueError(f"finding '{pattern}' needs an example batch")
    roles = {"first": trace.calls[:1], "last": trace.calls[-1:], "shortcuts": sorted(trace.shortcuts)}
    return roles[fold(pattern)]
