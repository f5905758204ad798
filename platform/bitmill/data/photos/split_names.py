"""What people call their splits."""

import re

SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def _words(name: str) -> list[str]:
    return [
        word.lower().removesuffix("set").removesuffix("data")
        for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    ]


def split_hinted_by(name: str) -> str | None:
    """As `train` by `trainLabels` and `Training_set`."""
    return next(filter(None, map(SPLIT_BY_NAME.get, _words(name))), None)


def other_words(name: str) -> list[str]:
    return [word for word in _words(name) if word not in SPLIT_BY_NAME]
