"""How a run was started, so that its page can say how to start it again."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from bitmill.config.plugin_sources import is_installed
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.provenance import SUBMITTED_GIT

Verb = Literal["run", "sweep", "minimize"]


@dataclass(frozen=True)
class Launch:
    by: Verb | Literal["script", "python", "submit", "unknown"] = "unknown"
    """`python` is a call that no command repeats, such as a notebook's."""
    folder: str = ""
    """The working folder."""
    file: str = ""
    """The experiment file or the script."""
    words: list[str] = field(default_factory=list)
    """What followed `bitmill VERB` or `python`, without `--out`, `--fresh` and `hosting`."""
    hosting: list[str] = field(default_factory=list)
    """Options such as `--local`, which serve any command that trains the run."""
    run_dir: str = ""
    """Where the run or its study lay then. If that has moved, the other paths may have moved with it."""
    search: str = ""
    """The name of the `minimize` that it is a part of, however that was called."""

    def recorded(self, folder: RunFolder, earlier: "Launch | None") -> dict[str, Any]:
        """`earlier` is for a start from the run's own copies: only that one knows the user's files."""
        own = replace(self, run_dir=str(folder.path))
        return asdict(replace(earlier, hosting=self.hosting) if earlier else own)

    def of_study(self, home: Path) -> "Launch":
        return replace(self, run_dir=str(home))


_ADAPTER = TypeAdapter(Launch)
_typed: ContextVar[Launch | None] = ContextVar("typed", default=None)


@contextmanager
def typed_as(verb: Verb, file: str, words: list[str]) -> Iterator[None]:
    """Within it, runs are started by that command and not by a program."""
    # A job's files are copies, and mending them would be in vain.
    by = Launch("submit") if SUBMITTED_GIT in os.environ else Launch(verb, str(Path.cwd()), file, words)
    token = _typed.set(by)
    try:
        yield
    finally:
        _typed.reset(token)


def current_launch(hosting: list[str]) -> Launch:
    return replace(_typed.get() or _program(), hosting=hosting)


def _program() -> Launch:
    script = str(getattr(sys.modules.get("__main__"), "__file__", ""))
    if not script.endswith(".py") or is_installed(Path(script)):
        return Launch("python")
    # Python has joined the script's path to the folder where it began, which the script may since have left.
    began_in = script.removesuffix(next(iter(sys.argv), script))
    folder = Path(began_in) if began_in and began_in != script else Path.cwd()
    return Launch("script", str(folder), script, sys.orig_argv[1:])


def option_words(**options: str | float | bool | list[str] | None) -> list[str]:
    """As they are typed. Those that are off are left out."""
    words: list[str] = []
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words += [f"--{name}"] if each is True else [f"--{name}", str(each)]
    return words


def launch_of(run: Summary) -> Launch:
    try:
        return _ADAPTER.validate_python(run["provenance"].get("launch"))
    except ValidationError:
        return Launch()
