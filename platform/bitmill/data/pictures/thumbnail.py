"""A small picture for a web page."""

import base64
import io

from PIL import Image

from bitmill.data.pictures.decode import Pixels

THUMBNAIL_SIDE = 192


def thumbnail(pixels: Pixels, side: int = THUMBNAIL_SIDE) -> str:
    """As a `data:` URL."""
    picture = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[:, :, 0])
    picture.thumbnail((side, side))
    kind = "jpeg" if max(picture.size) > 32 else "png"  # JPEG's blocks would hide a tiny image.
    picture.save(content := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
