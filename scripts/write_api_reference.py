"""Write docs/api.md from the docstrings: `python scripts/write_api_reference.py`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import docstring_parser

import bitmill
from bitmill.commands.predict import TrainedModel

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

_INTRODUCTION = """\
<!-- Written by scripts/write_api_reference.py. Edit the docstrings, and run it again. -->
# Python API

After `import bitmill`, each command that trains or uses a model is a function. It returns what the command
prints with `--json`, and shows no progress. Notes and warnings go to the logger `bitmill`.
The [low-bit layers](low-bit.md#in-your-own-code), the [XNOR engine](low-bit.md#binary-activations) and the
[compressors](compressors.md#in-your-own-training-script) also work alone, in your own training loop.
"""
_CHAPTERS = {
    "Training": ("run", "sweep", "minimize", "check", "submit"),
    "Starting from photos": ("init", "suggest"),
    "Using a trained model": ("evaluate", "load", "export", "bench"),
    "Comparing runs, and Ray Tune": ("compare", "results", "trainable"),
}


def page() -> str:
    return "\n\n".join(_paragraphs()) + "\n"


def _paragraphs() -> Iterator[str]:
    yield _INTRODUCTION.strip()
    yield _table(
        ("Topic", "Functions"),
        [
            (title, ", ".join(f"[`{name}`](#bitmill{name})" for name in names))
            for title, names in _CHAPTERS.items()
        ],
    )
    for title, names in _CHAPTERS.items():
        yield f"## {title}"
        for name in names:
            yield from _function(f"bitmill.{name}", getattr(bitmill, name))
    yield "## `TrainedModel`"
    yield inspect.getdoc(TrainedModel) or ""
    for method in (TrainedModel.predict, TrainedModel.prepare):
        yield from _function(method.__qualname__, method)
    yield "## Errors"
    errors = [name for name in bitmill.__all__ if not name.islower()]
    yield _table(
        ("Error", "Is a", "Means"),
        [
            (f"`bitmill.{each.__name__}`", f"`{each.__base__.__name__}`", each.__doc__)
            for each in (getattr(bitmill, name) for name in errors)
        ],
    )


def _function(name: str, function: object) -> Iterator[str]:
    parsed = docstring_parser.parse(inspect.getdoc(function) or "", docstring_parser.Style.GOOGLE)
    yield f"### `{name}`"
    yield f"`{name}{_signature(function)}`"
    yield from filter(None, (parsed.short_description, parsed.long_description))
    if parsed.params:
        yield _table(
            ("Argument", "Meaning"), [(f"`{one.arg_name}`", one.description) for one in parsed.params]
        )
    if parsed.returns:
        yield f"**Returns:** {parsed.returns.description}"
    if parsed.raises:
        yield _table(("Raises", "If"), [(f"`{one.type_name}`", one.description) for one in parsed.raises])
    for example in parsed.examples:
        yield "```pycon\n" + (example.description or "").replace("  # doctest: +SKIP", "") + "\n```"


def _signature(function: object) -> str:
    """Names and defaults. The annotations' aliases would be written out, and fill the line."""
    words: list[str] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if (default := parameter.default) is not parameter.empty:
            words.append(f"{name}={default.__name__ if callable(default) else repr(default)}")
        elif name != "self":
            words.append(name)
    return f"({', '.join(words)})"


def _table(headers: tuple[str, ...], rows: list[tuple[str | None, ...]]) -> str:
    lines = [headers, ("---",) * len(headers), *rows]
    return "\n".join(f"| {' | '.join(' '.join((cell or '').split()) for cell in line)} |" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
