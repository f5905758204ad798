"""Composing images of fractals. Nothing is cached, so an image depends on its key alone."""

from dataclasses import dataclass

import numpy as np

from bitmill.data import keyed
from bitmill.data.fractals import kernels
from bitmill.data.fractals.systems import Systems
from bitmill.data.pictures.decode import Pixels

_LARGEST_FULL_GRID = 100
_PLACING_TRIES = 20
_LUMA = np.array([0.2989, 0.587, 0.114], np.float32)


def default_points(size: int) -> int:
    """The published 100,000 for large images, and the density of the published 1,000 at 32 pixels below."""
    return 100_000 if size > _LARGEST_FULL_GRID else max(100, round(1000 * (size / 32) ** 2))


@dataclass(frozen=True)
class Scenes:
    systems: Systems
    size: int
    channels: int
    points: int
    most_objects: int
    """In a pair of views."""
    shares_hues: bool
    has_background: bool

    def cast(self, key: int, own_class: int) -> list[int]:
        """The classes that both views of a pair show: its own, then distinct others."""
        classes = len(self.systems.counts)
        most = min(self.most_objects, classes)
        count, *draws = keyed.uniform(key, np.array([0]), most)[:, 0].tolist()
        cast = [own_class]
        for draw in draws[: 1 + int(count * (most - 1))]:
            other = int(draw * (classes - len(cast)))
            for taken in sorted(cast):
                other += other >= taken
            cast.append(other)
        return cast

    def draw(self, key: int, cast: list[int], view: int = 0) -> Pixels:
        stream = np.array([keyed.derive(key, "canvas", view)], np.uint64)
        hue_key = keyed.derive(key, "hues", 0 if self.shares_hues else view)
        shifts = 255 * keyed.uniform(hue_key, np.arange(len(cast)), 1)[0]
        canvas = np.zeros((self.size, self.size, 3), np.uint8)
        if self.has_background:
            kernels.paint_background(canvas, stream)
        grid = self.size // 2 if self.size > _LARGEST_FULL_GRID else self.size
        for system, shift in zip(cast, shifts, strict=True):
            density = kernels.render(self.systems[system], self.points, grid, stream)
            picture = kernels.coloured(density, shift, stream)
            for _ in range(_PLACING_TRIES):  # All of a sparse one may lie beyond the canvas's edge.
                if kernels.paste(canvas, picture, stream):
                    break
        kernels.soften_half(canvas, stream)
        return canvas if self.channels == 3 else (canvas @ _LUMA + 0.5).astype(np.uint8)[..., None]
