import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from pydantic import ValidationError

from bitmill.data.augmentation import strong_on_torch
from bitmill.data.augmentation.strong_views import OPERATIONS, StrongViews


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


PILLOW = {
    "identity": lambda image, _: image,
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "brightness": lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    "colour": lambda image, factor: ImageEnhance.Color(image).enhance(factor),
    "contrast": lambda image, factor: ImageEnhance.Contrast(image).enhance(factor),
    "sharpness": lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor),
    "posterize": lambda image, bits: ImageOps.posterize(image, int(bits)),
    "solarize": ImageOps.solarize,
    "rotate": Image.Image.rotate,
    "shear-x": lambda image, slope: affine(image, 1, slope, 0, 0, 1, 0),
    "shear-y": lambda image, slope: affine(image, 1, 0, 0, slope, 1, 0),
    "translate-x": lambda image, share: affine(image, 1, 0, share * image.width, 0, 1, 0),
    "translate-y": lambda image, share: affine(image, 1, 0, 0, 0, 1, share * image.height),
}
SHAPES = [(3, 32, 32), (3, 19, 37), (1, 28, 28), (3, 300, 1), (1, 1, 9), (3, 2, 5), (3, 5, 2), (3, 1, 1)]


def some_images(count, shape):
    images = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8))
    images[0], images[1], images[2] = 0, 255, 77
    images[3], images[4] = images[3, :1].clone(), images[4] // 128 * 255  # Grey, and two levels.
    images[5::2] = images[5::2] // 3 + 40  # Dull, so that autocontrast has something to do.
    return images


