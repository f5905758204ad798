"""Finding the files that a run names, after its folder has moved together with them."""

import os
from pathlib import Path
from typing import Any, NamedTuple


class Move(NamedTuple):
    """Of a run's folder. It may have stayed where it was."""

    before: str
    now: Path

    def along(self, path: str) -> Path:
        """Where that path is, if it has moved with the run."""
        return Path(os.path.normpath(self.now / os.path.relpath(path or "/", self.before or self.now)))

    def mended(self, value: Any) -> Any:
        """A setting that names paths which are gone, with those that took their place."""
        if isinstance(value, list):
            return list(map(self.mended, value))
        if not (isinstance(value, str) and value.startswith("/")):
            return value
        stem, ending, function = value.partition(".py:")
        path = stem + ending[:-1]
        is_moved = not os.path.lexists(path) and os.path.lexists(self.along(path))
        return f"{self.along(path)}{ending[-1:]}{function}" if is_moved else value
