"""Pictures that preparation makes blank, and the framing that keeps their content."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bitmill.data.images import Framing
from bitmill.data.pictures.decode import Picture, Pixels, deep_values
from bitmill.data.pictures.framing import decode_for, plain_view

FEWEST_LEVELS = 32
"""Of 256. A picture that spans fewer is faint."""
_FLAT = 16
_SHARE_THAT_DECIDES = 0.01
"""Fewer pictures are named, and do not change how all the others are prepared."""
_MOST_NAMED = 3


class Loss(IntEnum):
    NONE = 0
    RANGE = 1
    BACKGROUND = 2
    MARGIN = 3


_CAUSES = {
    Loss.RANGE: "their values keep few grey levels. Set data.value_range",
    Loss.BACKGROUND: "they are transparent, and drawn in the background's colour. Set data.background",
    Loss.MARGIN: "their content lies outside the centre. Set data.view=whole",
}


def _levels(view: Pixels) -> int:
    return max(int(np.ptp(view[..., channel])) for channel in range(view.shape[2]))


def loss_of(picture: Picture, view: Pixels, framing: Framing, max_pixels: int) -> Loss:
    """Why `view` lacks what the picture shows. Only a faint one is decoded again."""
    if _levels(view[::4, ::4]) >= FEWEST_LEVELS or (levels := _levels(view)) >= FEWEST_LEVELS:
        return Loss.NONE

    def shows_more(other: Framing) -> bool:
        pixels, _ = decode_for(picture, other, max_pixels)
        return _levels(plain_view(pixels, other)) >= max(FEWEST_LEVELS, 4 * levels)

    if levels < _FLAT and shows_more(replace(framing, view="whole")):
        return Loss.MARGIN
    if deep := deep_values(picture):
        return Loss.RANGE if deep[0] < deep[1] else Loss.NONE
    other = replace(framing, view="whole", background="white" if framing.background == "grey" else "grey")
    is_hidden = shows_more(other) and not shows_more(replace(framing, view="whole"))
    return Loss.BACKGROUND if is_hidden else Loss.NONE


def common_range(ranges: Sequence[tuple[float, float, float]]) -> list[float] | None:
    """From each picture's `deep_values`: the range of them all, if their kind's own leaves them faint."""
    low, high = min(each[0] for each in ranges), max(each[1] for each in ranges)
    return [low, high] if 0 < 255 * (high - low) / ranges[0][2] < FEWEST_LEVELS else None


def keeping_content(
    framing: Framing,
    losses: NDArray[np.uint8],
    left_open: set[str],
    value_range: Callable[[], list[float] | None],
) -> Framing:
    """With one setting changed, if the user left it open and it costs enough pictures their content."""
    common = np.bincount(losses, minlength=len(Loss)) >= max(1, _SHARE_THAT_DECIDES * len(losses))
    is_full = "value_range" in left_open and not framing.value_range
    if common[Loss.RANGE] and is_full and (ends := value_range()):
        return replace(framing, value_range=tuple(ends))
    if common[Loss.BACKGROUND] and "background" in left_open and framing.background != "grey":
        return replace(framing, background="grey")  # Both white and black ink show on it.
    if common[Loss.MARGIN] and "view" in left_open:
        return replace(framing, view="whole", resize=min(framing.shape[1:]))
    return framing


def name_blanks(losses: NDArray[np.uint8], name: Callable[[int], str]) -> list[str]:
    """A sentence for each cause."""
    sentences = []
    for loss, cause in _CAUSES.items():
        if rows := np.flatnonzero(losses == loss).tolist():
            count = f"{len(rows):,} of {len(losses):,} pictures are nearly blank once prepared"
            sentences.append(f"{count}, such as {', '.join(map(name, rows[:_MOST_NAMED]))}: {cause}.")
    return sentences
