"""The operations of `strong_views.py`, image by image. They round as Pillow does, to give its bytes."""

import math

import numpy as np
from numpy.typing import NDArray

from bitmill.jit import kernel

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

# Places in `strong_views.OPERATIONS`. They are not imported, since numba's cache watches only this file.
AUTOCONTRAST, EQUALIZE, BRIGHTNESS, COLOUR, CONTRAST, SHARPNESS, POSTERIZE, SOLARIZE = range(1, 9)
ROTATE, SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y = range(9, 14)

# USB's square, which is CIFAR-10's mean, and its luma for images that are not RGB.
SQUARE_RGB, SQUARE_GREY = (125, 123, 114), 123
FRACTION_BITS = 16
_HALF, _THIRTEENTH = np.float32(0.5), np.float32(1 / 13)


@kernel
def _autocontrast(plane: Bytes) -> None:
    darkest, lightest = plane[0], plane[0]
    for place in range(len(plane)):
        darkest, lightest = min(darkest, plane[place]), max(lightest, plane[place])
    if darkest < lightest:
        scale = 255 / (lightest - darkest)
        for place in range(len(plane)):
            plane[place] = np.int32(plane[place] * scale - darkest * scale)


@kernel
def _equalize(plane: Bytes) -> None:
    counts, levels, lightest = np.zeros(256, np.int64), np.empty(256, np.uint8), plane[0]
    for place in range(len(plane)):
        counts[plane[place]] += 1
        lightest = max(lightest, plane[place])
    step = (len(plane) - counts[lightest]) // 255
    if step == 0:
        return
    darker = step // 2
    for level in range(256):
        levels[level] = min(int(darker / step), 255)
        darker += counts[level]
    for place in range(len(plane)):
        plane[place] = levels[plane[place]]


@kernel
def _posterize(values: Bytes, bits: int) -> None:
    kept = np.uint8(256 - (256 >> bits))
    for place in range(len(values)):
        values[place] &= kept


@kernel
def _solarize(values: Bytes, threshold: int) -> None:
    for place in range(len(values)):
        value = values[place]
        values[place] = value if value < threshold else 255 - value


@kernel
def _fill(values: Bytes, level: int) -> None:
    for place in range(len(values)):
        values[place] = level


@kernel
def _fill_grey(planes: Bytes, grey: Bytes) -> None:
    """The luma of RGB, or else the mean of the channels."""
    if len(planes) == 3:
        red, green, blue = planes[0], planes[1], planes[2]
        for place in range(len(grey)):
            grey[place] = (19595 * red[place] + 38470 * green[place] + 7471 * blue[place] + 32768) >> 16
    else:
        for place in range(len(grey)):
            total = 0
            for channel in range(len(planes)):
                total += planes[channel, place]
            grey[place] = int(total / len(planes) + 0.5)


@kernel
def _mean_level(values: Bytes) -> int:
    total = 0
    for place in range(len(values)):
        total += values[place]
    return int(total / len(values) + 0.5)


@kernel
def _fill_smooth(plane: Bytes, smooth: Bytes, width: int) -> None:
    """A pixel weighs five times as much as each of its eight neighbours. The border stays as it is."""
    # With the plane as one long row, the loop adds whole stretches of memory.
    above, beside, below, inner = plane, plane[width:], plane[2 * width :], smooth[width + 1 :]
    for place in range(len(below) - 2):
        total = above[place] + above[place + 1] + above[place + 2]
        total += beside[place] + beside[place + 1] * np.uint8(5) + beside[place + 2]
        total += below[place] + below[place + 1] + below[place + 2]
        inner[place] = np.int32(np.float32(np.int32(total)) * _THIRTEENTH + _HALF)
    for first in range(0, len(plane), width):
        smooth[first], smooth[first + width - 1] = plane[first], plane[first + width - 1]
    for column in range(width):
        smooth[column], smooth[-1 - column] = plane[column], plane[-1 - column]


@kernel
def _blend(plane: Bytes, ground: Bytes, factor: np.float32) -> None:
    """The factor is from 0 to 1, so nothing needs clamping."""
    for place in range(len(plane)):
        base = np.float32(ground[place])
        plane[place] = np.int32(base + factor * (np.float32(plane[place]) - base))


