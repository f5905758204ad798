"""bitmill: how few bits and labels does my model need?"""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `import bitmill` costs neither torch nor Ray.
_HOMES = {
    "run": "bitmill.commands.run",
    "sweep": "bitmill.commands.sweep",
    "check": "bitmill.commands.check",
    "submit": "bitmill.commands.submit",
    "evaluate": "bitmill.commands.evaluate",
    "export": "bitmill.commands.export",
    "load": "bitmill.commands.predict",
    "compare": "bitmill.report.files",
    "InputError": "bitmill.config.errors",
    "RunFailed": "bitmill.runs.errors",
    "ExportFailed": "bitmill.runs.errors",
    "MirrorFailed": "bitmill.runs.mirror",
    "Interrupted": "bitmill.runs.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bitmill' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
