"""Which files are one picture."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

from bitmill.data.photos.folder import Folder
from bitmill.data.pictures import copies
from support.photos import save
from support.scenes import halved, scene, with_grain


def pictures(**settings):
    """The stems of each picture's files."""
    split = Folder(root=Path("photos").absolute(), labels=False, **{"image_size": 32} | settings).read().train
    found = {}
    for picture, file in zip(split.marks["picture"].tolist(), split.files, strict=True):
        found.setdefault(picture, []).append(Path(file).stem)
    return sorted(map(sorted, found.values()))


@pytest.mark.parametrize(
    ("size", "settings"), [((96, 72), {}), ((901, 603), {"image_size": 8}), ((203, 301), {"channels": 1})]
)
def test_a_picture_is_found_however_it_was_saved_again(size, settings):
    for seed in range(3):
        image, stem = scene(seed, size), f"photos/{seed}"
        save(f"{stem}-a.png", image)
        save(f"{stem}-b.jpg", image, quality=70)
        save(f"{stem}-c.png", halved(image, Image.Resampling.BILINEAR))
        save(f"{stem}-d.jpg", halved(image, Image.Resampling.LANCZOS), quality=70)
        save(f"{stem}-e.webp", image)
        save(f"{stem}-f.jpg", image.resize((80, 80)))
        save(f"{stem}-g.bmp", Image.open(f"{stem}-b.jpg"))
        exif = Image.Exif()
        exif[0x0112] = 6
        save(f"{stem}-h.jpg", image.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert pictures(**settings) == [[f"{seed}-{each}" for each in "abcdefgh"] for seed in range(3)]


def part(number, has_defect, grain=2):
    image, random = scene(0, (160, 160)), np.random.default_rng(number)
    if has_defect:
        left, top = random.integers(10, 150, 2).tolist()
        colour = tuple((each + 60) % 256 for each in image.getpixel((left, top)))
        ImageDraw.Draw(image).rectangle((left, top, left + 2, top + 2), colour)
    return with_grain(image, random, grain)


@pytest.mark.parametrize(("ending", "count", "grain"), [("png", 2, 0), ("jpg", 4, 2), ("jpg", 30, 0)])
def test_parts_under_a_fixed_camera_that_differ_by_a_small_defect_are_no_copies(ending, count, grain):
    for number in range(count):
        save(f"photos/{number}.{ending}", part(number, number > 0, grain))
    assert len(pictures()) == count


def test_nor_are_its_many_shots_of_sound_parts_although_their_own_copies_are_found():
    for number in range(20):
        save(f"photos/{number}.jpg", part(number, number % 2), quality=90)
    for number in range(1, 20, 2):
        save(f"photos/{number}-copy.jpg", Image.open(f"photos/{number}.jpg"), quality=70)
    assert pictures() == sorted([f"{number}", f"{number}-copy"][: 1 + number % 2] for number in range(20))


def test_digits_are_no_copies():
    digits = load_digits()
    for number, digit in enumerate(ones := digits.images[digits.target == 1]):
        image = Image.fromarray((15 * digit).astype(np.uint8)).resize((28, 28), Image.Resampling.BILINEAR)
        save(f"photos/{number}.png", image)
    assert len(pictures()) == len(ones)


def test_copies_are_found_across_the_blocks_of_a_large_folder(monkeypatch):
    monkeypatch.setattr(copies, "_BLOCK", 40)
    for seed in range(100):
        save(f"photos/{seed}.png", image := scene(seed))
        save(f"photos/{seed}-copy.jpg", image, quality=70)
    assert pictures() == sorted([f"{seed}", f"{seed}-copy"] for seed in range(100))


def test_many_versions_that_were_brought_to_one_size_are_no_fixed_camera():
    for seed in range(24):
        for version in range(10):
            smaller = scene(seed).resize((90 - 3 * version, 68 - 2 * version))
            save(f"photos/{seed}-{version}.jpg", smaller.resize((64, 64)), quality=90)
    assert pictures() == sorted([f"{seed}-{version}" for version in range(10)] for seed in range(24))


def test_shots_that_are_stored_alike_and_labelled_apart_are_two_pictures():
    for number, name in enumerate("aab"):
        save(f"photos/{name}/{number}.png", part(number, False, grain=1))
    first, second, third = Folder(root=Path("photos").absolute(), image_size=32).read().train.marks["picture"]
    assert first == second != third
