"""`bitmill suggest`."""

import itertools
import logging
import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located
from bitmill.config.sources import ExperimentSource, Overrides, expand_path, read_source
from bitmill.data.images import Framing, ImageData
from bitmill.data.photos.folder import Folder
from bitmill.data.pictures.framing import decode_for
from bitmill.data.source import TRAINING_KEYS, reading_files
from bitmill.data.tables.sheets import csv_bytes, save
from bitmill.experiment.reading import read_experiment
from bitmill.experiment.schema import Experiment
from bitmill.experiment.small_models import PROBED
from bitmill.labels.choice import MOST_CANDIDATES, typical_order, uniform_order
from bitmill.labels.embedding import Matrix
from bitmill.labels.page import PAGE_TITLE, Questions, page_files, pictures_of
from bitmill.labels.pool import Pool, read_pool
from bitmill.labels.sheet import FIRST_ROW, sheet_rows
from bitmill.planning.planner import out_folder
from bitmill.planning.resolution import fitted_to_start
from bitmill.training.features import FeatureCache
from bitmill.training.replicas.replica import open_loader
from bitmill.weights.pretrained import read_start

_MOST_PICKS = 2000
_KEYS = ("data", "model", "init_from", "device")
_IDLE_DATA_KEYS = ("name", "root", *TRAINING_KEYS)

log = logging.getLogger(__name__)


