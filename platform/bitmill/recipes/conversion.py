"""What the recipes that convert a model's layers share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from bitmill.config.errors import InputError
from bitmill.lowbit.layers import other_matrices

log = logging.getLogger(__name__)


@contextmanager
def blamed_on(key: str) -> Iterator[None]:
    """`lowbit` says what it cannot do with a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{str(error).removesuffix('.')}.", key) from None


def warn_of_float_matrices(network: nn.Module) -> None:
    if names := other_matrices(network):
        log.warning(
            "These weights belong to no convolution or linear layer, and stay float: %s", ", ".join(names)
        )
