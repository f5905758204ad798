"""What people call their splits."""

import re

SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "publictest"), "val"),
    **dict.fromkeys(("test", "testing", "privatetest"), "test"),
}
_ALSO_IN_CELLS = {"holdout": "test", "heldout": "test", "eval": "val", "evaluation": "val"}


def split_marked_by(cell: str) -> str | None:
    """As `train` by `Training set`."""
    word = re.sub(r"(set|data|split)$", "", re.sub(r"[-_\s]", "", cell.lower()))
    return SPLIT_BY_NAME.get(word) or _ALSO_IN_CELLS.get(word)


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
