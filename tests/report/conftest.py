from pathlib import Path

import pytest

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
