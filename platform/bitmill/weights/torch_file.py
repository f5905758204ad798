"""Reading what any program saved with torch, without running anything in it."""

import argparse
import pickle
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch

from bitmill.config.errors import InputError

# Scripts often save their arguments, paths and NumPy scores too. Building these runs no code.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    *(
        (kind, f"{module}.{kind.__name__}")
        for kind in (PosixPath, PurePosixPath, PureWindowsPath)
        for module in ("pathlib", "pathlib._local")
    ),
    *((PureWindowsPath, f"{module}.WindowsPath") for module in ("pathlib", "pathlib._local")),
    np.dtype,
    *(type(np.dtype(kind)) for kind in "bBhHiIlLqQefd?"),
    np.ndarray,
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")
        for function in (np.float32(0).__reduce__()[0], np.zeros(0).__reduce__()[0])
        for core in ("core", "_core")
        if callable(function)
    ),
]


def _objects_in(file: Path) -> str:
    with suppress(Exception), torch.serialization.safe_globals(_HARMLESS):  # Old formats cannot be searched.
        if names := sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file)):
            return f": it also holds {', '.join(names[:5])}"
    return ""


def read_torch_file(file: Path) -> Mapping[str, Any]:
    try:
        with torch.serialization.safe_globals(_HARMLESS):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        remedy = "If you trust it, load it yourself and save its state_dict()."
        problem = f"{file} is not plain weights{_objects_in(file)}, and loading it could run code."
        raise InputError(f"{problem} {remedy}") from None
    if not isinstance(content, Mapping):
        raise InputError(f"{file} holds a {type(content).__name__}, not a state dict.")
    return content
