"""Doing a command's work, printing its result, and choosing its exit code."""

import json
import logging
import re
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from bitmill.cli.tables import say, short_path
from bitmill.config.errors import InputError
from bitmill.log_once import FirstTimeOnly
from bitmill.runs.errors import ExportFailed, ImagesChanged, Interrupted, MirrorFailed, RunFailed

_UNWRAPPED_WIDTH = 200
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """A terminal would obey the escape characters in a user's names."""
        return super().render_str(_CONTROL.sub(lambda found: repr(found[0])[1:-1], text), **options)


def _console(stderr: bool) -> Console:
    # Without markup, users' names and values stay text.
    console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    return console


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console
        self.addFilter(FirstTimeOnly())

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        self.console.print(record.getMessage(), style=style, soft_wrap=True)


def answer(work: Callable[[Console], Any], show: Callable[[Console, Any], None], as_json: bool) -> Any:
    """Do a command's work, print its result, and exit with the code that its outcome calls for."""
    errors, log = _console(stderr=True), logging.getLogger("bitmill")
    log.handlers, log.propagate = [_Notes(errors)], False
    log.setLevel(logging.INFO)
    code, failure = 0, None
    try:
        with redirect_stdout(sys.stderr):  # What a plug-in prints is not the result.
            result = work(errors)
    except (InputError, ExportFailed, ImagesChanged, MirrorFailed) as error:
        say(errors, f"Error: {error}", style="red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except RunFailed as error:
        result, code, failure = error.summary, 1, error
    except Interrupted as stop:
        result, code = stop.result, 128 + stop.signal_number
    except KeyboardInterrupt:
        raise typer.Exit(128 + signal.SIGINT) from None
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show(_console(stderr=False), result)
    if failure:
        details = Path(result["run_dir"], "error.txt")
        more = f"\nTraceback: {short_path(details)}" if details.exists() else ""
        say(errors, f"Error: {failure}{more}", style="red")
    if code:
        raise typer.Exit(code)
    return result
