"""A number of bytes, as people write it."""

import re
from decimal import Decimal
from typing import Annotated, NewType

from pydantic import Field

Bytes = NewType("Bytes", int)
Size = Annotated[Bytes, Field(gt=0, json_schema_extra={"is_size": True})]
"""A setting that may be typed as `300kB` or `1.5 MB`."""

SIZE_PATTERN = r"\s*(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kKmMgGtT])([iI]?))?(?:[bB]|[bB]ytes?)?\s*"


def read_size(text: str) -> int | None:
    """A kB is 1,000 bytes, and a KiB 1,024. None if the text is no size, or names a part of a byte."""
    if not (found := re.fullmatch(SIZE_PATTERN, text)):
        return None
    number, unit, is_binary = Decimal(found[1]), (found[2] or " ").lower(), bool(found[3])
    total = number * (1024 if is_binary else 1000) ** " kmgt".index(unit)
    return int(total) if found[2] or total == int(total) else None
