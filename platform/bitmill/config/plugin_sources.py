"""Reading a plug-in's code, and importing it from what was read."""

import ast
import hashlib
import importlib
import importlib.abc
import linecache
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from bitmill.config.errors import InputError

_INSTALLED = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


def is_installed(file: Path) -> bool:
    """Whether it is Python's, a library's or bitmill's, and so not the user's own."""
    return any(map(file.is_relative_to, _INSTALLED))


def source_hash(source: bytes) -> str:
    # Decoding drops a byte-order mark and CRLF, so they do not change a run's id.
    return hashlib.sha256(decode_source(source).encode()).hexdigest()


def read_with_neighbours(path: Path) -> dict[str, bytes]:
    """The file and all that it imports from its own folder, by path relative to that folder."""
    sources: dict[str, bytes] = {}
    waiting = [path.name]
    while waiting:
        name = waiting.pop()
        if name not in sources:
            sources[name] = _read_python(path.parent / name)
            for module in _imported_modules(sources[name], PurePosixPath(name).parts):
                stem = module.replace(".", "/")
                waiting += [
                    each for each in (f"{stem}.py", f"{stem}/__init__.py") if (path.parent / each).is_file()
                ]
    return sources


def hash_outside_imports(sources: dict[str, bytes]) -> dict[str, str]:
    """The user's other code that a loaded plug-in uses, through `sys.path` or an editable install."""
    hashes: dict[str, str] = {}
    waiting = [
        each for name, text in sources.items() for each in _imported_modules(text, PurePosixPath(name).parts)
    ]
    while waiting:
        name = waiting.pop()
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if name in hashes or spec is None or isinstance(spec.loader, SnapshotImporter):
            continue
        file = Path(spec.origin or "")
        if file.suffix == ".py" and file.is_file() and not is_installed(file):
            source = _read_python(file)
            hashes[name] = source_hash(source)
            waiting += _imported_modules(
                source, (*name.split("."), *(["__init__"] if file.stem == "__init__" else []))
            )
    return hashes


def _read_python(path: Path) -> bytes:
    try:
        source = path.read_bytes()
        _imported_modules(source, ())
        return source
    except OSError as error:
        raise InputError(f"the plug-in file {path} cannot be read: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}.") from None


@lru_cache(maxsize=1024)
def _imported_modules(source: bytes, place: tuple[str, ...]) -> tuple[str, ...]:
    """Every module that a file's import statements could mean. `place` is its path within its packages."""

    def names() -> Iterator[list[str]]:
        for node in ast.walk(ast.parse(decode_source(source))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = list(place[: -node.level]) if node.level else []
                package += node.module.split(".") if node.module else []
                yield from ([*package, alias.name] for alias in node.names)

    return tuple(".".join(parts[:length]) for parts in names() for length in range(1, len(parts) + 1))


class SnapshotImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports modules from the sources that it was given last, not from files."""

    def __init__(self, main_module: str) -> None:
        self.main_module = main_module
        self._path = Path()
        self._sources: dict[str, bytes] = {}
        self._found: set[str] = set()

    def load(self, path: Path, sources: dict[str, bytes], afresh: bool) -> ModuleType:
        if afresh or (path, sources) != (self._path, self._sources):
            self._path, self._sources = path, sources
            self._forget_earlier_imports()
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            sys.meta_path.insert(0, self)
        return importlib.import_module(self.main_module)

    def _forget_earlier_imports(self) -> None:
        """Drop what we loaded before, and neighbours that someone else did, perhaps before an edit."""
        stems = (name.removesuffix(".py").removesuffix("/__init__") for name in self._sources)
        for name in {self.main_module, *self._found, *(stem.replace("/", ".") for stem in stems)}:
            if (spec := getattr(sys.modules.get(name), "__spec__", None)) is None:
                continue
            file = self._file_of(name)
            is_ours = file and (
                isinstance(spec.loader, SnapshotImporter) or spec.origin == str(self._path.parent / file)
            )
            if spec.loader is self or is_ours:
                del sys.modules[name]

    def _file_of(self, module: str) -> str | None:
        if module == self.main_module:
            return self._path.name
        stem = module.replace(".", "/")
        for name in (f"{stem}/__init__.py", f"{stem}.py"):
            # Not the plug-in's own file: one called timm.py must not hide the installed timm.
            if name in self._sources and name != self._path.name:
                return name
        return None

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        file = self._file_of(fullname)
        is_package = any(name.startswith(fullname.replace(".", "/") + "/") for name in self._sources)
        if file is None and not is_package:
            return None
        origin = str(self._path.parent / file) if file else None
        spec = ModuleSpec(fullname, self, origin=origin, is_package=is_package)
        spec.has_location = file is not None
        self._found.add(fullname)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if file := self._file_of(module.__name__):
            text, filename = decode_source(self._sources[file]), str(self._path.parent / file)
            # Tracebacks then show the lines that ran, also on a node without the file.
            linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
            exec(compile(text, filename, "exec", dont_inherit=True), module.__dict__)
