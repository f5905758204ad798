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

    def expected_at(wanted: float) -> float:
        if not expected(coarse) < wanted < expected(fine):
            return fine if wanted >= expected(fine) else coarse
        return brentq(lambda each: expected(each) - wanted, fine, coarse, xtol=1e-3)

    # The answer lies between `fine` and `coarse`. Measured lengths correct the expected ones.
    (fine, coarse), aim, fits = _LOG_HARMS, budget * (1 + _CLOSE_ENOUGH) / 2, False
    log_harm, tried = expected_at(aim), list[tuple[float, int]]()
    while True:
        compensation.round(math.exp(log_harm), free)
        tried.append((expected(log_harm), found := length()))
        if found <= budget and (found >= _CLOSE_ENOUGH * budget or log_harm == _LOG_HARMS[0]):
            return
        if found > budget and log_harm == _LOG_HARMS[1]:
            problem = f"is too few: the graph and the numbers beside the weights take {found:,} bytes."
            raise InputError(problem, "recipe.max_download_bytes")
        fine, coarse, fits = (log_harm, coarse, fits) if found > budget else (fine, log_harm, True)
        if len(tried) >= _MOST_TRIES and fits:
            return compensation.round(math.exp(coarse), free)
        (before, before_found), (now, _) = tried[-2:] if tried[1:] else ((0, 0), tried[0])
        slope = (now - before) / (found - before_found) if (now - before) * (found - before_found) > 0 else 1
        log_harm = expected_at(now + slope * (aim - found)) if len(tried) < _MOST_TRIES else coarse
        if log_harm not in _LOG_HARMS and not fine < log_harm < coarse:
            log_harm = (fine + coarse) / 2
