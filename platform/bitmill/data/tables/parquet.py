"""Parquet files, as Hugging Face publishes them. Images inside one are unpacked into the cache, once."""

import io
import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from bitmill.config.errors import InputError
from bitmill.data.cache import cache_entry, data_home, stamp
from bitmill.data.listings.scan import entries
from bitmill.data.listings.split_names import split_hinted_by

UNPACKED_ENDING = ".images"

_ROWS_AT_ONCE = 64
_MOST_ROWS = 20_000_000
_SHARD_NUMBER = re.compile(r"[-_.]?\d+(-of-\d+.*)?$")

log = logging.getLogger(__name__)


def find_shards(root: Path) -> dict[str, list[Path]]:
    """By split, the Parquet files at most two folders down. Their names, or their folders', tell which."""
    shards: dict[str, list[Path]] = {}
    files = [file for file in _parquet_files(root, depth=2) if file.stem != "metadata"]
    hints = {
        file: next(filter(None, map(split_hinted_by, reversed(file.relative_to(root).parts))), None)
        for file in files
    }
    for file, split in hints.items():
        if split or not any(hints.values()):
            shards.setdefault(split or "train", []).append(file)
        else:
            log.warning("%s is not used. If it is a split, name it with data.val or data.test.", file)
    for split, own in shards.items():
        if len(sets := {(file.parent, _SHARD_NUMBER.sub("", file.stem)): file for file in own}) > 1:
            first, second, *_ = sets.values()
            problem = f"{first} and {second} are different sets, and both could be the {split} split."
            raise InputError(f"{problem} Keep one, or name the folder of one configuration.", "data.root")
    return shards


def _parquet_files(folder: Path, depth: int) -> list[Path]:
    files: list[Path] = []
    for entry in entries(folder):
        if entry.is_dir():
            files += _parquet_files(Path(entry.path), depth - 1) if depth else []
        elif entry.name.lower().endswith(".parquet"):
            files.append(Path(entry.path))
    return files


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import pyarrow.parquet  # Slow to import.

    try:
        with pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as parquet:
            yield parquet
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(
            f"{file} is no whole Parquet file ({error}). Is it a Git LFS pointer?", "data"
        ) from None


def starts_with_images(file: Path, rows: int, names_image: Callable[[str], object]) -> bool:
    """Whether so many of its first `rows` hold or name one."""
    with _opened(file) as parquet:
        batches = islice(parquet.iter_batches(_ROWS_AT_ONCE), -(-rows // _ROWS_AT_ONCE))
        cells = (cell for batch in batches for column in batch.columns for cell in column.to_pylist())
        return any(_is_image(cell, names_image) for cell in cells)


def _is_image(cell: Any, names_image: Callable[[str], object]) -> bool:
    if isinstance(cell, dict):
        return _is_image(cell.get("bytes") or cell.get("path"), names_image)
    if isinstance(cell, bytes):
        with suppress(Exception), Image.open(io.BytesIO(cell)):  # Pillow raises errors of many kinds.
            return True
    return isinstance(cell, str | int) and bool(names_image(str(cell).strip()))


def read_records(file: Path) -> tuple[list[dict[str, Any]], dict[str, list[str]]]:
    """An image becomes its file's path, and a ClassLabel its name. With each ClassLabel's names."""
    with _opened(file) as parquet:
        if (rows := parquet.metadata.num_rows) > _MOST_ROWS:
            raise InputError(f"{file} has {rows:,} rows, and one file may have {_MOST_ROWS:,}.", "data")
        schema = parquet.schema_arrow
        images = [field.name for field in schema if _holds_files(field.type)]
        records = parquet.read([name for name in schema.names if name not in images]).to_pylist()
        for column in images:
            folder = _unpacked(file, parquet, column)
            for row, record in enumerate(records):
                record[column] = str(folder / str(row))
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    orders = {}
    for column, feature in about.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict) and (names := dict(enumerate(feature.get("names", ())))):
            orders[column] = list(names.values())
            for record in records:
                number = record.get(column)
                record[column] = None if number == -1 else names.get(number, number)
    return records, orders


def _holds_files(kind: Any) -> bool:
    import pyarrow

    if pyarrow.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind)


def _unpacked(file: Path, parquet: Any, column: str) -> Path:
    try:
        with cache_entry((str(file), column), stamp([str(file)]), UNPACKED_ENDING) as folder:
            if not folder.is_dir():
                with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
                    _write_images(file, parquet, column, Path(scratch, "images"))
                    Path(scratch, "images").rename(folder)
    except OSError as error:
        problem = f"cannot unpack {file} into {data_home().absolute() / 'cache'}: {error.strerror}."
        raise InputError(f"{problem} BITMILL_DATA names another folder.", "data") from None
    return folder


def _write_images(file: Path, parquet: Any, column: str, folder: Path) -> None:
    folder.mkdir()
    batches = parquet.iter_batches(_ROWS_AT_ONCE, columns=[column])
    for row, image in enumerate(each for batch in batches for each in batch[0].to_pylist()):
        content = image.get("bytes") if isinstance(image, dict) else image
        if content is None and isinstance(image, dict) and image.get("path"):
            (folder / str(row)).symlink_to(file.parent / image["path"])
        else:
            (folder / str(row)).write_bytes(content or b"")
