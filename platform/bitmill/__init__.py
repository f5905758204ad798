"""bitmill: how few bits and labels does my model need?

Example:
    >>> import bitmill
    >>> summary = bitmill.run("quickstart", {"epochs": 1}, local=True)
    >>> model = bitmill.load(summary["run_dir"])
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

__version__: str = version("bitmill")

__all__ = [
    "ExportFailed",
    "ImagesChanged",
    "InputError",
    "Interrupted",
    "MirrorFailed",
    "RunFailed",
    "bench",
    "check",
    "compare",
    "evaluate",
    "export",
    "init",
    "load",
    "minimize",
    "results",
    "run",
    "submit",
    "suggest",
    "sweep",
    "trainable",
]

if TYPE_CHECKING:
    from bitmill.commands.bench import bench
    from bitmill.commands.check import check
    from bitmill.commands.evaluate import evaluate
    from bitmill.commands.export import export
    from bitmill.commands.init import init
    from bitmill.commands.minimize import minimize
    from bitmill.commands.predict import load
    from bitmill.commands.report import compare
    from bitmill.commands.results import results
    from bitmill.commands.run import run
    from bitmill.commands.submit import submit
    from bitmill.commands.suggest import suggest
    from bitmill.commands.sweep import sweep
    from bitmill.commands.trainable import trainable
    from bitmill.config.errors import InputError
    from bitmill.runs.errors import ExportFailed, ImagesChanged, Interrupted, MirrorFailed, RunFailed
else:
    # Loaded on first use, so that `import bitmill` costs neither torch nor Ray.
    _MODULES = {name: f"commands.{name}" if name.islower() else "runs.errors" for name in __all__} | {
        "load": "commands.predict",
        "compare": "commands.report",
        "InputError": "config.errors",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'bitmill' has no attribute {name!r}")
        return getattr(import_module(f"bitmill.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
