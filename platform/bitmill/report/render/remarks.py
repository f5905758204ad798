"""Saying a notice, a warning or an error once, however many runs have it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from bitmill import readable
from bitmill.runs.folder import Summary

_MOST_NAMED_RUNS = 3
# Not the digits of a name, such as layer1 or a run's id.
_NUMBER = re.compile(r"(?<![\w/.])-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?![\w/])")
_OF_AN_ATTEMPT = re.compile(r"Restart \d|last\.pt ")


def without_numbers(sentence: str) -> str:
    """Equal for one warning in two runs or epochs, each of which quotes its own scores."""
    return _NUMBER.sub("#", sentence)


def score_notices(runs: Mapping[str, Iterable[Summary]]) -> list[str]:
    """What the settings' runs say about their scores, such as which images they left out, by label."""
    said = {
        label: {
            str(each): None for run in own for each in run["notices"] if not _OF_AN_ATTEMPT.match(str(each))
        }
        for label, own in runs.items()
    }
    shared = [each for each in next(iter(said.values()), ()) if all(each in own for own in said.values())]
    return [
        *shared,
        *once_each((label, each) for label in said for each in said[label] if each not in shared),
    ]


def errors_and_warnings(runs: Mapping[str, Iterable[Summary]]) -> Iterator[str]:
    """Of the settings' runs, by label."""
    return once_each(
        (f"{label}, seed {run['seed']}", sentence)
        for label, own in runs.items()
        for run in own
        for sentence in (*filter(None, [run["error"]]), *run["warnings"])
    )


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
            rest = f"; and {more:,} more, which ls --json lists" if more > 0 else ""
            last += f"\n  {same} in {readable.count(len(others), 'other run')}: {named}{rest}."
        yield from (*lines, last)
