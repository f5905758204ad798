"""Errors in the user's input, and the words that go with them."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_MOST_LISTED = 40


@dataclass(frozen=True)
class Origin:
    """Where a value was typed."""

    source: str
    folder: Path
    """What relative paths in the value start from."""
    line: int | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class InputError(Exception):
    """The user's input is wrong. The command line prints it without a traceback and exits with 2."""

    def __init__(self, problem: str, key: str = "", origin: Origin | None = None) -> None:
        super().__init__(problem, key, origin)
        self.problem, self.key, self.origin = problem, key, origin

    def __str__(self) -> str:
        return ": ".join(str(part) for part in (self.origin, self.key, self.problem) if part)


@contextmanager
def located(origins: Mapping[str, Origin]) -> Iterator[None]:
    """Give errors that only name a key the place where that key, or its nearest parent, was typed."""
    try:
        yield
    except InputError as error:
        if error.origin is not None or not error.key:
            raise
        key = error.key
        while key and key not in origins:
            key = key.rpartition(".")[0]
        raise InputError(error.problem, error.key, origins.get(key)) from None


@contextmanager
def rekeyed(old: str, new: str) -> Iterator[None]:
    """For code that knows a block by another key than the user does. `old` is a pattern for that key."""
    try:
        yield
    except InputError as error:
        raise InputError(error.problem, re.sub(f"^{old}", new, error.key), error.origin) from None


def fold(word: str) -> str:
    """The form in which keys and names are compared: letter case and `_` against `-` do not count."""
    return word.strip().lower().replace("-", "_")


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, then all of them."""
    by_folded = {fold(name): name for name in valid}
    if not by_folded:
        return "There are none."
    close = difflib.get_close_matches(fold(word[:100]), by_folded, n=1, cutoff=0.5)
    guess = f"Did you mean '{by_folded[close[0]]}'? " if close else ""
    names = list(by_folded.values())
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return f"{guess}Valid: {', '.join(names[:_MOST_LISTED])}{more}."


def shorten(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


@contextmanager
def blamed_on(key: str) -> Iterator[None]:
    """For library code that says what it cannot do with a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{str(error).removesuffix('.')}.", key) from None
