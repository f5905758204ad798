"""Drawing fractals and backgrounds. Randomness comes from a stream: a key in an array of one.

They share a file because numba's cache does not notice a change in another one.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bitmill.jit import kernel

Floats = NDArray[np.float64]
Plane = NDArray[np.float32]
Pixels = NDArray[np.uint8]
Stream = NDArray[np.uint64]
Box = tuple[float, float, float, float]
"""Top, left, bottom and right."""

_JITTER_TRIES = 4
_CHOICE_BITS = 16
_SMALLEST_SPAN = 1e-6


@kernel
def _bits(stream: Stream) -> np.uint64:
    """The next output of SplitMix64."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = stream[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _uniform(stream: Stream, low: float, high: float) -> float:
    return low + (high - low) * (np.int64(_bits(stream) >> np.uint64(11)) * 2.0**-53)


@kernel
def _largest_stretch(affine: Floats) -> float:
    a, b, c, d = affine[0, 0], affine[0, 1], affine[1, 0], affine[1, 1]
    return (math.sqrt((a + d) ** 2 + (c - b) ** 2) + math.sqrt((a - d) ** 2 + (c + b) ** 2)) / 2


@kernel
def jittered(system: Floats, stream: Stream) -> Floats:
    """With one map scaled a little, unless that keeps making it stretch."""
    changed = system.copy()
    for _ in range(_JITTER_TRIES):
        place, factor = int(_uniform(stream, 0, len(system))), _uniform(stream, 0.8, 1.1)
        if _largest_stretch(system[place]) * factor <= 1:
            for row in range(2):
                for column in range(3):
                    changed[place, row, column] *= factor
            break
    return changed


@kernel
def _thresholds(system: Floats) -> NDArray[np.int64]:
    """A random number above so many of them picks that map, in proportion to the area that it keeps."""
    running, total = np.empty(len(system)), 0.0
    for place in range(len(system)):
        own = system[place]
        total += abs(own[0, 0] * own[1, 1] - own[0, 1] * own[1, 0])
        running[place] = total
    thresholds = np.empty(len(system) - 1, np.int64)
    for place in range(len(thresholds)):
        share = running[place] / total if total > 0 else (place + 1) / len(system)
        thresholds[place] = int(share * 2**_CHOICE_BITS + 0.5)
    return thresholds


