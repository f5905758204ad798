from contextlib import suppress
from pathlib import Path

from bitmill.config.errors import InputError, fold, shorten, suggest
from bitmill.inference.formats.format import Format
from bitmill.inference.formats.onnx_file import GzippedOnnxFile, OnnxFile
from bitmill.inference.formats.packed_file import PackedFile

PACKED = PackedFile()
FORMATS: list[Format] = [PACKED, OnnxFile(), GzippedOnnxFile()]


def format_of(file: Path) -> Format | None:
    """Of an existing file. The packed file is asked last, since it heeds no name."""
    with suppress(OSError):  # Opening it will tell why.
        return next((each for each in reversed(FORMATS) if each.recognises(file)), None)
    return None


def format_named(file: Path, option: str = "-o") -> Format:
    """Of a file that is to be written."""
    for each in reversed(FORMATS):
        if file.name.lower().endswith(each.ending):
            return each
    raise InputError(f"'{file}' must end in {' or '.join(each.ending for each in FORMATS)}.", option)


def format_for(engine: str) -> Format:
    """The one in which a model is shipped to that engine."""
    return next(each for each in FORMATS if engine in each.engines)


def find_engine(name: str) -> str:
    engines = {fold(engine): engine for each in FORMATS for engine in each.engines}
    if fold(name) not in engines:
        problem = f"there is no engine '{shorten(name)}'. {suggest(name, engines.values())}"
        raise InputError(problem, "--engine")
    return engines[fold(name)]
