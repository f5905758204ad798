"""Whether two files show the same picture: a sketch to find such pairs, and a close look to make sure."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bitmill.data import keyed
from bitmill.data.kinship import LOOK_UNIT
from bitmill.data.photos.decode import Pixels
from bitmill.runs.image_record import LOOK_LENGTH

Sketches = NDArray[np.uint8]
"""For each picture, its brightness in 16x16 cells, and then its two colour differences in 4x4."""

SKETCH_LENGTH = 16 * 16 + 2 * 4 * 4
SKETCHED_SIDE = 48
"""A JPEG that is decoded smaller than this gives another sketch than its copies."""
COMPARED_SIDE = 768
"""Larger pictures are compared at this shorter side."""

# In levels of 255. Saving a photo at JPEG quality 50 stays within both.
_MOST_AT_ONE_PLACE = 8
_MOST_ON_AVERAGE = 2.5


def _image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])


def _shrunk(pixels: Pixels, full_size: tuple[int, int], size: tuple[int, int]) -> Image.Image:
    """In YCbCr. Sizes are height and width."""
    # A JPEG that was decoded at a fraction ends in a row and a column that are only partly its own.
    fraction = 2 ** round(np.log2(max(full_size) / max(pixels.shape[:2])))
    height, width = (min(full / fraction, has) for full, has in zip(full_size, pixels.shape, strict=False))
    small = _image(pixels).resize(
        size[::-1], Image.Resampling.BILINEAR, (0, 0, width, height), reducing_gap=4
    )
    return small.convert("YCbCr")


def sketch(pixels: Pixels, full_size: tuple[int, int]) -> Sketches:
    small = _shrunk(pixels, full_size, (16, 16))
    colours = small.reduce(4).tobytes()
    return np.frombuffer(small.tobytes()[::3] + colours[1::3] + colours[2::3], np.uint8)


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
    images = [_shrunk(*each, (height, width)) for each in pair]
    is_resized = first_size != second_size
    # JPEG keeps colour at half the size, and coarsely.
    for bands, cell in ((slice(0, 1), 2), (slice(1, 3), 6)):
        size = (max(1, width // cell), max(1, height // cell))
        first, second = (
            np.asarray(each.resize(size, Image.Resampling.BILINEAR), np.int16) for each in images
        )
        errors = np.abs(first - second)[..., bands]
        spread = np.square(errors, dtype=np.int32).mean()
        if not is_resized and spread > _MOST_ON_AVERAGE**2:
            return False
        if bands.start == 0 and spread > first[..., 0].var() / 2:  # Nothing in it can be recognised.
            return False
        if errors.max() > _MOST_AT_ONE_PLACE:
            edges = np.minimum(*(_contrast(each, size)[..., bands] for each in images))
            if (errors - edges // (4 if is_resized else 8)).max() > _MOST_AT_ONE_PLACE:
                return False
    return True


def _contrast(image: Image.Image, size: tuple[int, int]) -> NDArray[np.uint8]:
    """The range of the pixels in and around each cell."""
    from scipy.ndimage import morphological_gradient  # Slow to import.

    reach = 2 * round(image.width / size[0]) + 1
    ranges = morphological_gradient(np.asarray(image), (reach, reach, 1))
    return np.asarray(Image.fromarray(ranges).resize(size, Image.Resampling.NEAREST))