@kernel
def iterate(system: Floats, count: int, stream: Stream) -> tuple[Plane, Box]:
    """The chaos game's points, from the first map's fixed point on, and the box around them."""
    draws = np.empty(count // 4 + 1, np.uint64)
    for place in range(len(draws)):
        draws[place] = _bits(stream)
    numbers, choices = draws.view(np.uint16), np.zeros(count, np.uint8)
    for threshold in _thresholds(system):
        for place in range(count):
            choices[place] += numbers[place] >= threshold
    first = system[0]
    a, b, c, d = 1 - first[0, 0], -first[0, 1], -first[1, 0], 1 - first[1, 1]
    x = y = 0.0
    if abs(a * d - b * c) > 1e-9:
        x = (d * first[0, 2] - b * first[1, 2]) / (a * d - b * c)
        y = (a * first[1, 2] - c * first[0, 2]) / (a * d - b * c)
    points, top, left, bottom, right = np.empty((2, count), np.float32), x, y, x, y
    for place in range(count):
        pick = choices[place]
        x, y = (
            system[pick, 0, 0] * x + system[pick, 0, 2] + system[pick, 0, 1] * y,
            system[pick, 1, 0] * x + system[pick, 1, 2] + system[pick, 1, 1] * y,
        )
        points[0, place], points[1, place] = x, y
        top, left, bottom, right = min(top, x), min(left, y), max(bottom, x), max(right, y)
    return points, (top, left, bottom, right)


@kernel
def _histogram(points: Plane, box: Box, side: int) -> NDArray[np.int32]:
    """Over the box, stretched to a square, with an empty border of one cell."""
    top, left, bottom, right = box
    down = np.float32((side - 1) / (bottom - top if bottom - top > _SMALLEST_SPAN else 1.0))
    across = np.float32((side - 1) / (right - left if right - left > _SMALLEST_SPAN else 1.0))
    cells, zero, last = np.empty(points.shape[1], np.uint32), np.float32(0), np.float32(side - 1)
    for place in range(len(cells)):
        row = np.int32(min(max((points[0, place] - np.float32(top)) * down, zero), last))
        column = np.int32(min(max((points[1, place] - np.float32(left)) * across, zero), last))
        cells[place] = np.int32(row * np.int32(side + 2)) + column + np.int32(side + 3)
    counts = np.zeros((side + 2) ** 2, np.int32)
    for cell in cells:
        counts[cell] += 1
    return counts.reshape(side + 2, side + 2)


@kernel
def render(system: Floats, count: int, side: int, stream: Stream) -> Plane:
    """The density of a jittered system's stamped points, with a maximum of 1."""
    points, box = iterate(jittered(system, stream), count, stream)
    counts = _histogram(points, box, side)
    density, most = np.zeros((side, side), np.float32), np.float32(0)
    while most == 0:  # A stamp may be empty, or fall off the grid.
        stamp = int(_uniform(stream, 0, 512))
        for cell in range(9):
            if stamp >> cell & 1:
                for row in range(side):
                    target, source = density[row], counts[row + cell // 3, cell % 3 :]
                    for column in range(side):
                        target[column] += source[column]
        for value in density.ravel():
            most = max(most, value)
    density /= most
    return density


@kernel
def _palette(saturation: float, value: float) -> Plane:
    """By hue, which counts in steps of two degrees."""
    colours = np.empty((256, 3), np.float32)
    for hue in range(256):
        sixths = (2 * hue % 360) / 60
        # How much saturation takes from red, green and blue.
        for channel, fading in enumerate((2 - abs(sixths - 3), abs(sixths - 2) - 1, abs(sixths - 4) - 1)):
            colours[hue, channel] = value * (1 - saturation * min(max(fading, 0.0), 1.0))
    return colours


@kernel
def coloured(density: Plane, hue_shift: float, stream: Stream) -> Plane:
    """Transposed and flipped at random, and black where there are no points. Values go to 255."""
    coins = int(_uniform(stream, 0, 8))
    transposes, flips_rows, flips_columns = coins & 1, coins & 2, coins & 4
    palette, side = _palette(_uniform(stream, 0.3, 1), 255 * _uniform(stream, 0.5, 1)), len(density)
    picture = np.zeros((side, side, 3), np.float32)
    for row in range(side):
        for column in range(side):
            down = side - 1 - row if flips_rows else row
            across = side - 1 - column if flips_columns else column
            level = density[across, down] if transposes else density[down, across]
            if level > 0:
                hue = int(255 * level + hue_shift) & 255
                for channel in range(3):
                    picture[row, column, channel] = palette[hue, channel]
    return picture


@kernel
def paste(canvas: Pixels, picture: Plane, stream: Stream) -> int:
    """Resize bilinearly to a random size, and lay it over a random place. Returns the pixels it covers."""
    size, side = len(canvas), len(picture)
    extent = max(2, int(size * _uniform(stream, 0.45, 0.75)))
    margin = extent // 4
    top = math.floor(_uniform(stream, -margin, size - extent + margin))
    left = math.floor(_uniform(stream, -margin, size - extent + margin))
    before, shares = np.empty(extent, np.uint32), np.empty(extent, np.float32)
    for place in range(extent):
        position = min(max((place + 0.5) * side / extent - 0.5, 0.0), side - 1.0)
        before[place] = min(int(position), side - 2)
        shares[place] = position - before[place]
    lines, line, covered = picture.reshape(side, 3 * side), np.empty(3 * side, np.float32), 0
    for row in range(max(0, -top), min(extent, size - top)):
        upper, lower, target = lines[before[row]], lines[before[row] + 1], canvas[top + row]
        for place in range(3 * side):
            line[place] = upper[place] + shares[row] * (lower[place] - upper[place]) + np.float32(0.5)
        for column in range(max(0, -left), min(extent, size - left)):
            start, share = 3 * before[column], shares[column]
            red = line[start] + share * (line[start + 3] - line[start])
            green = line[start + 1] + share * (line[start + 4] - line[start + 1])
            blue = line[start + 2] + share * (line[start + 5] - line[start + 2])
            if max(red, green, blue) >= 1:
                target[left + column, 0], target[left + column, 1] = red, green
                target[left + column, 2] = blue
                covered += 1
    return covered


@kernel
def diamond_square(size: int, stream: Stream) -> Floats:
    """Heights on a grid whose side is the next power of two, plus one."""
    last = 1
    while last < size:
        last *= 2
    heights = np.empty((last + 1, last + 1))
    for row in (0, last):
        for column in (0, last):
            heights[row, column] = _uniform(stream, 0, 1)
    damping, noise, step = math.exp(-_uniform(stream, 0.4, 0.8)), 0.5, last // 2
    while step:
        for row in range(step, last, 2 * step):
            above, below = heights[row - step], heights[row + step]
            for column in range(step, last, 2 * step):
                total = (
                    above[column - step] + above[column + step] + below[column - step] + below[column + step]
                )
                heights[row, column] = total / 4 + _uniform(stream, -noise, noise)
        for row in range(0, last + 1, step):
            above = heights[row - step if row else last - step]
            below, own = heights[row + step if row < last else step], heights[row]
            for column in range(0 if row // step % 2 else step, last + 1, 2 * step):
                beside = (
                    own[column - step if column else last - step]
                    + own[column + step if column < last else step]
                )
                own[column] = (above[column] + below[column] + beside) / 4 + _uniform(stream, -noise, noise)
        noise, step = noise * damping, step // 2
    return heights


@kernel
def paint_background(canvas: Pixels, stream: Stream) -> None:
    heights, pure = diamond_square(len(canvas), stream), _palette(1.0, 1.0)
    hue_slope, hue_start = _uniform(stream, 0.25, 1), _uniform(stream, 0, 1)
    saturation_slope, saturation_start = _uniform(stream, 0.1, 0.3), _uniform(stream, 0.4, 0.6)
    value_slope, value_start = _uniform(stream, 0.3, 0.6), _uniform(stream, 0.4, 0.6)
    for row in range(len(canvas)):
        for column in range(len(canvas)):
            height = heights[row, column]
            hue = math.floor(255 * (height * hue_slope + hue_start)) & 255
            saturation = min(max(height * saturation_slope + saturation_start, 0.0), 1.0)
            value = 255 * min(max(height * value_slope + value_start, 0.0), 1.0)
            for channel in range(3):
                canvas[row, column, channel] = value * (1 - saturation * (1 - pure[hue, channel])) + 0.5


@kernel
def soften(canvas: Pixels, sigma: float) -> None:
    """A 3x3 Gaussian blur with mirrored edges."""
    size, falloff = len(canvas), math.exp(-0.5 / sigma**2)
    middle, outer = np.float32(1 / (1 + 2 * falloff)), np.float32(falloff / (1 + 2 * falloff))
    target = canvas.reshape(size, 3 * size)
    source, line = target.copy(), np.empty(3 * size + 6, np.float32)
    for row in range(size):
        above, own, below = source[abs(row - 1)], source[row], source[row + 1 if row + 1 < size else size - 2]
        for place in range(3 * size):
            line[place + 3] = middle * own[place] + outer * (
                np.float32(above[place]) + np.float32(below[place])
            )
        for channel in range(3):
            line[channel], line[3 * size + 3 + channel] = line[6 + channel], line[3 * size - 3 + channel]
        out = target[row]
        for place in range(3 * size):
            out[place] = middle * line[place + 3] + outer * (line[place] + line[place + 6]) + np.float32(0.5)


@kernel
def soften_half(canvas: Pixels, stream: Stream) -> None:
    if _uniform(stream, 0, 1) < 0.5:
        soften(canvas, _uniform(stream, 0.5, 2))
