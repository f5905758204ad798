"""Whether two files show the same picture: a sketch to find such pairs, and a close look to make sure."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitmill.data import keyed
from bitmill.data.pictures.decode import Pixels
from bitmill.data.splitting.kinship import LOOK_UNIT
from bitmill.jit import kernel
from bitmill.runs.image_record import LOOK_LENGTH

Sketches = NDArray[np.uint8]
"""For each picture, its brightness in 16x16 cells, and then its two colour differences in 4x4."""

SKETCH_LENGTH = 16 * 16 + 2 * 4 * 4
SKETCHED_SIDE = 48
"""A JPEG that is decoded smaller than this gives another sketch than its copies."""
COMPARED_SIDE = 1024
"""Larger pictures are compared at this shorter side."""

# In levels of 255. Saving a photo at JPEG quality 50 stays within both.
_MOST_AT_ONE_PLACE = 8
_MOST_ON_AVERAGE = 2.5
_FACTORS = (keyed.uniform(keyed.derive("pixels"), np.arange(1024), 1)[0] * 2**32).astype(np.uint32) | 1
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _tent(cell: int, cells: int, extent: float, length: int, weights: NDArray[np.uint32]) -> tuple[int, int]:
    """Fills in the weights of a cell's pixels, and gives the first of those pixels and their number."""
    centre, reach = (cell + 0.5) * extent / cells, max(extent / cells, 1.0)
    start, end = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)
    for place in range(start, end):
        weights[place - start] = int(256 * max(1 - abs(place + 0.5 - centre) / reach, 0.0) + 0.5)
    return start, end - start


@kernel
def _resample(pixels: Pixels, extents: tuple[float, float], result: Pixels) -> None:
    """Into YCbCr, with a tent filter. Its sums are whole, so every machine gets the same."""
    (height, width, channels), (rows, columns, _) = pixels.shape, result.shape
    lines, line = pixels.reshape(height, -1), np.empty(width * channels, np.uint32)
    down = np.zeros(2 * height // rows + 4, np.uint32)
    across, spans = np.zeros((columns, 2 * width // columns + 4), np.uint32), np.empty((columns, 3), np.int64)
    for column in range(columns):
        start, count = _tent(column, columns, extents[1], width, across[column])
        spans[column] = start * channels, count, np.int64(across[column].sum())
    step = channels // 3
    for row in range(rows):
        start, count = _tent(row, rows, extents[0], height, down)
        line[:] = 0
        for tap in range(count):
            weight, source = down[tap], lines[start + tap]
            for place in range(len(line)):
                line[place] += weight * source[place]
        total = np.int64(down[:count].sum())
        for column in range(columns):
            red = green = blue = 0
            for tap in range(spans[column, 1]):
                at, share = spans[column, 0] + tap * channels, np.int64(across[column, tap])
                red += share * line[at]
                green += share * line[at + step]
                blue += share * line[at + 2 * step]
            scale = 1 / (total * spans[column, 2])
            luma = (0.299 * red + 0.587 * green + 0.114 * blue) * scale
            result[row, column, 0] = int(luma + 0.5)
            result[row, column, 1] = int(0.564 * (blue * scale - luma) + 128)
            result[row, column, 2] = int(0.713 * (red * scale - luma) + 128)


def _extents(pixels: Pixels, full_size: tuple[int, int]) -> tuple[float, float]:
    """A JPEG that was decoded at a fraction ends in a row and a column that are only partly its own."""
    height, width, _ = pixels.shape
    fraction = 2 ** round(math.log2(max(full_size) / max(height, width)))
    return min(full_size[0] / fraction, float(height)), min(full_size[1] / fraction, float(width))


def _shrunk(pixels: Pixels, full_size: tuple[int, int], height: int, width: int) -> Pixels:
    result = np.empty((height, width, 3), np.uint8)
    _resample(np.ascontiguousarray(pixels), _extents(pixels, full_size), result)
    return result


@kernel
def _sketch(
    pixels: Pixels, extents: tuple[float, float], sketch: Sketches, factors: NDArray[np.uint32]
) -> Any:
    """One kernel, since threads queue for the interpreter after each."""
    cells = np.empty((16, 16, 3), np.uint8)
    _resample(pixels, extents, cells)
    sketch[:256] = cells[:, :, 0].ravel()
    for place in range(32):
        top, left = place // 4 % 4 * 4, place % 4 * 4
        sketch[256 + place] = (cells[top : top + 4, left : left + 4, 1 + place // 16].sum() + 8) // 16
    values, digest = pixels.ravel(), np.uint64(pixels.shape[0])
    for start in range(0, len(values), len(factors)):
        part, total = values[start : start + len(factors)], np.uint32(0)
        for place in range(len(part)):
            total = np.uint32(total + factors[place] * part[place])
        digest = (digest ^ np.uint64(total)) * _MULTIPLIER
    return digest


def write_sketch(pixels: Pixels, full_size: tuple[int, int], sketch: Sketches) -> int:
    """Returns a hash of the pixels."""
    return _sketch(np.ascontiguousarray(pixels), _extents(pixels, full_size), sketch, _FACTORS)


def looks_of(sketches: Sketches) -> NDArray[np.int16]:
    """Random projections, which keep distances roughly, and are too few to draw the picture from."""
    signs = np.sign(keyed.uniform(keyed.derive("look"), np.arange(LOOK_LENGTH), SKETCH_LENGTH) - 0.5)
    sums = np.einsum("ij,jk->ik", sketches, signs.astype(np.int32))
    return (sums * LOOK_UNIT // round(SKETCH_LENGTH**0.5)).clip(-(2**15), 2**15 - 1).astype(np.int16)


def are_one_picture(*pair: tuple[Pixels, tuple[int, int]]) -> bool:
    """Whether two decoded files differ only as saving and resizing make them: a little, and mostly at edges.

    A defect, or another stroke of the pen, is a large difference in one place.
    """
    (_, first_size), (_, second_size) = pair
    common = np.minimum(first_size, second_size)
    height, width = np.ceil(common * min(1, COMPARED_SIDE / common.min())).astype(int).tolist()
    is_resized = first_size != second_size
    # JPEG keeps colour at half the size, and coarsely.
    for bands, cell in ((slice(0, 1), 2), (slice(1, 3), 6)):
        size = max(1, height // cell), max(1, width // cell)
        first, second = (_shrunk(*each, *size)[..., bands].astype(np.int32) for each in pair)
        errors = np.abs(first - second)
        spread = np.square(errors).mean()
        if not is_resized and spread > _MOST_ON_AVERAGE**2:
            return False
        if bands.start == 0 and spread > first.var() / 2:  # Nothing in it can be recognised.
            return False
        if errors.max() > _MOST_AT_ONE_PLACE:
            finer = (_shrunk(*each, size[0] * cell, size[1] * cell)[..., bands] for each in pair)
            edges = np.minimum(*(_contrast(each, cell) for each in finer))
            if (errors - edges // (4 if is_resized else 8)).max() > _MOST_AT_ONE_PLACE:
                return False
    return True


def _contrast(pixels: Pixels, cell: int) -> Pixels:
    """The range of the pixels in and around each cell."""
    from scipy.ndimage import morphological_gradient  # Slow to import.

    return morphological_gradient(pixels, (2 * cell + 1, 2 * cell + 1, 1))[
        cell // 2 :: cell, cell // 2 :: cell
    ]
