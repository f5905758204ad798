import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bitmill.cli.main import app
from support.browser import browser, page, url  # noqa: F401


@pytest.fixture
def opened(monkeypatch):
    """The files that have been opened."""
    files, really_open = [], Path.open

    def open_and_note(file, *arguments, **options):
        files.append(file)
        return really_open(file, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_and_note)
    return files


@pytest.fixture
def empty_figures(monkeypatch):
    """Figures are put together, but their files stay empty: drawing each takes most of a second."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def type_in(monkeypatch):
    """Runs a command line in this process, and returns its exit code."""

    def run(command):
        words = shlex.split(command)
        with monkeypatch.context() as shell:
            if words[0] == "cd":
                _, folder, _, *words = words
                shell.chdir(folder)
            assert words[0] == "bitmill"
            return CliRunner().invoke(app, words[1:], catch_exceptions=False).exit_code

    return run
