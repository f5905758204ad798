"""Any common image file as upright 8-bit pixels."""

import math
import os
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

Picture = str | os.PathLike[str] | BinaryIO | Image.Image
Pixels = NDArray[np.uint8]
"""(height, width, channels)."""

MAX_PIXELS = 80_000_000

# Told apart by content, whatever a file is called. EPS, which runs another program, is left out.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")

# `max_pixels` is checked instead, with a message that names the file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """Its text completes a sentence that begins with the file's name."""


def _open(file: Picture) -> AbstractContextManager[Image.Image]:
    if isinstance(file, Image.Image):
        return nullcontext(file)
    Image.init()
    return Image.open(file, formats=[each for each in _FORMATS if each in Image.OPEN])


def is_image(path: str) -> bool:
    try:
        with _open(path):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def decode(
    file: Picture,
    channels: int,
    max_pixels: int = MAX_PIXELS,
    shorter_side: float = math.inf,
    value_range: tuple[float, ...] | None = None,
    background: str = "white",
) -> tuple[Pixels, tuple[int, int]]:
    """The pixels, and the full height and width.

    A JPEG is decoded at a half, a quarter or an eighth if its shorter side still has `shorter_side` pixels.
    """
    try:
        with _open(file) as image:
            width, height = image.size
            if width * height > max_pixels:
                raise BadImage(f"has {width}x{height} pixels, more than data.max_pixels ({max_pixels:,})")
            # A draft would shrink the caller's own image.
            if (shrink := min(width, height) / shorter_side) >= 2 and image is not file:
                image.draft(None, (math.ceil(width / shrink), math.ceil(height / shrink)))
            stored_is_tall = height > width
            image.load()
            is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
            upright = ImageOps.exif_transpose(image) if is_turned else image
            pixels = to_pixels(upright, channels, value_range, background)
    except UnidentifiedImageError:
        raise BadImage("is not a JPEG, PNG, BMP, GIF, TIFF, WebP, PPM, JPEG 2000 or AVIF image") from None
    except BadImage:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise BadImage(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    was_turned = stored_is_tall != (pixels.shape[0] > pixels.shape[1]) and pixels.shape[0] != pixels.shape[1]
    return pixels, (width, height) if was_turned else (height, width)


def to_pixels(
    image: Image.Image,
    channels: int,
    value_range: tuple[float, ...] | None = None,
    background: str = "white",
) -> Pixels:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, value_range)
    if image.has_transparency_data:
        # Dropping alpha would turn black ink on a clear ground into an all-black image.
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    mode = "RGB" if channels == 3 else "L"
    return np.array(image if image.mode == mode else image.convert(mode)).reshape(
        image.height, image.width, channels
    )


def _white(image: Image.Image) -> float:
    return 1.0 if image.mode == "F" else 65535.0


def deep_values(picture: Picture) -> tuple[float, float, float] | None:
    """Of an image with more than 8 bits: its lowest and highest value, and the white of its kind.

    A lone pixel does not count, since sensors have dead and hot ones.
    """
    with suppress(OSError, ValueError), _open(picture) as image:
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image)
            pairs = [(each[1:], each[:-1]) for each in (values, values.T) if len(each) > 1]
            low = min(np.maximum(*pair).min() for pair in pairs)
            high = max(np.minimum(*pair).max() for pair in pairs)
            return float(low), float(high), _white(image)
    return None


def _to_eight_bits(image: Image.Image, value_range: tuple[float, ...] | None) -> Image.Image:
    """Pillow's own conversion clips at 255, which whitens a 16-bit image."""
    values, white = np.asarray(image), _white(image)
    if value_range and np.isfinite(values).all():
        return Image.fromarray(np.round(np.interp(values, value_range, (0, 255))).astype(np.uint8))
    if not (values.min() >= 0 and values.max() <= white):
        raise BadImage(
            f"has values outside 0 to {white:g}, so its white level is unknown without data.value_range"
        )
    return Image.fromarray(np.round(values * (255 / white)).astype(np.uint8))
