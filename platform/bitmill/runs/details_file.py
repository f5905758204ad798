"""`details.json`: what the dashboard draws of a finished run. Each part is optional, and so is the file."""

from pathlib import Path
from typing import Literal, NotRequired

from pydantic import NonNegativeInt, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bitmill.runs.files import read_json

DETAILS_FILE = "details.json"

Cells = list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]
"""A table of counts without its zeros: (row, column, count)."""


class Layer(TypedDict):
    name: str
    weights: NonNegativeInt
    bits: NonNegativeInt
    bytes: NonNegativeInt
    """Of its weight in the exported file."""


class Photo(TypedDict):
    """A reference, so that a run folder holds none of its user's pictures."""

    file: str
    bytes: NonNegativeInt
    sha256: str
    value_range: NotRequired[tuple[float, float]]
    background: NotRequired[Literal["white", "grey", "black"]]


class Mistake(TypedDict):
    image: NonNegativeInt
    """Its position in the validation split."""
    label: NonNegativeInt
    predicted: NonNegativeInt
    probability: float
    photo: NotRequired[Photo]
    thumbnail: NotRequired[str]
    """A `data:` URL, for an image of a published data set that is no file."""


class Details(TypedDict, total=False):
    classes: list[str]
    layers: list[Layer]
    confusion: Cells
    """Validation images under the tested weights, by true and predicted class."""
    mistakes: list[Mistake]
    """The most confident first."""
    users: NonNegativeInt
    holdings: Cells
    """The first users' labelled training images, by user and class."""


def read_details(file: Path) -> Details:
    """Empty if the file is absent or damaged."""
    try:
        return TypeAdapter(Details).validate_python(read_json(file))
    except (OSError, ValidationError):
        return {}
