import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from bitmill.data.augmentation.views import Views, vary, vary_with_torch


def with_torchvision(image, own, blur_size):
    image = image / 255
    adjustments = [reference.adjust_brightness, reference.adjust_contrast, reference.adjust_saturation]
    for operation in own["order"] if own["jitters"] else ():
        if operation == 3:
            image = reference.adjust_hue(image, own["turn"])
        else:
            image = adjustments[operation](image, own["factors"][operation])
    if own["is_grey"]:
        image = reference.rgb_to_grayscale(image, len(image))
    if own["sigma"]:
        image = reference.gaussian_blur(image, blur_size, float(own["sigma"]))
    return 255 * (reference.horizontal_flip(image) if own["flips"] else image)


@pytest.mark.parametrize("implementation", [vary, vary_with_torch])
@pytest.mark.parametrize(
    ("shape", "blur_size", "fitting"), [((3, 14, 17), 13, 13), ((1, 9, 8), 5, 5), ((3, 4, 4), 13, 7)]
)
def test_views_match_torchvisions_operations(implementation, shape, blur_size, fitting):
    images = torch.randint(
        0, 256, (150, *shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    images[:10], images[10:20] = images[:10, :1], images[10:20] // 128 * 255  # Greys, and tied channels.
    variations = Views(hue=0.5, jitter=0.8).variations(np.arange(150), key=1)
    theirs = torch.stack([with_torchvision(*each, fitting) for each in zip(images, variations, strict=True)])
    for given in (images, images.contiguous(memory_format=torch.channels_last), images.float()):
        torch.testing.assert_close(implementation(given, variations, blur_size), theirs, rtol=0, atol=0.02)


def test_other_numbers_of_channels_get_brightness_and_contrast_on_any_device():
    images, variations = torch.rand(40, 5, 6, 6) * 255, Views().variations(np.arange(40), key=2)
    torch.testing.assert_close(
        vary(images, variations, 5), vary_with_torch(images, variations, 5), rtol=0, atol=0.01
    )


def test_the_published_chances_and_ranges():
    drawn = Views().variations(np.arange(20_000), key=0)
    shares = [
        drawn["jitters"].mean(),
        drawn["is_grey"].mean(),
        (drawn["sigma"] > 0).mean(),
        drawn["flips"].mean(),
    ]
    assert shares == pytest.approx([0.8, 0.2, 0.5, 0.5], abs=0.015)
    for values, limits in (
        (drawn["factors"], [0.6, 1.4]),
        (drawn["turn"], [-0.1, 0.1]),
        (drawn["sigma"][drawn["sigma"] > 0], [0.1, 2]),
    ):
        assert [values.min(), values.max()] == pytest.approx(limits, abs=0.002)
    assert len(np.unique(drawn["order"], axis=0)) == 24


def test_each_operation_can_be_turned_off():
    images = torch.rand(30, 3, 6, 6) * 255
    plain = Views(jitter_chance=0, grey_chance=0, blur_chance=0, flip=False).variations(np.arange(30), 0)
    assert torch.equal(vary(images, plain, 5), images)
