"""The order in which layers turn binary."""

import json
from pathlib import Path
from typing import Literal, get_args

from torch import nn

from bitmill.config.errors import InputError, suggest
from bitmill.config.yaml_text import MAX_FILE_BYTES
from bitmill.lowbit.layers import weight_layers

NamedOrder = Literal["forward", "reverse", "random", "all", "ascending", "descending"]

_POSITION_MARK = "#"


def read_layers_file(file: Path) -> tuple[str, ...]:
    """Its positions as `#5`, and any names as they are. A run thus depends on its content, not its path."""
    if file.suffix.lower() != ".json":
        problem = f"'{file.name}' is no order, list of layers or .json file."
        raise InputError(f"{problem} {suggest(file.name, get_args(NamedOrder))}", "order")
    try:
        with file.open("rb") as stream:
            entries = json.loads(stream.read(MAX_FILE_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.", "order") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON: {error}.", "order") from None
    if not (isinstance(entries, list) and all(type(each) in (int, str) for each in entries)):
        raise InputError(f"{file} must hold a list of whole numbers, such as [2, 5, 9].", "order")
    return tuple(each if isinstance(each, str) else f"{_POSITION_MARK}{each}" for each in entries)


def listed_layers(
    entries: tuple[str, ...], network: nn.Module, positions: tuple[int, ...] | None, key: str
) -> list[str]:
    """The names that the entries stand for. Errors name `key`."""
    layers = weight_layers(network)
    if positions is None:
        positions = tuple(place for place, (name, _) in enumerate(network.named_modules()) if name in layers)
    by_position = {f"{_POSITION_MARK}{place}": name for place, name in zip(positions, layers, strict=True)}
    names: list[str] = []
    for entry in entries:
        name = by_position.get(entry, entry)
        if name not in layers:
            hint = suggest(entry, layers)
            if entry.startswith(_POSITION_MARK):
                hint = (
                    f"Is the file for another model? This one has them at {', '.join(map(str, positions))}."
                )
            elif f"{_POSITION_MARK}{entry}" in by_position:
                hint = f"For the layer at that position, write '{_POSITION_MARK}{entry}'. {hint}"
            raise InputError(f"'{entry}' is no convolution or linear layer. {hint}", key)
        if name in names:
            raise InputError(f"has the layer '{name}' twice.", key)
        names.append(name)
    return names
