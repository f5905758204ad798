"""What every export format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from bitmill.data.images import Framing, Normalization
from bitmill.lowbit.packed import Packed

PIXELS_NAME = "pixels"


class Standalone(nn.Module):
    """A network that its file holds whole, so that it needs none of the model's code. It runs on the CPU."""

    about: Any
    """As `Packed.about`. None for another program's."""

    def image_shape(self, batch: int) -> tuple[int, ...]:
        """Of what it is timed on. Refuses a batch that it cannot take."""
        return tuple(self.about["data"]["shape"])


@dataclass(frozen=True)
class Preparation:
    """What a file that takes a picture's pixels does to them."""

    framing: Framing
    normalization: Normalization
    is_for_jpegs: bool
    """A large picture is then first shrunk as a JPEG is while bitmill decodes it."""


@dataclass(frozen=True)
class Original:
    """A model that is to be exported."""

    packed: Packed
    network_of: Callable[[Packed], nn.Module]
    """Builds the model anew, with such weights."""
    images: Tensor
    """Those that the file is checked on."""
    outputs: Tensor
    calibration: Iterable[Tensor] | None
    """Batches of training images, if those are at hand."""
    architecture: str | None = None
    """See `Task.architecture`."""
    form: Literal["float", "qdq"] | None = None
    """One that the user has asked for."""
    preparation: Preparation | None = None
    """If the file is to take pixels."""


def is_identical(expected: Tensor, got: Tensor) -> bool:
    return got.shape == expected.shape and torch.allclose(
        got, expected, rtol=0, atol=1e-5 * float(expected.abs().max())
    )


@dataclass(frozen=True)
class Draft:
    content: bytes
    accepts: Callable[[Tensor, Tensor], bool] = is_identical
    """Given the original's outputs, and those of the file as it is read back."""
    report: dict[str, Any] = field(default_factory=dict)
    """What it adds to the result of `export`."""


class Format(ABC):
    ending: ClassVar[str]
    called: ClassVar[str]
    """How a message names one of its files."""
    engines: ClassVar[tuple[str, ...]] = ("torch", "xnor")
    """Those that can run its files, the default first."""
    options: ClassVar[tuple[str, ...]] = ()
    """Those options of `export` that it heeds."""

    @property
    def is_standalone(self) -> bool:
        """Whether its files open as a `Standalone`, which torch does not run."""
        return "torch" not in self.engines

    def recognises(self, file: Path) -> bool:
        return file.name.lower().endswith(self.ending)

    @abstractmethod
    def open(self, file: Path) -> Packed | Standalone | Mapping[str, Any]:
        """A mapping is another program's state dict. Any error but an `InputError` is taken for damage."""

    @abstractmethod
    def drafts(self, original: Original) -> Iterator[Draft]:
        """The best first. The first that passes its check is kept."""

    def timed_in(self, network: nn.Module) -> str:
        """The engine that an opened file would be shipped with."""
        return self.engines[0]
