"""Augmentation on a CPU, image by image. `colour.py` and `crops.py` have the same for other devices."""

import math

import numpy as np
from numpy.typing import NDArray

from bitmill.jit import kernel, summing_kernel

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Parameters = NDArray[np.float64]

# Python's own numbers would turn the arithmetic into float64, at half the speed.
_RED, _GREEN, _BLUE = np.float32(0.2989), np.float32(0.587), np.float32(0.114)
_ZERO, _ONE, _TWO, _THREE, _FOUR, _SIX, _WHITE, _TINY = np.array([0, 1, 2, 3, 4, 6, 255, 1e-6], np.float32)
_FAINTEST_TAP = 1e-7


@kernel
def _taps(start: float, length: float, side: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]:
    """For each pixel of a stretched span: its two neighbours, and the share of the second."""
    first, second, shares = np.empty(side, np.uint32), np.empty(side, np.uint32), np.empty(side, np.float32)
    for place in range(side):
        position = min(max(start * side + (place + 0.5) * length - 0.5, 0.0), side - 1.0)
        first[place], second[place] = int(position), min(int(position) + 1, side - 1)
        shares[place] = position - int(position)
    return first, second, shares


@kernel
def resized_crop(images: NDArray[np.uint8], boxes: Parameters) -> Floats:
    count, channels, height, width = images.shape
    views, stretched = np.empty(images.shape, np.float32), np.empty((height, width), np.float32)
    for sample in range(count):
        above, below, down = _taps(boxes[sample, 0], boxes[sample, 2], height)
        before, after, across = _taps(boxes[sample, 1], boxes[sample, 3], width)
        for channel in range(channels):
            plane, view = images[sample, channel], views[sample, channel]
            for row in range(above[0], below[height - 1] + 1):
                for column in range(width):
                    left = np.float32(plane[row, before[column]])
                    stretched[row, column] = left + across[column] * (
                        np.float32(plane[row, after[column]]) - left
                    )
            for row in range(height):
                upper, lower, share = above[row], below[row], down[row]
                for column in range(width):
                    top = stretched[upper, column]
                    view[row, column] = top + share * (stretched[lower, column] - top)
    return views


@kernel
def _fill_grey(planes: Floats, grey: Floats) -> None:
    if len(planes) == 3:
        red, green, blue = planes[0], planes[1], planes[2]
        for place in range(len(grey)):
            grey[place] = _RED * red[place] + _GREEN * green[place] + _BLUE * blue[place]
    else:
        share = np.float32(1 / len(planes))
        grey[:] = 0
        for channel in range(len(planes)):
            for place in range(len(grey)):
                grey[place] += share * planes[channel, place]


@summing_kernel
def _mean(values: Floats) -> float:
    total = 0.0
    for place in range(len(values)):
        total += values[place]
    return total / len(values)


@kernel
def _scale(values: Floats, factor: np.float32, offset: np.float32) -> None:
    for place in range(len(values)):
        values[place] = min(max(values[place] * factor + offset, _ZERO), _WHITE)


@kernel
def _saturate(plane: Floats, grey: Floats, factor: np.float32) -> None:
    for place in range(len(plane)):
        plane[place] = min(max(plane[place] * factor + grey[place] * (_ONE - factor), _ZERO), _WHITE)


@kernel
def _shift_hue(red: Floats, green: Floats, blue: Floats, sixths: np.float32) -> None:
    for place in range(len(red)):
        r, g, b = red[place], green[place], blue[place]
        top, bottom = max(max(r, g), b), min(min(r, g), b)
        chroma = top - bottom
        away = (g + b + top - r - _TWO * bottom) / max(chroma, _TINY)
        hue = (away if g >= b else -away) + sixths
        hue = hue + _SIX if hue < _ZERO else hue
        red[place] = top - chroma * min(max(_TWO - abs(hue - _THREE), _ZERO), _ONE)
        green[place] = top - chroma * min(max(abs(hue - _TWO) - _ONE, _ZERO), _ONE)
        blue[place] = top - chroma * min(max(abs(hue - _FOUR) - _ONE, _ZERO), _ONE)


