import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from bitmill.data import keyed
from bitmill.data.arrays.split import ArraySplit
from bitmill.data.augmentation.augment import Augment
from bitmill.data.augmentation.crops import (
    crop_boxes,
    mirror_in_place,
    resized_crop,
    resized_crop_with_torch,
    shifted_crop,
)
from bitmill.data.augmentation.views import Views
from bitmill.data.images import Crop, Normalization
from bitmill.data.loader import make_batch

IMAGES = torch.randint(1, 256, (400, 3, 8, 12), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
SPLIT = ArraySplit.of(IMAGES, torch.zeros(400, dtype=torch.long))
EVERY = np.arange(400)


def test_keyed_numbers_never_change():
    # The first outputs of SplitMix64 from the state 0.
    assert keyed._splitmix64(np.uint64(0), np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert keyed.permutation(keyed.derive("order", 0, 0), 8).tolist() == [6, 0, 2, 3, 4, 7, 1, 5]


def test_keyed_numbers_are_uniform_and_uncorrelated():
    draws = keyed.uniform(keyed.derive("test"), np.arange(20_000), 3)
    assert np.abs(np.sort(draws[0]) - np.linspace(0, 1, 20_000)).max() < 0.015
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[1], 1)]) - np.eye(5)).max() < 0.03


@pytest.mark.parametrize(
    "augment",
    [Augment(crop_padding=2, flip=True), Augment(min_area=0.3), Augment(auto_augment="cifar10"), Views()],
)
def test_a_sample_is_augmented_alike_in_any_batch(augment):
    def augmented(samples, key):
        batch = make_batch(SPLIT, samples, augment.sampling(key))
        return (augment(batch, key, 5)[1] if isinstance(augment, Views) else batch.images).float()

    whole, some = augmented(EVERY, 1), np.array([7, 3, 311])
    assert torch.allclose(augmented(some, 1), whole[some], atol=1e-3)
    assert not torch.equal(augmented(EVERY, 2), whole)
    assert whole.min() >= 0 and whole.max() <= 255.001


def test_shifted_crop_matches_torchvision():
    top, left = np.array([0, 4, 1]), np.array([3, 0, 4])
    for image, crop, y, x in zip(IMAGES, shifted_crop(IMAGES[:3], 2, top, left), top, left, strict=False):
        assert torch.equal(crop, reference.crop(reference.pad(image, [2]), int(y), int(x), 8, 12))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_mirroring_and_normalising_ignore_the_layout(layout):
    images = IMAGES[:2].clone(memory_format=layout)
    mirror_in_place(images, np.array([False, True]))
    assert torch.equal(images, torch.stack([IMAGES[0], IMAGES[1].flip(2)]))
    mean, std = (0.1, 0.5, 0.9), (0.2, 0.3, 0.4)
    assert torch.allclose(
        Normalization(mean, std)(images), reference.normalize(images / 255, mean, std), atol=1e-5
    )


def test_every_crop_and_flip_occurs():
    def augmented(**settings):
        same = ArraySplit.of(IMAGES[:1].expand(400, -1, -1, -1), SPLIT.labels)
        return make_batch(same, EVERY, Augment(**settings).sampling(0)).images

    assert len(augmented(crop_padding=1, flip=True).unique(dim=0)) == 3 * 3 * 2
    assert len(augmented(crop_padding=1).unique(dim=0)) == 3 * 3
    assert 160 < (augmented(flip=True) == IMAGES[0].flip(2)).flatten(1).all(1).sum() < 240


def test_resized_crop_matches_torchvision_inside_the_box():
    ours = resized_crop(IMAGES[:1], np.array([[2 / 8, 3 / 12, 4 / 8, 6 / 12]]))
    theirs = reference.resized_crop(IMAGES[:1].float(), 2, 3, 4, 6, [8, 12], antialias=False)
    assert torch.allclose(ours[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1], atol=1e-2)


def test_a_cpus_crops_are_those_of_other_devices():
    boxes = crop_boxes(Crop(0, 0.05), EVERY, 8 / 12)
    assert torch.allclose(resized_crop(IMAGES, boxes), resized_crop_with_torch(IMAGES, boxes), atol=1e-2)


def test_crop_boxes_keep_their_limits():
    top, left, height, width = crop_boxes(Crop(0, 0.4), EVERY, 1.0).T
    assert 0.4 - 1e-6 <= (height * width).min() < 0.42
    assert (width / height).min() >= 3 / 4 - 1e-6 and (width / height).max() <= 4 / 3 + 1e-6
    assert min(top.min(), left.min()) >= 0 and max((top + height).max(), (left + width).max()) <= 1 + 1e-6
