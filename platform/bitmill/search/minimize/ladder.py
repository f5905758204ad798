"""What `minimize` must know of a cost beside its record: how to lower it, and how to foresee it."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from bitmill.costs import Cost
from bitmill.data.images import ImageData
from bitmill.inference.formats.registry import PACKED
from bitmill.planning.estimates import RunEstimate
from bitmill.planning.plan import Plan
from bitmill.runs.folder import Summary

Changes = dict[str, Any]
Rungs = Iterator[tuple[str, Changes]]


@dataclass(frozen=True)
class Forecast:
    """A run before it is trained."""

    plan: Plan
    data: ImageData
    estimate: RunEstimate


class Ladder:
    cost: ClassVar[Cost]
    exports: ClassVar[bool] = False
    """Whether the answer is an exported model."""

    @abstractmethod
    def rungs(self, baseline: Forecast) -> Rungs:
        """Named changes to the baseline. Planning them tells which do not suit it.

        Of those that cost the same, the one that is quicker to train comes first. The other is tried only if
        that one loses too much.
        """

    def price(self, run: Forecast) -> float | None:
        """None if only training can tell. Each setting is then first trained once."""
        return None

    def keys_of_equal_time(self, plan: Plan) -> set[str]:
        """Of settings that differ only in these, one takes steps to be timed. Nor may `price` need any."""
        return set()

    def check_baseline(self, plan: Plan) -> None:
        """Raises an `InputError` if this experiment has none of the cost."""

    def check_setting(self, keys_naming_baseline: list[str]) -> None:
        """Raises an `InputError` if a setting would save nothing that is real."""

    def defaults(self, plan: Plan) -> Changes:
        """What a setting gets, where neither it nor the baseline says otherwise."""
        return {}

    def ending(self, run: Summary) -> str:
        """That of the form in which this run's cost was measured."""
        return PACKED.ending

    def caveats(self, baseline: Plan, answer: Plan) -> Iterator[str]:
        """What a claim of this saving depends on."""
        yield from ()
