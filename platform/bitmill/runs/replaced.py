"""`.replaced/`: where a command puts what it would otherwise delete or write over."""

import filecmp
import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bitmill.config.errors import InputError
from bitmill.runs.provenance import now

log = logging.getLogger(__name__)


def place_aside(home: Path, name: str) -> Path:
    """A new name under the folder's `.replaced/`."""
    (aside := home / ".replaced").mkdir(exist_ok=True)
    return aside / f"{name}-{now().replace(':', '')}-{uuid.uuid4().hex[:4]}"


@contextmanager
def replacing_files(home: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yields a folder for the new versions of files that belong together, which users may have changed.

    Once these are whole, all earlier ones are set aside, also those without a new version. If the new
    versions are in place already, nothing is moved.
    """
    try:
        with TemporaryDirectory(".partial", ".", home) as temporary:
            yield (staged := Path(temporary))
            new = [name for name in names if (staged / name).exists()]
            if new and filecmp.cmpfiles(staged, home, new, shallow=False)[0] == new:
                return
            if earlier := [name for name in names if (home / name).exists()]:
                (aside := place_aside(home, Path(names[0]).stem)).mkdir()
                for name in earlier:
                    (home / name).rename(aside / name)
                log.info("Moved the earlier %s to %s", ", ".join(earlier), aside)
            for name in new:
                (staged / name).rename(home / name)
    except OSError as error:
        problem = f"cannot write {names[0]} in {home}: {error.strerror}."
        raise InputError(f"{problem} The runs are kept, so the same command only writes it again.") from None
