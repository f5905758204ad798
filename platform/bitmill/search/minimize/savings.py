"""When two costs differ."""

_SAME_COST = 0.97


def is_cheaper(cost: float, other: float) -> bool:
    """By more than a file's header, or the noise of a timing, can explain."""
    return 0 < cost < _SAME_COST * other
