"""The setting string of Fractal Pair Similarity's scripts, such as `multifractal_224_cls-1000_wo-bg`."""

from typing import Any

from bitmill.config.errors import InputError, shorten, suggest

PREFIX = "multifractal"

_NUMBERS = {"cls": (2, 1_000_000), "sys": (2, 1_000_000), "mnobjs": (2, 100), "genaugs": (1, 2)}
_WORDS = {
    "colormode-random": ("colour_mode", "random"),
    "colormode-jitter": ("colour_mode", "jitter"),
    "w-bg": ("background", True),
    "wo-bg": ("background", False),
    "w-imgaug": ("imgaug", True),
}
_OUR_KEYS = {"cls": "classes", "mnobjs": "objects", "genaugs": "canvases"}
_DEFAULT_CLASSES = 1000


def read_setting_string(text: str) -> dict[str, Any]:
    """As the keys of the `fractals` data."""
    _, size, *tokens = text.strip().lower().split("_") if "_" in text else (text, "")
    settings: dict[str, Any] = {"image_size": _number(f"the size after {PREFIX}_", size, 4, 2048)}
    for token in tokens:
        key, value = _read_token(token)
        if key in settings:
            raise InputError(f"'{token}' sets what an earlier part of the name did. Keep one.")
        settings[key] = value
    if settings.pop("sys", _DEFAULT_CLASSES) != settings.get("classes", _DEFAULT_CLASSES):
        raise InputError(f"cls and sys must be equal. Each is {_DEFAULT_CLASSES} unless it is given.")
    settings.pop("imgaug", None)
    return settings


def _read_token(token: str) -> tuple[str, Any]:
    key, _, value = token.partition("-")
    if key in _NUMBERS:
        return _OUR_KEYS.get(key, key), _number(key, value, *_NUMBERS[key])
    if token in _WORDS:
        return _WORDS[token]
    if token == "wo-imgaug":
        raise InputError("wo-imgaug is not supported. recipe.views weakens or removes each augmentation.")
    valid = [*(f"{each}-N" for each in _NUMBERS), *_WORDS]
    raise InputError(f"'{shorten(token)}' is no part of a {PREFIX} name. {suggest(token, valid)}")


def _number(what: str, text: str, least: int, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, got '{shorten(text)}'.")
    return int(text)