@kernel
def _jitter(planes: Floats, grey: Floats, factors: Parameters, turn: float, order: NDArray[np.int64]) -> None:
    for operation in order:
        if operation == 0:
            _scale(planes.reshape(-1), np.float32(factors[0]), _ZERO)
        elif operation == 1:
            _fill_grey(planes, grey)
            _scale(planes.reshape(-1), np.float32(factors[1]), np.float32(_mean(grey) * (1 - factors[1])))
        elif operation == 2 and len(planes) == 3:
            _fill_grey(planes, grey)
            for channel in range(3):
                _saturate(planes[channel], grey, np.float32(factors[2]))
        elif operation == 3 and len(planes) == 3 and turn != 0:
            _shift_hue(planes[0], planes[1], planes[2], np.float32(6 * turn))


@kernel
def _convolve(source: Floats, target: Floats, taps: Floats, stride: int, length: int) -> None:
    """`taps` go from the middle outwards."""
    reach = len(taps) - 1
    middle, weight = source[reach * stride :], taps[0]
    for place in range(length):
        target[place] = weight * middle[place]
    for away in range(1, reach + 1):
        before, after, weight = (
            source[(reach - away) * stride :],
            source[(reach + away) * stride :],
            taps[away],
        )
        for place in range(length):
            target[place] += weight * (before[place] + after[place])


@kernel
def _blur(planes: Floats, sigma: float, size: int, padded: Floats, half_done: Floats) -> None:
    """With a padded plane as one long row, both passes add whole stretches of memory."""
    _, height, width = planes.shape
    reach = min(size // 2, height - 1, width - 1, int(sigma * math.sqrt(-2 * math.log(_FAINTEST_TAP))))
    taps, total, span = np.empty(reach + 1, np.float32), -1.0, width + 2 * reach
    for away in range(reach + 1):
        taps[away] = math.exp(-0.5 * (away / sigma) ** 2)
        total += 2 * taps[away]
    taps /= np.float32(total)
    grid = padded[: (height + 2 * reach) * span].reshape(-1, span)
    for channel in range(len(planes)):
        for row in range(len(grid)):
            source = np.uint32(height - 1 - abs(height - 1 - abs(row - reach)))
            for column in range(width):
                grid[row, np.uint32(reach + column)] = planes[channel, source, column]
            for away in range(1, reach + 1):
                grid[row, reach - away] = planes[channel, source, away]
                grid[row, reach + width - 1 + away] = planes[channel, source, width - 1 - away]
        _convolve(padded, half_done, taps, span, height * span)
        _convolve(half_done, padded, taps, 1, height * span - 2 * reach)
        for row in range(height):
            for column in range(width):
                planes[channel, row, column] = grid[row, column]


@kernel
def _mirror(rows: Floats) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        for left in range(width // 2):
            right = np.uint32(width - 1 - left)
            rows[row, left], rows[row, right] = rows[row, right], rows[row, left]


@kernel
def vary(
    images: Floats,
    jitters: Flags,
    factors: Parameters,
    turns: Parameters,
    orders: NDArray[np.int64],
    is_grey: Flags,
    sigmas: Parameters,
    flips: Flags,
    blur_size: int,
) -> None:
    """In place. The parameters are the fields of `views.VARIATION`."""
    count, channels, height, width = images.shape
    grey = np.empty(height * width, np.float32)
    scratch = np.empty((2, (height + blur_size) * (width + blur_size)), np.float32)
    for sample in range(count):
        image = images[sample]
        planes = image.reshape(channels, -1)
        if jitters[sample]:
            _jitter(planes, grey, factors[sample], turns[sample], orders[sample])
        turns_grey = is_grey[sample] and channels == 3
        if turns_grey:
            _fill_grey(planes, grey)
            image = grey.reshape(1, height, width)
        if sigmas[sample] > 0:
            _blur(image, sigmas[sample], blur_size, scratch[0], scratch[1])
        if flips[sample]:
            _mirror(image.reshape(-1, width))
        for channel in range(channels if turns_grey else 0):
            for place in range(len(grey)):
                planes[channel, place] = grey[place]
