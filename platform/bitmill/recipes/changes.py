"""Noticing what a recipe plug-in's method has changed."""

import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from bitmill.config.errors import InputError

Values = Callable[[], Mapping[str, object]]


def _stamp(value: object) -> object:
    """Equal for equal content. What cannot be pickled, such as an open file, goes by its identity."""
    with suppress(Exception):
        if isinstance(value, Tensor):
            return hashlib.sha256(
                value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
            ).digest()
        if isinstance(value, dict | list | tuple):
            return [_stamp(each) for each in (value.items() if isinstance(value, dict) else value)]
        if not isinstance(value, torch.nn.Module):
            return hashlib.sha256(pickle.dumps(value)).digest()
    return id(value)


@contextmanager
def noting_changes(values: Values) -> Iterator[list[str]]:
    """Afterwards the list has the names of those that changed."""
    before, changed = {name: _stamp(each) for name, each in values().items()}, list[str]()
    yield changed
    changed += [name for name, each in values().items() if _stamp(each) != before.get(name)]


@contextmanager
def refusing_changes(values: Values, method: str, reason: str) -> Iterator[None]:
    with noting_changes(values) as changed:
        yield
    if changed:
        raise InputError(
            f"{method}() changes {changed[0].replace('extras.', 'self.', 1)}, {reason}", "recipe"
        )
