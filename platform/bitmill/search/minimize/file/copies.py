"""The rounded copies of a trained network that suit a goal. Each takes seconds."""

from collections.abc import Iterator
from dataclasses import dataclass

from bitmill import readable
from bitmill.config.minimize_settings import BASELINE, MinimizeSettings
from bitmill.costs import DOWNLOAD_BYTES, LATENCY, MODEL_BYTES
from bitmill.search.minimize.changes import post_training
from bitmill.search.minimize.file.network import Network
from bitmill.search.minimize.ladder import Changes

SIZE, DOWNLOAD = MODEL_BYTES.name, DOWNLOAD_BYTES.name
FEWEST_BITS = {SIZE: 2.5, DOWNLOAD: 0.8}
"""For each weight. With fewer, a network is of no use."""
AMPLE_BITS = {SIZE: 4.2, DOWNLOAD: 2.0}
"""With these, it loses next to nothing."""

_BITS = {SIZE: (5, 4.2, 3.5, 3, 2.5), DOWNLOAD: (4, 2.8, 2, 1.5, 1.1, 0.8)}
_BITS_OF_STUDENTS = {SIZE: (4.5, 3.5), DOWNLOAD: (2.8, 2, 1.5)}
"""A student differs from the baseline by far more than its rounding does, so a few copies will do."""
_AT_EIGHT_BITS = 8.5
"""With the steps and biases."""
_SAFELY = 1.3
"""A file may be so many times as long as expected. Nearer to a limit, only a budget is sure to fit."""


@dataclass(frozen=True)
class Copy:
    name: str
    changes: Changes
    expected: dict[str, float]
    """Its costs, as far as they can be foreseen."""


def _copy(network: Network, name: str, recipe: Changes, expected: dict[str, float]) -> Copy:
    changes = post_training(network.experiment, recipe)
    if network.name == BASELINE:
        return Copy(name, changes, expected)
    own = {key: each for key, each in network.changes.items() if key != "distillation"}
    return Copy(f"{network.name}, {name}", own | changes | {"init_from": network.name}, expected)


def eight_bits(network: Network) -> Copy:
    return _copy(network, "8 bits", {"bits": 8}, {SIZE: network.bytes_at(_AT_EIGHT_BITS)})


def _within(network: Network, cost: str, budget: int) -> Copy:
    if cost == SIZE:
        name, recipe = "rounded to", {"max_bytes": budget, "max_bytes_of": "onnx"}
    else:
        name, recipe = "download of", {"max_download_bytes": budget}
    return _copy(network, f"{name} {readable.size(budget)}", recipe, {cost: budget})


def smallest_copy(network: Network, cost: str) -> Copy:
    return _within(network, cost, network.bytes_at(FEWEST_BITS[cost]))


def copies_of(
    network: Network, goal: MinimizeSettings, cost: str, gains_from_integers: bool
) -> Iterator[Copy]:
    """The dearest first. None is expected to miss a limit."""
    limits = {name: int(limit) for name, limit in goal.limits.items() if name in _BITS}
    is_lowered = cost in _BITS and not goal.seeks_accuracy
    eight = network.bytes_at(_AT_EIGHT_BITS)
    tight = {name: limit for name, limit in limits.items() if limit < _SAFELY * eight}
    is_needed = any(limit < _SAFELY * network.file_bytes for limit in limits.values())
    is_faster = gains_from_integers and LATENCY.name in (cost, *goal.limits)
    may_fit = all(limit >= eight for limit in limits.values())
    if may_fit and (is_needed or is_faster or (is_lowered and network.name == BASELINE)):
        yield eight_bits(network)
    if any(limit < network.bytes_at(FEWEST_BITS[name]) for name, limit in tight.items()):
        return
    yield from (_within(network, name, limit) for name, limit in tight.items())
    if is_lowered:
        widths = (_BITS if network.name == BASELINE else _BITS_OF_STUDENTS)[cost]
        budgets = dict.fromkeys(map(network.bytes_at, widths))
        yield from (
            _within(network, cost, each) for each in budgets if each < 0.95 * limits.get(cost, each * 2)
        )
