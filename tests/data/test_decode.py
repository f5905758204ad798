import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from bitmill.data.images import Framing
from bitmill.data.pictures.decode import BadImage, decode
from bitmill.data.pictures.framing import plain_view
from support.photos import picture, save

RED, GREY = (200, 40, 40), (100, 100, 100)


def plain(mode, colour):
    return Image.new(mode, (16, 8), colour)


@pytest.mark.parametrize(
    ("image", "file_format", "expected"),
    [
        *((plain("RGB", RED), name, RED) for name in ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")),
        (plain("RGB", RED).convert("CMYK"), "JPEG", RED),
        (plain("RGB", RED).quantize(), "PNG", RED),
        (plain("L", 100), "JPEG", GREY),
        (plain("LA", (100, 255)), "PNG", GREY),
        (plain("1", 1), "PNG", (255, 255, 255)),
        (plain("RGBA", (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (plain("I;16", 100 * 257), "PNG", GREY),
        (plain("I;16B", 100 * 257), "TIFF", GREY),
        (plain("F", 100 / 255), "TIFF", GREY),
    ],
    ids=lambda value: getattr(value, "mode", str(value)),
)
def test_any_format_and_mode_is_decoded_by_content(image, file_format, expected):
    file = save("misnamed.JPEG", image, format=file_format)
    pixels, size = decode(file, 3)
    assert (pixels.shape, pixels.dtype, size) == ((8, 16, 3), np.uint8, (8, 16))
    assert np.abs(pixels.astype(int) - expected).max() <= 3
    assert decode(file, 1)[0].shape == (8, 16, 1)


@pytest.mark.parametrize("ending", ["png", "tiff", "jpg"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (2, "FLIP_LEFT_RIGHT")]
)
def test_a_turned_photo_comes_out_upright(ending, orientation, stored):
    upright, exif = plain("RGB", GREY).resize((64, 32)), Image.Exif()
    upright.paste(RED, (0, 0, 32, 16))
    exif[0x0112] = orientation
    pixels, size = decode(save(f"a.{ending}", upright.transpose(Image.Transpose[stored]), exif=exif), 3)
    assert size == (32, 64)
    assert np.abs(pixels.astype(int) - upright).mean() < 3


@pytest.mark.filterwarnings("ignore:Image size")
def test_a_huge_image_is_refused_from_its_header():
    file = save("huge.png", Image.new("1", (10_000, 10_000)))
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(BadImage, match=r"has 10000x10000 pixels, more than data\.max_pixels"):
        decode(file, 3)


def test_values_of_an_unknown_range_are_not_guessed_at():
    with pytest.raises(BadImage, match="white level is unknown"):
        decode(save("depth.tiff", plain("F", 7.5)), 1)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(100, 75), (61, 97), (20, 30), (32, 32)])
def test_the_validation_view_is_torchvisions(size, interpolation):
    image = picture(0, size=size)
    theirs = transforms.CenterCrop(28)(
        transforms.Resize(32, transforms.InterpolationMode(interpolation))(image)
    )
    ours = plain_view(np.array(image), Framing((3, 28, 28), 32, interpolation))
    assert np.abs(ours.astype(int) - theirs).max() <= 1
