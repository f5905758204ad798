"""Pictures with shapes and texture, as photos have, and the ways in which people save them again."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from support.photos import save


def scene(seed, size=(96, 72)):
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(40, 215, (3, 4, 3), np.uint8)).resize(
        size, Image.Resampling.BICUBIC
    )
    for _ in range(3):
        corner = random.uniform(0, 0.7, 2) * size
        colour = tuple(random.integers(30, 225, 3).tolist())
        ImageDraw.Draw(image).ellipse([*corner, *(corner + 0.3 * np.array(size))], colour)
    return with_grain(image, random)


def with_grain(image, random, deviation=2):
    noisy = np.asarray(image) + random.normal(0, deviation, (image.height, image.width, 1))
    return Image.fromarray(noisy.clip(0, 255).round().astype(np.uint8))


def halved(image, how=Image.Resampling.BICUBIC):
    return image.resize((image.width // 2, image.height // 2), how)


def write_scenes(folder, seeds, versions=1):
    """In the classes `a` and `b` in turn. Further versions are smaller and coarser."""
    for seed in seeds:
        for version in range(versions):
            image = scene(seed).resize((96 - 4 * (version % 12), 72 - 3 * (version % 12)))
            save(Path(folder, "ab"[seed % 2], f"{seed}-{version}.jpg"), image, quality=95 - version)


def seeds_of(split):
    return [int(Path(file).stem.partition("-")[0]) for file in split.files]


def left_out(data):
    """Of loaded data, a summary or a score."""
    parts = data.get("left_out", []) if isinstance(data, dict) else map(vars, data.left_out)
    return {(each["split"], each["reason"]): each["images"] for each in parts}
