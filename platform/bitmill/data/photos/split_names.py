"""What people call their splits."""

import re

SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_hinted_by(name: str) -> str | None:
    """As `train` by `trainLabels` and `Training_set`."""
    words = (
        word.lower().removesuffix("set").removesuffix("data")
        for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    )
    return next(filter(None, map(SPLIT_BY_NAME.get, words)), None)