def with_pillow(views, images, key):
    results = []
    for pixels, operations, amounts in zip(images, *views.steps(np.arange(len(images)), key), strict=True):
        image = Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())
        for operation, amount in zip(operations, amounts.tolist(), strict=True):
            image = PILLOW[OPERATIONS[operation]](image, amount)
        results.append(np.atleast_3d(image))
    return torch.from_numpy(np.stack(results)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_gives_pillows_bytes(name):
    views = StrongViews(operations=1, choices=(name,), cutout=0)
    for key, shape in enumerate(SHAPES):
        images = some_images(24, shape)
        assert torch.equal(views(images, np.arange(24), key), with_pillow(views, images, key)), shape


@pytest.mark.parametrize("operations", [0, 3, 16])
def test_operations_follow_one_another_as_in_pillow(operations):
    views, images = StrongViews(operations=operations, cutout=0), some_images(60, (3, 24, 31))
    assert torch.equal(views(images, np.arange(60), 1), with_pillow(views, images, 1))


@pytest.mark.parametrize(
    "settings",
    [*({"operations": 1, "choices": (name,)} for name in OPERATIONS), {}, {"operations": 0}],
    ids=str,
)
def test_the_operations_for_a_gpu_give_the_kernels_bytes(settings):
    views, samples = StrongViews(**settings), np.arange(40)
    for key, shape in enumerate([*SHAPES, (2, 20, 30), (4, 3, 3)]):
        images = some_images(40, shape)
        expected = views(images, samples, key)
        strong_on_torch.distort(images, *views.steps(samples, key), views.squares(samples, key, *shape[1:]))
        assert torch.equal(images, expected), shape


@pytest.mark.parametrize("channels", [2, 3, 5])
def test_equal_channels_are_treated_as_one_grey_channel(channels):
    views, grey, samples = StrongViews(cutout=0), some_images(100, (1, 20, 20)), np.arange(100)
    expected = views(grey, samples, 2).expand(-1, channels, -1, -1)
    assert torch.equal(views(grey.expand_as(expected), samples, 2), expected)


def test_only_rgb_has_a_colour_to_fade():
    images = some_images(8, (4, 6, 6))
    assert torch.equal(StrongViews(choices=("colour",), cutout=0)(images, np.arange(8), 0), images)


def test_a_view_depends_on_its_key_its_sample_and_its_pixels_alone():
    views, images = StrongViews(), some_images(40, (3, 20, 20))
    samples = np.array([*range(37), 2**32, 2**62, 2**63 - 1])
    together = views(images, samples, 2**64 - 1)
    for rows in (np.arange(40)[::-1].copy(), np.arange(0), *np.arange(40)[:, None]):
        assert torch.equal(views(images[rows], samples[rows], 2**64 - 1), together[rows])
    for other in (views(images, samples, 0), views(images, samples ^ 2**40, 2**64 - 1)):
        assert (other != together).flatten(1).any(1).sum() >= 38


def test_any_type_and_layout_gives_the_same_view_and_is_left_alone():
    views, images, samples = StrongViews(), some_images(20, (3, 9, 12)), np.arange(20)
    expected = views(images.clone(), samples, 3)
    for given in (
        images,
        images.contiguous(memory_format=torch.channels_last),
        images.repeat_interleave(2, 3)[..., ::2],
        images.half(),
        (images - 0.4).requires_grad_(),
        torch.where(images == 255, 300.0, images).double(),
    ):
        before = given.clone()
        assert torch.equal(views(given, samples, 3), expected)
        assert torch.equal(given, before)


@pytest.mark.parametrize("strength", [1.0, 0.25])
def test_the_published_chances_and_ranges(strength):
    operations, amounts = StrongViews(strength=strength).steps(np.arange(30_000), 0)
    pairs = np.bincount(operations[:, 0] * 14 + operations[:, 2], minlength=14 * 14)
    assert pairs / pairs.mean() == pytest.approx(1, abs=0.35)  # Independent, so repeats too.
    assert np.bincount(operations.ravel()) / operations.size == pytest.approx(1 / 14, abs=0.004)
    for names, neutral, least, most in (
        (["brightness", "colour", "contrast", "sharpness"], 1, 0.05, 0.95),
        (["posterize"], 8, 4, 8),
        (["solarize"], 256, 0, 256),
        (["rotate"], 0, -30, 30),
        (["shear-x", "shear-y", "translate-x", "translate-y"], 0, -0.3, 0.3),
    ):
        for name in names:
            full = neutral + (amounts[operations == OPERATIONS.index(name)] - neutral) / strength
            shares, even = (full - least) / (most - least), np.linspace(0, 1, 9)
            assert np.quantile(shares, even) == pytest.approx(even, abs=0.025)
            assert [shares.min(), shares.max()] == pytest.approx([0, 1], abs=0.002)


def test_only_the_choices_are_drawn():
    operations, _ = StrongViews(choices=("rotate", "equalize")).steps(np.arange(50), 0)
    assert {OPERATIONS[each] for each in operations.ravel()} == {"rotate", "equalize"}


@pytest.mark.parametrize("grey", [[125, 123, 114], [123]])
def test_the_square_is_painted_last(grey):
    views, images, samples = StrongViews(cutout=1), some_images(50, (len(grey), 10, 14)), np.arange(50)
    expected = StrongViews(cutout=0)(images, samples, 4)
    for image, (top, left, side) in zip(expected, views.squares(samples, 4, 10, 14), strict=True):
        image[:, top : top + side, left : left + side] = torch.tensor(grey).view(-1, 1, 1)
    assert torch.equal(views(images, samples, 4), expected)


def test_squares_fall_anywhere_at_up_to_half_the_shorter_side():
    top, left, side = StrongViews().squares(np.arange(30_000), 0, 32, 48).T
    assert np.bincount(side) / len(side) == pytest.approx([0] + [1 / 16] * 16, abs=0.006)
    assert (top.min(), top.max(), left.min(), left.max()) == (0, 31, 0, 47)
    assert [np.median(top + side / 2), np.median(left + side / 2)] == pytest.approx([16, 24], abs=0.6)


@pytest.mark.parametrize(
    "settings",
    [{"operations": 17}, {"choices": ()}, {"choices": ("invert",)}, {"strength": 0}, {"cutout": 1.1}],
)
def test_settings_out_of_range_are_refused(settings):
    with pytest.raises(ValidationError):
        StrongViews(**settings)


def test_each_image_needs_a_sample_number():
    with pytest.raises(ValueError, match="6 images came with 5"):
        StrongViews()(some_images(6, (3, 4, 4)), np.arange(5), 0)
