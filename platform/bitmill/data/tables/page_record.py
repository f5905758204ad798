"""What ties a sheet to its labelling pages, and to the files that those save. It lies hidden beside it."""

import re
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, TypeAdapter, ValidationError

from bitmill.data.tables.twins import twins_of
from bitmill.runs.files import json_bytes, read_json

SAVED_NAME = re.compile(r"-(?P<sheet>[0-9a-f]{8})-(?P<progress>[0-9a-f]{6})-(?P<number>\d+)")
"""A page names a file by its sheet, by one browser's progress on it, and by a count of the saves.
A browser may change what comes before, and add such as ` (1)`."""

Labels = dict[str, str]
"""By the cell that tells a row's photo."""


@dataclass
class PageRecord:
    columns: Annotated[list[str], Field(min_length=2)]
    """Those that the sheet must have."""
    key: str
    """The one that tells a row's photo."""
    sheet_id: str = field(default_factory=lambda: secrets.token_hex(4))
    """Random, so that a sheet which is begun anew takes nothing from an earlier one of its name."""
    place: str = ""
    """The path of the sheet that the pages were written for. It is empty if that is unknown."""
    page_number: int = 0
    question: str = ""
    """A hash of what the latest page asks. It is cleared once the page has been answered."""
    asked: list[str] = field(default_factory=list)
    taken: dict[str, tuple[int, Labels]] = field(default_factory=dict)
    """By progress, the number and the labels of the last save that went into the sheet."""
    filled: Labels = field(default_factory=dict)
    """What the sheet had, when it was last read, in the rows that a page has answered."""
    latest: list[str] = field(default_factory=list)
    """The rows among those that a save changed last."""

    @classmethod
    def read(cls, sheet: Path) -> Self | None:
        """None if the sheet has no page, or is gone."""
        if not (content := read_json(record_file(sheet))) or not (sheet.exists() or twins_of(sheet)):
            return None
        try:
            return TypeAdapter(cls).validate_python(content)
        except ValidationError:
            return None

    def is_original(self, sheet: Path) -> bool:
        """It may have been moved. A copy has the same id, but the pages' saves are not meant for it."""
        if self.place:
            with suppress(OSError):
                other = PageRecord.read(Path(self.place))
                if other and other.sheet_id == self.sheet_id:
                    return record_file(sheet).samefile(record_file(Path(self.place)))
        return bool(self.place)

    def asking(self, question: str, asked: list[str]) -> Self:
        """The same open question keeps its page's number, and so the progress that a browser has."""
        if question == self.question:
            return self
        return replace(self, page_number=self.page_number + 1, question=question, asked=asked)

    def to_bytes(self) -> bytes:
        return json_bytes(asdict(self), indent=None)


def record_file(sheet: Path) -> Path:
    return sheet.with_name(f".{sheet.name}.json")


def is_saved_beside_its_sheet(file: Path) -> bool:
    """Then it is no label file of its own."""
    name = SAVED_NAME.search(file.stem)
    return name is not None and file.with_name(f"{file.stem[: name.start()]}.csv").is_file()
