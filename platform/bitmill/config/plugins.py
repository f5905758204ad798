"""Plug-ins: a function in the user's own file, named as `my_net.py:build`.

The file and the neighbours that it imports are read once. Those bytes are hashed into the run's id,
travel to the workers and are what runs, so an edit during a sweep cannot change a result.
"""

import ast
import hashlib
import importlib
import importlib.abc
import inspect
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from bitmill.config.errors import InputError, suggest

_MAIN_MODULE = "bitmill_plugin"


@dataclass(frozen=True)
class Plugin:
    path: Path
    function: str
    sources: dict[str, bytes]
    """By path relative to the plug-in's folder, its own file included."""
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, function: str) -> "Plugin":
        sources: dict[str, bytes] = {}
        waiting = [path.name]
        while waiting:
            name = waiting.pop()
            if name not in sources:
                sources[name], tree = _read_python(path.parent / name)
                waiting += [each for each in _importable(tree, name) if (path.parent / each).is_file()]
        return cls(path, function, sources)

    @property
    def reference(self) -> str:
        return f"{self.path}:{self.function}"

    def identity(self) -> dict[str, Any]:
        named = {"" if name == self.path.name else name: text for name, text in self.sources.items()}
        # Decoding drops a byte-order mark and CRLF, so they do not change the run's id.
        hashes = {
            name: hashlib.sha256(decode_source(text).encode()).hexdigest() for name, text in named.items()
        }
        return {"function": self.function, "sources": hashes, "arguments": self.arguments}

    def load(self) -> Callable[..., Any]:
        try:
            module = _importer.main_module(self)
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {self.path} failed: {self.explain(error)}") from None
        function = getattr(module, self.function, None)
        if not callable(function):
            own = [name for name, each in vars(module).items() if _is_defined_here(each)]
            raise InputError(f"{self.path} has no function '{self.function}'. {suggest(self.function, own)}")
        return function

    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.load()).parameters)

    def call(self, **supplied: Any) -> Any:
        """Call it with the user's arguments and with those of `supplied` that it names."""
        parameters = self.parameters()
        return self.load()(**{key: supplied[key] for key in supplied if key in parameters}, **self.arguments)

    def explain(self, error: BaseException) -> str:
        """One line for an error, with the last line of the plug-in that it passed through."""
        files = {str(self.path.parent / name) for name in self.sources}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        place = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        return f"{type(error).__name__}: {error}{place}"


def _is_defined_here(value: Any) -> bool:
    return callable(value) and getattr(value, "__module__", None) == _MAIN_MODULE


def _read_python(path: Path) -> tuple[bytes, ast.AST]:
    try:
        source = path.read_bytes()
        return source, ast.parse(decode_source(source), str(path))
    except OSError as error:
        raise InputError(f"the plug-in file {path} cannot be read: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}.") from None


def _importable(tree: ast.AST, importer: str) -> Iterator[str]:
    """The relative paths that the import statements of one file could refer to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = list(PurePosixPath(importer).parts[: -node.level]) if node.level else []
            package += node.module.split(".") if node.module else []
            modules = [[*package, alias.name] for alias in node.names]
        else:
            continue
        for parts in modules:
            for length in range(1, len(parts) + 1):
                stem = "/".join(parts[:length])
                yield from (f"{stem}.py", f"{stem}/__init__.py")


class _SnapshotImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports modules from the sources of the plug-in that was loaded last."""

    def __init__(self) -> None:
        self._path = Path()
        self._sources: dict[str, bytes] = {}

    def main_module(self, plugin: Plugin) -> ModuleType:
        if (plugin.path, plugin.sources) != (self._path, self._sources):
            self._path, self._sources = plugin.path, plugin.sources
            self._forget_earlier_imports()
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        return importlib.import_module(_MAIN_MODULE)

    def _forget_earlier_imports(self) -> None:
        """Drop another plug-in's modules, and neighbours that the caller imported before an edit."""
        for name, module in list(sys.modules.items()):
            spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
            if spec is None:
                continue
            file = self._file_of(name)
            if spec.loader is self or (file and spec.origin == str(self._path.parent / file)):
                del sys.modules[name]

    def _file_of(self, module: str) -> str | None:
        if module == _MAIN_MODULE:
            return self._path.name
        stem = module.replace(".", "/")
        # Not the plug-in's own file: one called timm.py must not hide the installed timm.
        neighbours = self._sources.keys() - {self._path.name}
        return next((name for name in (f"{stem}/__init__.py", f"{stem}.py") if name in neighbours), None)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        file = self._file_of(fullname)
        is_package = any(name.startswith(fullname.replace(".", "/") + "/") for name in self._sources)
        if file is None and not is_package:
            return None
        origin = str(self._path.parent / file) if file else None
        spec = ModuleSpec(fullname, self, origin=origin, is_package=is_package)
        spec.has_location = file is not None
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if file := self._file_of(module.__name__):
            text, filename = decode_source(self._sources[file]), str(self._path.parent / file)
            # Tracebacks then show the lines that ran, also on a node without the file.
            linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
            exec(compile(text, filename, "exec", dont_inherit=True), module.__dict__)


_importer = _SnapshotImporter()
