"""Matching the keys of a plug-in's block to its function's parameters."""

import functools
import json
from typing import Any

from bitmill.config.errors import InputError, Origin, fold, shorten, suggest
from bitmill.config.nodes import Entry, plain
from bitmill.config.plugins import Plugin


def plugin_arguments(
    plugin: Plugin, supplied: tuple[str, ...], given: dict[str, list[Entry]], origin: Origin
) -> dict[str, Any]:
    """`given` has each key's entries, of which later ones win. `supplied` are passed by bitmill."""
    parameters = plugin.parameters().values()
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    named = {
        each.name: each
        for each in parameters
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and each.name not in supplied
    }
    arguments = {}
    for folded, entries in given.items():
        typed, where = entries[-1].key, entries[-1].origin
        key = f"{plugin.role}.{shorten(typed)}"
        if folded in supplied:
            raise InputError("follows the data and cannot be set.", key, where)
        name = typed if typed in named else next((each for each in named if fold(each) == folded), None)
        if name is None and not takes_any:
            raise InputError(
                f"is not an argument of {plugin.function}(). {suggest(typed, named)}", key, where
            )
        arguments[name or typed] = functools.reduce(_merged, (plain(entry.value) for entry in entries))
        try:
            json.dumps(arguments[name or typed], allow_nan=False)
        except ValueError:
            raise InputError("must be finite.", key, where) from None
    for name, each in named.items():
        if each.default is each.empty and name not in arguments:
            problem = f"is required by {plugin.function}(). bitmill passes: {', '.join(supplied)}."
            raise InputError(problem, f"{plugin.role}.{name}", origin)
    return arguments


def _merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
