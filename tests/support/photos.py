"""Small folders of pictures, each class in a colour of its own."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from bitmill.data.loader import make_batch
from bitmill.data.photos.folder import Folder

NO_LOADER = "data.loader_workers=0"
"""Forking a loader process takes longer than these few pictures do."""
COLOURS = {"a": (200, 40, 40), "b": (40, 200, 40), "c": (40, 40, 200)}


def picture(seed, colour=(128, 128, 128), size=(24, 20)):
    noise = np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    return Image.fromarray((noise + colour).astype(np.uint8))


def save(path, image=None, **options):
    """Without an image, one that no other path has."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = COLOURS.get(path.parent.name, (128, 128, 128))
    (image or picture(zlib.crc32(str(path).encode()), colour)).save(path, **options)
    return path


def write_classes(folder, classes="abc", count=4):
    return [save(Path(folder, name, f"{number}.jpg")) for name in classes for number in range(count)]


def write_photo_set(root="photos", count=8):
    """Returns the `data` block of an experiment on it."""
    for split, size in (("train", count), ("val", 3), ("test", 2)):
        write_classes(Path(root, split), count=size)
    return {"name": "folder", "root": root, "image_size": 16, "loader_workers": 0}


def load_folder(root="photos", **settings):
    places = {key: Path(settings.pop(key)).absolute() for key in ("train", "val", "test") if key in settings}
    return Folder(root=Path(root).absolute(), **{"image_size": 16} | places | settings).load()


def pixels_of(split):
    return make_batch(split, np.arange(len(split))).images


def sizes_of(data):
    return len(data.train), len(data.val), len(data.test)
