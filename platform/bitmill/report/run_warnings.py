"""Saying a warning or an error once, however many runs have it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from bitmill.report import formats

_MOST_NAMED_RUNS = 3
# Not the digits of a name, such as layer1 or a run's id.
_NUMBER = re.compile(r"(?<![\w/.])-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?![\w/])")


def without_numbers(sentence: str) -> str:
    """Equal for one warning in two runs or epochs, each of which quotes its own scores."""
    return _NUMBER.sub("#", sentence)


def once_each(said: Iterable[tuple[str, str]]) -> Iterator[str]:
    """`said` pairs a run's label with a sentence. It keeps the first run's, and names the others."""
    by_kind = defaultdict(list)
    for run, sentence in said:
        by_kind[without_numbers(sentence)].append((run, sentence))
    for alike in by_kind.values():
        first_run, first = alike[0]
        # One run may have several of a kind, such as its restarts.
        *lines, last = dict.fromkeys(f"{run}: {sentence}" for run, sentence in alike if run == first_run)
        if others := list(dict.fromkeys(run for run, _ in alike if run != first_run)):
            same = "The same" if all(each == first for _, each in alike) else "The same, with other numbers,"
            named, more = "; ".join(others[:_MOST_NAMED_RUNS]), len(others) - _MOST_NAMED_RUNS
            rest = f"; and {more:,} more, which --json lists" if more > 0 else ""
            last += f"\n  {same} in {formats.count(len(others), 'other run')}: {named}{rest}."
        yield from (*lines, last)