@kernel
def _enhance(planes: Bytes, operation: int, factor: np.float32, width: int, ground: Bytes) -> None:
    """Fade towards black, the image's greys, their mean, or the smoothed image."""
    if operation == COLOUR and len(planes) != 3:
        return
    if operation in (COLOUR, CONTRAST):
        _fill_grey(planes, ground)
    if operation in (BRIGHTNESS, CONTRAST):
        _fill(ground, _mean_level(ground) if operation == CONTRAST else 0)
    for channel in range(len(planes)):
        if operation == SHARPNESS:
            _fill_smooth(planes[channel], ground, width)
        _blend(planes[channel], ground, factor)


@kernel
def _fixed(value: float) -> int:
    return math.floor(value * (1 << FRACTION_BITS) + 0.5)


@kernel
def warp_of(operation: int, amount: float, height: int, width: int) -> tuple[int, ...]:
    """In fixed point, for x and then y: the first pixel's source, and its steps across and down."""
    # The point (x, y) comes from (xx x + xy y + x0, yx x + yy y + y0).
    xx, xy, x0, yx, yy, y0 = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
    if operation == ROTATE:
        xx = yy = math.cos(math.radians(amount))
        yx = math.sin(math.radians(amount))
        xy = -yx
        x0, y0 = (width - xx * width - xy * height) / 2, (height - yx * width - yy * height) / 2
    elif operation == SHEAR_X:
        xy = amount
    elif operation == SHEAR_Y:
        yx = amount
    elif operation == TRANSLATE_X:
        x0 = math.floor(amount * width + 0.5)  # Pillow shifts without fixed point, which would move ties.
    elif operation == TRANSLATE_Y:
        y0 = math.floor(amount * height + 0.5)
    x_start, y_start = _fixed(x0 + (xx + xy) / 2), _fixed(y0 + (yx + yy) / 2)
    return x_start, _fixed(xx), _fixed(xy), y_start, _fixed(yx), _fixed(yy)


@kernel
def _fill_sources(sources: NDArray[np.uint32], operation: int, amount: float, width: int) -> None:
    """For each pixel of a warped plane, the nearest one of the original, or the place after its last."""
    height = len(sources) // width
    x_start, x_across, x_down, y_start, y_across, y_down = warp_of(operation, amount, height, width)
    for row in range(height):
        for column in range(width):
            x = (x_start + row * x_down + column * x_across) >> FRACTION_BITS
            y = (y_start + row * y_down + column * y_across) >> FRACTION_BITS
            is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            sources[np.uint64(row * width + column)] = y * width + x if is_inside else len(sources)


@kernel
def _gather(plane: Bytes, sources: NDArray[np.uint32], original: Bytes) -> None:
    for place in range(len(plane)):
        original[place] = plane[place]
    original[len(plane)] = 0  # A black pixel for all that come from outside, which saves a branch.
    for place in range(len(plane)):
        plane[place] = original[sources[place]]


@kernel
def distort(images: Bytes, operations: Integers, amounts: NDArray[np.float64], squares: Integers) -> None:
    """In place."""
    count, channels, height, width = images.shape
    area = height * width
    scratch, sources = np.empty(area + 1, np.uint8), np.empty(area, np.uint32)
    batch = images.reshape(count, channels, area)
    for sample in range(count):
        planes = batch[sample]
        for step in range(operations.shape[1]):
            operation, amount = operations[sample, step], amounts[sample, step]
            if BRIGHTNESS <= operation <= SHARPNESS:
                _enhance(planes, operation, np.float32(amount), width, scratch[:area])
                continue
            if operation >= ROTATE:
                _fill_sources(sources, operation, amount, width)
            for channel in range(channels):
                if operation == AUTOCONTRAST:
                    _autocontrast(planes[channel])
                elif operation == EQUALIZE:
                    _equalize(planes[channel])
                elif operation == POSTERIZE:
                    _posterize(planes[channel], int(amount))
                elif operation == SOLARIZE:
                    _solarize(planes[channel], math.ceil(amount))
                elif operation >= ROTATE:
                    _gather(planes[channel], sources, scratch)
        top, left, side = squares[sample, 0], squares[sample, 1], squares[sample, 2]
        for channel in range(channels):
            level = SQUARE_RGB[channel] if channels == 3 else SQUARE_GREY
            for row in range(top, min(top + side, height)):
                for column in range(left, min(left + side, width)):
                    images[sample, channel, row, column] = level
