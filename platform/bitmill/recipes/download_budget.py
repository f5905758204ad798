"""`max_download_bytes`: the finest steps with which the gzipped ONNX file fits."""

import math
from collections.abc import Callable, Collection

from bitmill.config.errors import InputError
from bitmill.lowbit.compensation import Compensation

_LOG_HARMS = -60.0, 30.0
"""At these ends, every step is as fine or as coarse as it can be."""
_CLOSE_ENOUGH = 0.99
_MOST_TRIES = 12


def round_within(
    budget: int, compensation: Compensation, free: Collection[str], length: Callable[[], int]
) -> None:
    """`length` measures the file of the network as it then is."""
    from scipy.optimize import brentq  # It is slow to import.

    def expected(log_harm: float) -> float:
        return compensation.expected_bytes(math.exp(log_harm), free)

    def length_at(log_harm: float) -> int:
        compensation.round(math.exp(log_harm), free)
        return length()

    def expected_at(wanted: float) -> float:
        if not expected(coarse) < wanted < expected(fine):
            return fine if wanted >= expected(fine) else coarse
        return brentq(lambda each: expected(each) - wanted, fine, coarse, xtol=3e-3)

    # The answer lies between `fine` and `coarse`. Measured lengths correct the expected ones.
    (fine, coarse), aim = _LOG_HARMS, budget * (1 + _CLOSE_ENOUGH) / 2
    log_harm, last_expected, last_found = expected_at(aim), 0.0, 0
    for _ in range(_MOST_TRIES):
        if (found := length_at(log_harm)) > budget:
            fine = log_harm
        elif found < _CLOSE_ENOUGH * budget and log_harm > fine:
            coarse = log_harm
        else:
            return
        if fine == coarse:
            break
        change, growth = expected(log_harm) - last_expected, found - last_found
        last_expected, last_found = last_expected + change, found
        log_harm = expected_at(
            last_expected + (aim - found) * (change / growth if change * growth > 0 else 1)
        )
        if log_harm in {fine, coarse} - {*_LOG_HARMS}:  # That one has been tried.
            log_harm = (fine + coarse) / 2
    if (found := length_at(coarse)) > budget:
        problem = f"is too few: the graph, and all that cannot be made coarser, take {found:,} bytes."
        raise InputError(problem, "recipe.max_download_bytes")