def suggest(
    folder: str | os.PathLike[str],
    count: int = 20,
    output: str | os.PathLike[str] = "to_label.csv",
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Pick the photos that are most worth labelling next, and write a CSV and a page to label them in.

    Args:
        folder: The photos, at any depth. Labels so far come from its label files and class folders.
        count: How many to pick, up to 2,000.
        output: The CSV to write. The labels of one that exists are carried over, and a copy of it is kept.
        overrides: Settings under `data`, such as `data.train=labels.csv`, and the `model` and `init_from`
            whose features are compared. The default is a pretrained ResNet-18.

    Returns:
        The `file`, its `page`, any `backup`, the `picks` with the most useful first, how many photos were
        `labelled` and `unlabelled`, `remarks`, the `data` settings that train on the file, and the `commands`
        that do so.

    Raises:
        InputError: The photos or labels cannot be read, all have a label, or the files cannot be written.

    Example:
        >>> len(bitmill.suggest("photos", 20, "to_label.csv")["picks"])  # doctest: +SKIP
        20
    """
    root, sheet = (expand_path(os.fspath(each), Path()).resolve() for each in (folder, output))
    if not 1 <= count <= _MOST_PICKS:
        raise InputError(f"must be from 1 to {_MOST_PICKS:,}.", "--count")
    if sheet.suffix.lower() != ".csv" or sheet.is_dir():
        raise InputError(f"{sheet} must be a file whose name ends in .csv.", "-o")
    experiment, origins = read_experiment(_settings(root, overrides))
    source = cast(Folder, experiment.data)
    with located(origins):
        with reading_files():
            pool = read_pool(source, root, sheet)
        if not (listable := sorted(filter(_fits_a_cell, pool.images))) or pool.labels.keys() >= {*listable}:
            raise InputError(f"{root} has no photo left to label. {' '.join(pool.remarks)}".strip())
        if unfit := sorted(pool.images - {*listable}):
            log.warning(
                "%d photos, such as %r, have names that no CSV can hold. Rename them.", len(unfit), unfit[0]
            )
        points, paths, framing = _embedding(experiment, root, listable)
    has_label = np.array([path in pool.labels for path in paths])
    if not len(rest := np.flatnonzero(~has_label)):
        raise InputError(f"{root} has no readable photo left to label.")
    candidates = rest[np.sort(uniform_order(len(rest), 0)[:MOST_CANDIDATES])]
    picks = [paths[row] for row in typical_order(points, candidates, count, np.flatnonzero(has_label))]
    if len(picks) < count:
        pool.remarks.append(f"Only {len(picks):,} photos lack a label, and all of them are listed.")
    data: dict[str, str | Path | bool] = {"name": "folder", "train": sheet, **pool.places}
    if len(picks) == len(rest):  # The sheet lists them all, and a folder that adds none is refused.
        del data["unlabelled"]
    if source.group_folder:
        data["group_folder"] = source.group_folder
    elif source.columns.group is not None and pool.ids:
        data["group_column"] = next(iter(pool.ids))
    if len(paths) < len(listable):
        data["skip_bad_images"] = True
    commands = _next_commands(data)
    return _write(sheet, picks, pool, framing, source.max_pixels, commands) | {
        "picks": picks,
        "labelled": len(pool.labels),
        "unlabelled": len(rest),
        "remarks": pool.remarks,
        "data": {key: each if each is True else str(each) for key, each in data.items()},
        "commands": [*map(shlex.join, commands)],
    }


def _next_commands(data: dict[str, str | Path | bool]) -> list[list[str]]:
    """`init` replaces no file, so a later round gets a name of its own."""
    names = (f"experiment{f'-{number}' * (number > 1)}.yaml" for number in itertools.count(1))
    file = next(name for name in names if not os.path.lexists(name))
    settings = [f"data.{key}={_typed(each)}" for key, each in data.items() if key not in ("name", "train")]
    output = ["-o", file] * (file != "experiment.yaml")
    return [["bitmill", "init", _typed(data["train"]), *settings, *output], ["bitmill", "run", file]]


def _typed(value: str | Path | bool) -> str:
    """A path starts so that it is taken for no option, home folder or YAML."""
    if not isinstance(value, Path):
        return "true" if value is True else str(value)
    text = str(value.relative_to(Path.cwd()) if value.is_relative_to(Path.cwd()) else value)
    return text if text[0].isalpha() or text[0] in "./" else f"./{text}"


def _settings(root: Path, overrides: Overrides) -> ExperimentSource:
    data = {"name": "folder", "root": root, "image_size": 128, "skip_bad_images": True}
    model = {"name": PROBED, "pretrained": True}
    source = read_source({"recipe": "logistic-probe", "data": data, "model": model}, overrides)
    for each in source.overrides:
        key, *inner = each.target
        if key not in _KEYS or (key == "data" and (not inner or inner[0] in _IDLE_DATA_KEYS)):
            takes = (
                "It takes model, init_from, device, and the settings that say how to read photos and labels."
            )
            raise InputError(f"has no effect on suggest. {takes}", ".".join(each.path))
    return source


def _fits_a_cell(path: str) -> bool:
    """Without line breaks, or bytes that are no text."""
    return path.encode(errors="replace").decode().splitlines() == [path.rstrip()]


def _embedding(experiment: Experiment, root: Path, paths: list[str]) -> tuple[Matrix, list[str], Framing]:
    """With the paths of the photos that can be read. No label has a say, so later rounds find it cached."""
    start = read_start(experiment, out := out_folder("runs"))
    splits = None

    def load(fitted: Experiment) -> ImageData:
        nonlocal splits  # Read once, so that a bad photo is named once.
        splits = splits or cast(Folder, fitted.data).read_files(root, paths)
        return fitted.data.divide_any(splits, is_scored=False)

    experiment, data = fitted_to_start(experiment, start, out, load)
    data = replace(data, classes=("0", "1"))  # A model is built with a last layer, which is not used.
    if start is None:
        log.warning("The model has no trained weights, so the photos are compared by their pixels.")
    device = torch.device(this_machine().place(1, None, experiment.device).device)
    with open_loader(experiment, data, device) as loader:
        points = FeatureCache.of_start(experiment, data, loader, start, device).embedding()
    return points, data.train.files, data.train.framing


def _write(
    sheet: Path, picks: list[str], pool: Pool, framing: Framing, max_pixels: int, commands: list[list[str]]
) -> dict[str, Any]:
    page = sheet.with_suffix(".html")
    with reading_files("-o"):
        if page.exists() and PAGE_TITLE.encode() not in page.read_bytes():
            problem = f"its page would replace {page}, which suggest did not write."
            raise InputError(f"{problem} Use another name.", "-o")
    labels = {path: label for path, label in pool.labels.items() if _fits_a_cell(path)}
    table = sheet_rows(picks, labels, pool, sheet)
    pictures = pictures_of(picks, lambda path, framing: decode_for(path, framing, max_pixels)[0], framing)
    shown = dict(enumerate(enumerate(pictures, FIRST_ROW), 1))
    questions = Questions(table=table, pictures=shown, classes=pool.classes, commands=commands)
    with reading_files("-o"):
        contents = {sheet: csv_bytes(table)} | page_files(sheet, questions)
    return {"file": str(sheet), "page": str(page), "backup": save(sheet, contents, "-o")}
