"""bitmill: how few bits and labels does my model need?"""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `import bitmill` costs neither torch nor Ray.
_HOMES = {
    "run": "bitmill.launch.run",
    "sweep": "bitmill.launch.sweep",
    "check": "bitmill.launch.check",
    "submit": "bitmill.launch.submit",
    "evaluate": "bitmill.launch.evaluate",
    "export": "bitmill.launch.export",
    "load": "bitmill.launch.predict",
    "compare": "bitmill.report.files",
    "InputError": "bitmill.config.errors",
    "RunFailed": "bitmill.launch.outcomes",
    "ExportFailed": "bitmill.launch.outcomes",
    "MirrorFailed": "bitmill.runs.mirror",
    "Interrupted": "bitmill.launch.outcomes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bitmill' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
