"""An ONNX file's content, whole."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.cache import stamp
from bitmill.inference.formats.onnx_file import GzippedOnnxFile, cause_of, gunzipped


@dataclass(frozen=True, eq=False)
class Content:
    file: Path
    graph: bytes
    """Unpacked, and with any weights that lay in files beside it. It is a valid `.onnx` file."""
    digest: str


def read_content(file: Path) -> Content:
    if not file.is_file():
        raise InputError(f"there is no file {file}.")
    return _read(file, stamp([str(file)]))


@lru_cache(maxsize=2)
def _read(file: Path, state: str) -> Content:
    import onnx  # It is slow to import.

    try:
        graph = gunzipped(file) if GzippedOnnxFile().recognises(file) else file.read_bytes()
        model = onnx.load_from_string(graph)
    except InputError:
        raise
    except Exception as error:  # Protobuf's, gzip's and the system's.
        raise InputError(f"{file} is damaged, or no ONNX file ({cause_of(error)}).") from None
    length = model.ByteSize()
    try:
        onnx.load_external_data_for_model(model, str(file.parent))
        graph = graph if model.ByteSize() == length else model.SerializeToString()
    except Exception as error:
        problem = f"{file} keeps its weights in another file, which cannot be read: {cause_of(error)}"
        raise InputError(problem) from None
    return Content(file, graph, hashlib.sha256(graph).hexdigest())
