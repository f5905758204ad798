"""Plug-ins: a function in the user's own file, named as `my_net.py:build`.

The file and the neighbours that it imports are read once. Those bytes are hashed into the run's id,
travel to the workers and are what runs, so an edit during a sweep cannot change a result.
"""

import copy
import hashlib
import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError, suggest
from bitmill.config.plugin_sources import (
    SnapshotImporter,
    hash_outside_imports,
    read_with_neighbours,
    source_hash,
)


def names_plugin(name: str) -> bool:
    return ".py:" in name.lower()


@cache
def _importer(role: str) -> SnapshotImporter:
    return SnapshotImporter(f"bitmill_{role.replace('.', '_')}_plugin")


@dataclass(frozen=True)
class Plugin:
    role: str
    """The key that names it, such as `model`."""
    path: Path
    function: str
    sources: dict[str, bytes]
    """By path relative to the plug-in's folder, its own file included."""
    outside_hashes: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    file_hashes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By argument that it declares to be a file, or a list of files."""

    @classmethod
    def read(cls, role: str, path: Path, function: str) -> "Plugin":
        plugin = cls(role, path, function, read_with_neighbours(path))
        plugin.load()
        return replace(plugin, outside_hashes=hash_outside_imports(plugin.sources))

    @property
    def reference(self) -> str:
        return f"{self.path}:{self.function}"

    def identity(self) -> dict[str, Any]:
        own = {
            "" if name == self.path.name else name: source_hash(text) for name, text in self.sources.items()
        }
        sources = dict(sorted((own | self.outside_hashes).items()))
        # As text, since the order of a block inside an argument may matter to the function.
        arguments = {key: repr(value) for key, value in sorted((self.arguments | self.file_hashes).items())}
        return {"function": self.function, "sources": sources, "arguments": arguments}

    def load(self, afresh: bool = False) -> Callable[..., Any]:
        try:
            module = _importer(self.role).load(self.path, self.sources, afresh)
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {self.path} failed: {self.explain(error)}") from None
        function = getattr(module, self.function, None)
        if not callable(function):
            own = [
                name
                for name, each in vars(module).items()
                if getattr(each, "__module__", None) == module.__name__
            ]
            raise InputError(f"{self.path} has no function '{self.function}'. {suggest(self.function, own)}")
        return function

    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.load()).parameters)

    def verify_files(self) -> None:
        for name, hashes in self.file_hashes.items():
            if hash_files(self.arguments[name], key := f"{self.role}.{name}") != hashes:
                raise InputError(f"{self.arguments[name]} is not as it was when the command began.", key)

    def call(self, **supplied: Any) -> Any:
        """Call it with the user's arguments and with those of `supplied` that it names.

        Its modules run anew and its arguments are copies, so nothing carries over from one call,
        or one trial of a sweep, to the next.
        """
        self.verify_files()
        function = self.load(afresh=True)
        wanted = {key: value for key, value in supplied.items() if key in self.parameters()}
        try:
            return function(**wanted, **copy.deepcopy(self.arguments))
        except SystemExit as error:
            raise InputError(
                f"{self.function}() ends the program: {self.explain(error)}", self.role
            ) from None

    def place_of(self, error: BaseException) -> str:
        """The last line of the plug-in that an error passed through, if any."""
        files = {str(self.path.parent / name) for name in self.sources}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        return f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""

    def explain(self, error: BaseException) -> str:
        return f"{type(error).__name__}: {error}{self.place_of(error)}"


def hash_files(paths: Any, key: str) -> tuple[str, ...]:
    """`paths` is an argument's value: an absolute path, a list of them, or None."""
    return tuple(_hash_file(Path(each), key) for each in ([paths] if isinstance(paths, str) else paths or ()))


def _hash_file(file: Path, key: str) -> str:
    try:
        status = file.stat()
        if not file.is_file():
            raise InputError(f"{file} is not a file. Name each file, in a list.", key)
        return _digest(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.", key) from None


@lru_cache(maxsize=1024)
def _digest(file: Path, *stamp: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
