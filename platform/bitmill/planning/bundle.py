"""An experiment, with the files that it names, as a folder that works on another machine."""

import json
import os
from collections.abc import Collection
from pathlib import Path

from bitmill.config.errors import fold
from bitmill.config.minimize_settings import BASELINE
from bitmill.config.nodes import Mapping, Node, Scalar, interpret, is_null
from bitmill.config.plugin_sources import read_with_neighbours
from bitmill.config.plugins import names_plugin
from bitmill.config.sources import ExperimentSource, expand_path, read_source
from bitmill.inference.onnx_import.model import OnnxModel

PATH_KEYS = {"root", "train", "val", "test", "unlabelled", "unlabelled_test", "systems"}
"""Under `data`. Their files stay where they are, so the cluster must have them."""
_BLOCKS_OF_SETTINGS: tuple[list[str], ...] = (
    [],
    ["sweep", "space"],
    ["minimize", "space"],
    ["minimize", "ladder"],
)
_BLOCKS_OF_NAMED_SETTINGS = (["sweep", "variants"], ["minimize", "ladder"])


class Bundle:
    def __init__(self, folder: Path, declared_files: Collection[str] = ()) -> None:
        """`declared_files` are the arguments of recipe plug-ins that are paths. Those stay too."""
        self._folder, self._places = folder, dict[Path, str]()
        self._declared = [["recipe", fold(name)] for name in declared_files]

    def add_experiment(self, source: ExperimentSource) -> list[str]:
        """Returns the arguments that name it from within the folder: a file, then the overrides."""
        overrides = [
            f"{'.'.join(each.path)}={self._text(each.value, each.path, '')}" for each in source.overrides
        ]
        return [self._add_files(source, "experiment"), *overrides]

    def _add_files(self, source: ExperimentSource, place: str) -> str:
        base = None
        for number, layer in enumerate(source.files, 1):
            name = (
                f"{source.default_name}.yaml"
                if number == len(source.files)
                else f"{source.default_name}.base-{number}.yaml"
            )
            lines = [f"extends: {_quoted(base)}"] if base else []
            lines += [
                f"{_quoted(each.key)}: {self._text(each.value, (each.key,), '../')}"
                for each in layer.entries.values()
            ]
            self._write(f"{place}/{name}", "\n".join(lines or ["{}"]).encode())
            base = name
        return f"{place}/{base}"

    def _text(self, node: Node, key: tuple[str, ...], way_up: str) -> str:
        """As YAML on one line. Values keep the form in which they were typed."""
        if isinstance(node, Mapping):
            pairs = (
                f"{_quoted(each.key)}: {self._text(each.value, (*key, each.key), way_up)}"
                for each in node.entries.values()
            )
            return f"{{{', '.join(pairs)}}}"
        if not isinstance(node, Scalar):
            return f"[{', '.join(self._text(item, key, way_up) for item in node.items)}]"
        if is_null(node):
            return "null"
        parts = [part for part in ".".join(map(fold, key)).split(".") if part != "choice"]
        if (text := self._moved(node, parts, way_up)) != node.text:
            return _quoted(text)
        is_word = text.isascii() and text.isalnum()
        return text if not node.quoted and (is_word or interpret(text) != text) else _quoted(text)

    def _moved(self, node: Scalar, key: list[str], way_up: str) -> str:
        text, start = node.text, node.origin.folder
        if names_plugin(text):
            file, _, function = text.rpartition(":")
            path = expand_path(file, start)
            for name, content in read_with_neighbours(path).items():
                self._write(f"{self._place_for(path.parent)}/{name}", content)
            return f"{way_up}{self._place_for(path.parent)}/{path.name}:{function}"
        path = expand_path(text, start)
        if key[-1] == "order" and path.suffix.lower() == ".json":
            return way_up + self._write(f"{self._place_for(path.parent)}/{path.name}", path.read_bytes())
        # Deeper in, `teacher` is a plug-in's own argument.
        is_top = key[:-1] in _BLOCKS_OF_SETTINGS or key[:-2] in _BLOCKS_OF_NAMED_SETTINGS
        names_run = key[-1] == "init_from" or (key[-1] == "teacher" and is_top)
        if names_run and key[0] == "minimize" and fold(text) == BASELINE:
            return text
        if names_run and path.suffix.lower() in (".yaml", ".yml") and path.is_file():
            if path.resolve() not in self._places:
                self._add_files(read_source(path), self._place_for(path.resolve()))
            return f"{way_up}{self._place_for(path.resolve())}/{path.stem}.yaml"
        is_path = names_run or (key[-1] in PATH_KEYS and key[-2:-1] in (["data"], ["knn_data"]))
        names_model = "model" in key[-2:] and OnnxModel.is_named_by(text)
        is_path = is_path or names_model or key[-2:] in self._declared
        # `~` and variables are for the cluster to fill in.
        is_relative = not text.startswith(("/", "~", "$")) and fold(text) != "none"
        return os.path.abspath(start / text) if is_path and is_relative else text  # noqa: PTH100

    def _place_for(self, origin: Path) -> str:
        return self._places.setdefault(origin, f"files-{len(self._places) + 1}")

    def _write(self, name: str, content: bytes) -> str:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(content)
        return name


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
