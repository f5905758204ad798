import pytest
import torch

import bitmill
from support.experiments import TINY, checkpoint, outcome, settings_of, train, write
from support.photos import pixels_of, sizes_of, write_classes, write_photo_set

NOISY = """
    import random
    import numpy as np
    import torch

    class Blobs(torch.utils.data.Dataset):
        def __init__(self, size=120, offset=0.0):
            self.size, self.offset = size, offset

        def __len__(self):
            return self.size

        def __getitem__(self, index):
            noise = torch.randn(2, 4, 4) + random.random() + np.random.rand()
            return noise + 3 * (index % 3) + self.offset, index % 3

    def with_splits():
        return {"train": Blobs(), "val": Blobs(12), "test": Blobs(12)}

    def with_test():
        return {"train": Blobs(), "test": Blobs(12)}
"""


def load(source, function="build", **arguments):
    reference = f"{write('mine.py', source)}:{function}"
    return settings_of(TINY | {"data": {"name": reference} | arguments}).data.load()


def test_a_dataset_that_draws_its_own_augmentation_resumes_exactly():
    data = {"name": f"{write('mine.py', NOISY)}:with_splits", "loader_workers": 0}
    train(data=data | {"loader_workers": 2}, stop_after_steps=6)
    assert outcome(train(data=data)) == outcome(train(out="whole", data=data))


def test_floats_reach_the_model_as_they_are_and_count_in_the_fingerprint():
    data = load(NOISY, "Blobs")
    assert (sizes_of(data), data.image_shape, data.classes) == ((96, 12, 12), (2, 4, 4), ("0", "1", "2"))
    assert torch.equal(data.normalization(pixels_of(data.val)), pixels_of(data.val))
    assert load(NOISY, "Blobs", offset=1).fingerprint != data.fingerprint


def test_torchvisions_image_folder_works_with_its_splits_and_class_names():
    write_photo_set()
    source = """
        from torchvision.datasets import ImageFolder

        def build(root):
            return {split: ImageFolder(root / split) for split in ("train", "val", "test")}
    """
    data = {
        "name": f"{write('mine.py', source)}:build",
        "root": "photos",
        "image_size": 8,
        "loader_workers": 0,
    }
    summary = train(data=data | {"augment": {"min_area": 0.5}}, batch_size=8)
    assert (summary["metrics"]["test/count"], summary["metrics"]["test/top1"]) == (6, 100)
    assert checkpoint(summary)["data"]["classes"] == ("a", "b", "c")


@pytest.mark.parametrize(
    ("body", "part"),
    [
        ("return 1 / 0", r"build\(\) failed: ZeroDivisionError.*mine\.py:2"),
        ("return iter([])", "must return a Dataset with a length"),
        ("return {'training': [1]}", "must return a Dataset with a length"),
        ("return [torch.ones(1, 4, 4)] * 30", "item 0 of its train split gives no image and class"),
        ("return [(torch.ones(1, 4, 4), 0.5)] * 30", "gives no image and class"),
        ("return [(torch.ones(1, 4, 4), -1)] * 30", "negative"),
        ("return [(torch.ones(1, 4, 4 + n), n) for n in range(30)]", "has an item of"),
        ("return {'train': [(torch.ones(4, 4), 1)] * 9, 'val': [(torch.ones(4, 4), 2)]}", "has the label 2"),
    ],
)
def test_a_broken_dataset_is_refused(body, part):
    with pytest.raises(bitmill.InputError, match=part):
        load(f"import torch\ndef build(): {body}")


def test_one_colour_picture_makes_the_data_colour():
    source = """
        from PIL import Image
        def build(): return [(Image.new("RGB" if n == 20 else "L", (8, 8), n), n % 2) for n in range(30)]
    """
    assert load(source).image_shape == (3, 8, 8)


def test_class_names_are_found_through_a_subset():
    write_photo_set(), write_classes("fewer", "ac")
    source = """
        from torch.utils.data import Subset
        from torchvision.datasets import ImageFolder
        def build(val):
            return {"train": Subset(ImageFolder("photos/train"), range(20)), "val": ImageFolder(val)}
    """
    assert load(source, val="photos/val").classes == ("a", "b", "c")
    with pytest.raises(bitmill.InputError, match="different `classes`"):
        load(source, val="fewer")


@pytest.mark.parametrize("function", ["Blobs", "with_test"])
def test_no_run_is_scored_on_images_with_the_training_augmentation(function):
    with pytest.raises(bitmill.InputError, match="val images that are held out of them would be scored"):
        train(data=f"{write('mine.py', NOISY)}:{function}")


def test_random_scored_images_and_generators_of_its_own_are_reported(caplog):
    load(NOISY, "with_splits")
    assert "val Dataset draws random numbers" in caplog.text
    unseeded = NOISY.replace("np.random.rand()", "np.random.default_rng().random()")
    with pytest.raises(bitmill.InputError, match="a generator of its own"):
        load(unseeded, "Blobs")
    assert (
        train(data={"name": "mine.py:with_splits", "version": "v1", "loader_workers": 0})["status"]
        == "finished"
    )
