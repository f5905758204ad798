"""Building the Tune object that a sweep's settings name."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from bitmill.config.errors import InputError, fold, suggest
from bitmill.config.settings import Component, LibraryClass, PluginComponent


@contextmanager
def blaming(settings: Component, key: str) -> Iterator[None]:
    """What Tune's object or the user's code raises is a mistake in this setting."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(" ".join(settings.explain(error).split()), key) from error


def build(
    settings: Component,
    key: str,
    kind: type,
    supplied: Mapping[str, Any],
    modules: Mapping[str, str] = {},
    defaults: Mapping[str, Any] = {},
    refused: Mapping[str, str] = {},
) -> Any:
    """An instance of `kind`, from a plug-in that may ask for `supplied`, or from one of Tune's classes.

    By class name, `modules` says where each is, and `refused` why it cannot be used. A class gets those
    `defaults` that it takes.
    """
    with blaming(settings, key):
        if isinstance(settings, PluginComponent):
            built = settings.plugin.call(**supplied)
        else:
            built = _instantiate(settings, key, modules, defaults, refused)
    # A searcher may be wrapped in another.
    for each in (built, getattr(built, "searcher", None)):
        for base in type(each).__mro__:
            _refuse(base.__name__, key, refused)
    if not isinstance(built, kind):
        raise InputError(f"gives a {type(built).__name__}, not one of Ray Tune's {kind.__name__}s.", key)
    for name in ("metric", "mode") if hasattr(built, "set_search_properties") else ():
        if (own := getattr(built, f"_{name}", None)) not in (None, supplied[name]):
            problem = f"has the {name} {own!r}, and the sweep is ranked with {supplied[name]!r}."
            raise InputError(f"{problem} Leave it out, and set sweep.{name}.", key)
    return built


def open_properties(built: Any, metric: str, mode: str) -> tuple[str | None, str | None]:
    """For `set_search_properties`, which gives up if it is told what it already has."""
    return None if getattr(built, "_metric", None) else metric, None if getattr(
        built, "_mode", None
    ) else mode


def _refuse(name: str, key: str, refused: Mapping[str, str]) -> None:
    if name in refused:
        raise InputError(f"cannot be {name}: {refused[name]}", key)


def _instantiate(
    settings: Any,
    key: str,
    modules: Mapping[str, str],
    defaults: Mapping[str, Any],
    refused: Mapping[str, str],
) -> Any:
    named: LibraryClass = settings
    name = next((each for each in (*modules, *refused) if fold(each) == fold(named.member)), None)
    if name is None:
        raise InputError(f"Ray Tune has no '{named.member}' for this. {suggest(named.member, modules)}", key)
    _refuse(name, key, refused)
    chosen = getattr(import_module(modules[name]), name)
    parameters = inspect.signature(chosen).parameters
    if unknown := [each for each in named.arguments if each not in parameters]:
        problem = f"is not an argument of {name}. {suggest(unknown[0], parameters)}"
        raise InputError(problem, f"{key}.{unknown[0]}")
    return chosen(**{each: value for each, value in defaults.items() if each in parameters} | named.arguments)
